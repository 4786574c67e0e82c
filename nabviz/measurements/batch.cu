// The traces that a user's function can ask for, windows in them, and the table of all columns. A
// warp owns one row, and a thread every 32nd value of it.

#include "record.cuh"

extern "C" __global__ void signal(Rows rows) {
  if (!rows.has_work()) return;
  const Record record(rows);
  float* __restrict__ out = (float*)rows.out + rows.own() * rows.length;
  const Real sign = record.sign;
#pragma unroll 8
  for (int n = lane(); n < rows.length; n += 32) out[n] = sign * record.zero.from(record.raw[n]);
}

extern "C" __global__ void corrected(Rows rows) {
  if (!rows.has_work()) return;
  const Record record(rows);
  float* __restrict__ out = (float*)rows.out + rows.own() * rows.length;
  const Real sign = record.sign, c = record.f.pole_zero, rest = record.zero.rest;
  const Real offset = record.levels.offset;
  Total before = 0;  // the sum of the counts before this turn's 32 samples
  for (int n = lane(); n - lane() < rows.length; n += 32) {
    const Count count = n < rows.length ? record.count(n) : 0;
    const Total through = before + warp_scan(count);
    if (n < rows.length) out[n] = sign * (count - rest + c * (through - count - rest * n)) - offset;
    before = __shfl_sync(ALL_LANES, through, 31);
  }
}

// `at` is NaN for a window that is placed from the pulse.
template <class T>
__device__ void cut(Rows rows, const T* trace, double at, double shift, int size) {
  if (!rows.has_work()) return;
  const double begin = (isnan(at) ? rows.levels[rows.own()].tallest : at) + shift;
  const bool is_inside = begin >= 0 && begin < rows.length - size + 1;
  trace += rows.own() * rows.length + (is_inside ? int(begin) : 0);
  T* out = (T*)rows.out + rows.own() * size;
  for (int n = lane(); n < size; n += 32) out[n] = is_inside ? trace[n] : T(NOT_A_NUMBER);
}

extern "C" __global__ void
cut_floats(Rows rows, const float* trace, double at, double shift, int size) {
  cut(rows, trace, at, shift, size);
}

extern "C" __global__ void
cut_doubles(Rows rows, const double* trace, double at, double shift, int size) {
  cut(rows, trace, at, shift, size);
}

// Columns of floats or of doubles. A place that is not used has the size zero.
struct Columns {
  struct {
    const char* start;
    long long stride, size, wanted_size;  // in bytes
  } each[16];
};

// Each column gets a row of doubles in the output. Floats fill the first half of their row.
extern "C" __global__ void gather(Rows rows, Columns columns) {
  if (!rows.has_work() || lane() != 0) return;
#pragma unroll
  for (int k = 0; k < 16; ++k) {
    const auto [start, stride, size, wanted_size] = columns.each[k];
    if (!size) return;
    const char* at = start + rows.own() * stride;
    const double value = size == 4 ? *(const float*)at : *(const double*)at;
    double* out = (double*)rows.out + (long long)k * rows.count;
    if (wanted_size == 4) ((float*)out)[rows.own()] = value;
    else out[rows.own()] = value;
  }
}
