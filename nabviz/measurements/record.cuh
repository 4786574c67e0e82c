// What a measurement's kernel gets. A warp owns one record, and a block has a few warps.
//
// Macros: SAMPLE is the samples' type.

#include "../gpu/warp.cuh"
#include "../filters/plan.cuh"
#include "../filters/samples.cuh"

struct Rows {
  const SAMPLE* samples;
  const Filter* filters;
  const int* settings_index;
  const Levels* levels;
  void* out;  // (outputs, count) doubles, unless the kernel says otherwise
  int count, length;

  // The row of this warp. It may be past the last one.
  __device__ long long own() const { return blockIdx.x * (blockDim.x / 32) + warp(); }
  __device__ bool has_work() const { return own() < count; }

  __device__ void write(double value, int output = 0) const {
    if (lane() == 0) ((double*)out)[(long long)output * count + own()] = value;
  }
};

struct Record {
  const SAMPLE* raw;
  const Filter& f;
  const Levels levels;
  const Zero zero;
  const double sign;
  const int length;

  __device__ explicit Record(const Rows& rows)
      : raw(rows.samples + rows.own() * rows.length),
        f(rows.filters[max(rows.settings_index[rows.own()], 0)]),
        levels(rows.levels[rows.own()]),
        zero(levels.zero),
        sign(f.sign),
        length(rows.length) {}

  // x at one sample. A long loop uses `count`, which needs no float64 (samples.cuh).
  __device__ double x(int n) const { return sign * (raw[n] - levels.zero); }
  __device__ Count count(int n) const { return raw[n] - zero.pivot; }

  // A weighted sum of x, from the same sum of `count` and the sum of the weights.
  __device__ double as_x(Total total, double weights) const {
    return sign * (total - zero.rest * weights);
  }

  // The sum of x over [begin, end). The whole warp must call this.
  __device__ double sum(int begin, int end) const {
    Total total = 0;
    for (int n = begin + lane(); n < end; n += 32) total += count(n);
    return as_x(warp_sum(total), max(end - begin, 0));
  }
};
