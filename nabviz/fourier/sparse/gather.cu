// Reading the signal: the only kernel that touches it.
//
// A block owns a stretch of one row of readings.py, and a thread one bucket of that row. It adds up
// every tap that folds onto its bucket, so there are no atomics.
//
// Macros: SAMPLE is the type of a sample, or of each of its two parts if IS_COMPLEX.

#include "tones.cuh"

struct Row {
  Long offset, stride, size, taps, window, start;
};

struct alignas((1 + IS_COMPLEX) * sizeof(SAMPLE)) Sample {
  SAMPLE parts[1 + IS_COMPLEX];
};

// `spacing` is the bytes from one sample to the next.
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
