// Computes the values that a list of tones predicts for the samples that check an answer.
//
// A row of blocks owns every gridDim.y-th tone, and a thread one sample.

#include "tones.cuh"

extern "C" __global__ void synthesize(const Tone* __restrict__ tones, const Long* count, int n,
                                      const Long* times, int samples, Complex* model) {
  const Long sample = own_item();
  if (sample >= samples) return;
  const Long t = times[sample];
  const double step = 1. / n;
  Complex sum = {0, 0};
  for (int k = blockIdx.y; k < *count; k += gridDim.y)
    sum = sum + tones[k].amplitude * turn(modulo(tones[k].bin * t, n) * step);
  model[sample].add_atomically(sum);
}
