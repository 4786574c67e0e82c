// One pulse's energy at every cell of a grid of rises and flat tops.
//
// A warp owns one event at a time. It turns the record into running sums, 32 samples a step, in its
// own part of `scratch`. Then a thread owns every 32nd cell, and reads each from those sums.
//
// Macros: SAMPLE is the samples' type. CUSP is 1 for the cusp, which needs W, the integral of Y,
// beside the running sum Y. EXACT is 1 if the sums of this type and length fit in 64-bit integers.

#include "../../gpu/warp.cuh"
#include "../plan.cuh"
#include "../samples.cuh"

// Adds this step's 32 values to `total`, and gives each lane the sum up to and including its own.
template <class T, class Value>
__device__ T carry_on(Value value, T& total) {
  const T through = total + warp_scan(value);
  total = __shfl_sync(ALL_LANES, through, 31);
  return through;
}

#if EXACT

// Y is linear in these four, so a filter combines them as integers and converts only the result.
struct Terms {
  long long sum, area;  // the running sum of the samples, and the running sum of that
  long long count, pairs;  // the same two for a constant of 1

  __device__ Terms operator+(Terms t) const {
    return {sum + t.sum, area + t.area, count + t.count, pairs + t.pairs};
  }
  __device__ Terms operator*(int k) const { return {sum * k, area * k, count * k, pairs * k}; }
  __device__ Terms operator-(Terms t) const { return *this + t * -1; }
};

// Only the highest running sum is stored. Its differences are the lower ones.
struct Sums {
  static constexpr int ORDER = 2 + CUSP;
  long long* top;
  double sign, c, rest, offset;

  __device__ Sums(double* memory, const SAMPLE* raw, int length, const Filter& f, Zero zero,
                  double offset)
      : top((long long*)memory), sign(f.sign), c(f.pole_zero), rest(zero.rest), offset(offset) {
    long long totals[3] = {};
    if (lane() < ORDER) top[lane()] = 0;
    for (int n = lane(); n - lane() < length; n += 32) {
      const long long sum = carry_on(n < length ? raw[n] - zero.pivot : 0, totals[0]);
      const long long area = carry_on(sum, totals[1]);
      const long long highest = CUSP ? carry_on(area, totals[2]) : area;
      if (n < length) top[n + ORDER] = highest;
    }
  }

  __device__ long long area(int n) const { return CUSP ? top[n + 1] - top[n] : top[n]; }
  __device__ Terms y(int n) const { return {area(n + 1) - area(n), area(n), n, n * (n - 1) / 2}; }

  __device__ Terms twice_w(int n) const {
    const Terms here = y(n);
    return Terms{here.area, top[n], here.pairs, here.pairs * (n - 2) / 3} * 2 + here;
  }

  __device__ double in_adc(Terms t) const {
    return sign * (t.sum - rest * t.count + c * (t.area - rest * t.pairs)) - offset * t.count;
  }
};

#else

struct Sums {
  double *ys, *ws;

  __device__ Sums(double* memory, const SAMPLE* raw, int length, const Filter& f, Zero zero,
                  double offset)
      : ys(memory), ws(memory + CUSP * (length + 1)) {
    double x_total = 0, y_total = 0, w_total = 0;
    if (lane() == 0) ys[0] = ws[0] = 0;
    for (int n = lane(); n - lane() < length; n += 32) {
      const double x = n < length ? f.sign * (raw[n] - zero.pivot - zero.rest) : 0;
      const double corrected = x + f.pole_zero * (carry_on(x, x_total) - x) - offset;
      const double sum = carry_on(corrected, y_total);
      const double integral = CUSP ? carry_on(sum - corrected / 2, w_total) : sum;
      if (n < length) ys[n + 1] = sum, ws[n + 1] = integral;
    }
  }

  __device__ double y(int n) const { return ys[n]; }
  __device__ double twice_w(int n) const { return 2 * ws[n]; }
  __device__ double in_adc(double value) const { return value; }
};

#endif

// The filter's output at sample `at`.
__device__ double energy_at(const Sums& s, int at, int rise, int gap, bool doubled) {
  // The late flank is [c, d) and the early one [a, b). Before the record all is zero.
  const int d = at + 1, a = max(d - gap - rise, 0), b = max(d - gap, 0), c = max(d - rise, 0);
  if (CUSP) {
    const auto flanks = s.twice_w(d) - s.twice_w(c) + s.twice_w(b) - s.twice_w(a);
    return s.in_adc(flanks - (s.y(c) + s.y(b)) * (2 * rise)) / (double(rise) * rise);
  }
  auto total = s.y(d) - s.y(c) - (s.y(b) - s.y(a)) * (1 + doubled);
  if (doubled) total = total + s.y(max(b - gap, 0)) - s.y(max(a - gap, 0));
  return s.in_adc(total) / rise;
}

// Each warp has `scratch_size` values of `scratch`.
extern "C" __global__ void
sweep(const SAMPLE* __restrict__ samples, int length, const Filter* __restrict__ filters,
      const int* __restrict__ settings_index, const int* __restrict__ rows,
      const double* __restrict__ times, int count, const int* __restrict__ cells, int cell_count,
      double* scratch, int scratch_size, float* energies) {
  const int warps = gridDim.x * (blockDim.x / 32), own = blockIdx.x * (blockDim.x / 32) + warp();
  for (int event = own; event < count; event += warps) {
    const SAMPLE* raw = samples + (long long)rows[event] * length;
    const Filter& f = filters[settings_index[rows[event]]];

    // The level b, and the mean of y that a pedestal leaves in the baseline window.
    const int window = f.baseline_length;
    const Count first = raw[0];
    Total sum = 0, area = 0;
    for (int n = lane(); n < window; n += 32)
      sum += raw[n] - first, area += Total(raw[n] - first) * (window - 1 - n);
    const double mean = first + warp_sum(sum) * f.per_window_sample;
    const double lift = warp_sum(area) * f.per_window_sample + (first - f.pedestal) * (window - 1) / 2;
    const bool has_pedestal = !isnan(f.pedestal);
    const Sums sums(scratch + (long long)own * scratch_size, raw, length, f,
                    Zero(has_pedestal ? f.pedestal : mean),
                    has_pedestal ? f.sign * (mean - f.pedestal + f.pole_zero * lift) : 0);
    __syncwarp();

    for (int k = lane(); k < cell_count; k += 32) {
      const int rise = cells[2 * k], gap = rise + cells[2 * k + 1];
      const double at = times[event] + (rise + gap) / 2.0 + TIME_TIE;
      const bool fits = rise + gap <= length && at >= 0 && at < length;
      energies[(long long)event * cell_count + k] =
          fits ? energy_at(sums, at, rise, gap, f.doubled) : NOT_A_NUMBER;
    }
    __syncwarp();  // The sums are about to be overwritten.
  }
}
