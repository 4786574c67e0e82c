// Reads rows of samples. This is the only kernel that reads the signal.
//
// A block owns a range of one row of a `Reading` (see gather.py), and a thread owns one bucket of
// that row. The thread adds up every sample that folds onto its bucket, so no atomics are needed.
//
// Macros: SAMPLE is the type of a sample, or of each of its two parts if IS_COMPLEX.

#include "tones.cuh"

struct Row {
  Long offset, stride, size, taps, window, start;
};

struct alignas((1 + IS_COMPLEX) * sizeof(SAMPLE)) Sample {
  SAMPLE parts[1 + IS_COMPLEX];
};

// `spacing` is the distance from one sample to the next, in bytes.
extern "C" __global__ void gather(const char* __restrict__ x, Long spacing, int n, int tapered,
                                  const Row* rows, const double* __restrict__ windows,
                                  Complex* __restrict__ out) {
  const Row row = rows[blockIdx.y];
  const Long bucket = own_item();
  if (bucket >= row.size) return;
  Complex sum = {0, 0};
  for (Long i = bucket; i < row.taps; i += row.size) {
    const Long t = modulo(row.offset + row.stride * i, n);
    const Sample sample = *(const Sample*)(x + t * spacing);
    const Complex value = {double(sample.parts[0]), IS_COMPLEX * double(sample.parts[IS_COMPLEX])};
    const double taper = tapered ? (1 - turn(double(t) / n).re) / 2 : 1;
    sum = sum + value * (taper * (row.window < 0 ? 1. / row.size : windows[row.window + i]));
  }
  out[row.start + bucket] = sum;
}
