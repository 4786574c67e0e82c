// A lesson of the course quotes the marked regions of this file. Keep the markers.
// region overview
// Samples to energy, t0, pulses and flags in one kernel.
//
// A block owns one waveform. It reads each sample from device memory once, turns the record into
// the running sum Y in shared memory, and writes back a few dozen bytes. While Y is built, a thread
// owns a stretch of neighbouring samples. Then all warps search the trigger, after which one
// follows up the pulses and another the pick-off.
//
// Macros: SAMPLE is the samples' type, SUM the type of Y (sums.cuh), THREADS the block size, and
// STRETCH the pairs of samples that a thread owns. IN_SHARED is 0 for a record too long for shared
// memory, which works in `scratch` instead.
// endregion

#include "../../gpu/warp.cuh"
#include "../plan.cuh"
#include "../pickoff.cuh"
#include "record.cuh"
#include "sums.cuh"
#include "pulses.cuh"

constexpr int WARPS = THREADS / 32, UNROLL = 7;  // More would overflow the instruction cache.

// Moving two values at a time, with an odd STRETCH, avoids bank conflicts.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

// A warp's sums and extremes of its samples w[k].
struct Totals {
  double sum, moment;  // Σ w[k] and Σ k w[k], both about the record's first sample
  double window_area;  // over the baseline window: the sum of the running sum about the pedestal
  Level window, low, high;
};

// The exponent of the finest unit at which no filter's output can overflow an int, where x stays
// within `range` of zero.
__device__ int finest_unit(const Filter& f, double range, double offset) {
  int size = max(f.rise, 2 * f.trigger_rise);
  int gap = max(f.rise + f.flat_top, f.trigger_rise + f.trigger_flat_top);
  if (!isnan(f.min_step)) {
    size = max(size, STEP_RISES * f.trigger_rise);
    gap = max(gap, (STEP_RISES + 1) * f.trigger_rise + 2 * f.trigger_flat_top + GLITCH);
  }
  const double step = range * (1.01 + f.pole_zero * gap) + fabs(offset);
  return (__double2hiint(1.01 * size * step + 1) >> 20) - 1022 - 31;
}

__device__ inline double power_of_two(int exponent) {
  return __hiloint2double((1023 + exponent) << 20, 0);
}

// region signature
// `settings_index` gives each waveform's row of `filters`, and is null if all use the first row.
// `levels` and `traces` are null if they are not wanted. Each waveform has `max_pulses` slots in
// `pulses`.
extern "C" __global__ void __launch_bounds__(THREADS)
analyse(const Sample* __restrict__ samples, int length, int padded,
        const Filter* __restrict__ filters, const int* __restrict__ settings_index, int max_pulses,
        Waveform* waveforms, Pulse* pulses, int* pulse_counts, Levels* levels, float* traces,
        char* scratch, int scratch_bytes) {
  extern __shared__ int4 block_memory[];
  __shared__ Totals totals[WARPS];
  __shared__ Scatter scatter;
  __shared__ Span armed, clipped;
  __shared__ int peak_held;

  const long long row = blockIdx.x;
  const int index = settings_index ? settings_index[row] : 0;
  const Filter& f = filters[max(index, 0)];
  char* memory = IN_SHARED ? (char*)block_memory : scratch + row * scratch_bytes;
  Sum* y = (Sum*)memory;
  Sample* raw = (Sample*)(memory + (padded * int(sizeof(Sum)) + 15 & ~15));
// endregion

  // region load
  // 1. Bring the record in.
  stage(raw, samples + row * length, length, padded);
  if (threadIdx.x == 0) armed = clipped = Span::none(), peak_held = 0;
  __syncthreads();
  // endregion

  // region scan
  // 2. Each thread sums its stretch. Two scans then tell it Σ w[k] and Σ k w[k] over all earlier
  //    samples, from which Y at the start of the stretch follows.
  const int first = threadIdx.x * STRETCH;
  const bool has_work = 2 * first < padded;
  const Pair<Sample>* own = (const Pair<Sample>*)raw + first;
  Level total = 0, weighted = 0, low = raw[0], high = low;
  const double pivot = low, start = 2 * first;
  if (has_work) {
#pragma unroll UNROLL
    for (int k = 0; k < STRETCH; ++k) {
      const Pair<Sample> w = own[k];
      const Level a = w.first, b = w.second;
      total += a + b, weighted += 2 * k * a + (2 * k + 1) * b;
      low = min(min(low, a), b), high = max(max(high, a), b);
    }
  }
  const double own_sum = total - pivot * (2 * STRETCH);
  const double own_moment = weighted - pivot * (STRETCH * (2.0 * STRETCH - 1)) + start * own_sum;
  Totals mine{warp_scan(own_sum), warp_scan(own_moment), 0, 0, warp_min(low), warp_max(high)};
  const int window = f.baseline_length;
  const bool has_pedestal = !isnan(f.pedestal);
#pragma unroll 1
  for (int n = threadIdx.x; n < window; n += THREADS) mine.window += raw[n];
  mine.window = warp_sum(mine.window);
  if (has_pedestal) {
    for (int n = threadIdx.x; n < window; n += THREADS)
      mine.window_area += (raw[n] - f.pedestal) * (window - 1 - n);
    mine.window_area = warp_sum(mine.window_area);
  }
  if (lane() == 31) totals[warp()] = mine;
  __syncthreads();

  Totals all{mine.sum - own_sum, mine.moment - own_moment, 0, 0, low, high};
#pragma unroll
  for (int k = 0; k < WARPS; ++k) {
    const Totals other = totals[k];
    if (k < warp()) all.sum += other.sum, all.moment += other.moment;
    all.window += other.window, all.window_area += other.window_area;
    all.low = min(all.low, other.low), all.high = max(all.high, other.high);
  }
  const double sign = f.sign, c = f.pole_zero, mean = double(all.window) / window;
  double zero = mean, offset = 0;  // b, and the mean of y over the window that a pedestal leaves
  if (has_pedestal) zero = f.pedestal, offset = sign * (mean - zero + c * all.window_area / window);
  const double range = fmax(double(all.high), zero) - fmin(double(all.low), zero);
  // endregion

  // region sum
  // 3. Write Y[n + 1] = Y[n] + x[n] + lift, where lift = c Σ x[:n] - offset.
  const int exponent = FIXED_POINT ? finest_unit(f, range, offset) : 0;
  const double scale = power_of_two(-exponent);
  if (has_work) {
    const double gain = sign * scale, bias = -gain * zero, shift = (zero - pivot) * start;
    const double x_sum = gain * (all.sum - shift);
    const double x_area = gain * ((start - 1) * (all.sum - shift / 2) - all.moment);
    double sum = x_sum + c * x_area - offset * scale * start, lift = c * x_sum - offset * scale;
#pragma unroll UNROLL
    for (int k = 0; k < STRETCH; ++k) {
      const Pair<Sample> w = own[k];
      const double a = gain * w.first + bias, b = gain * w.second + bias;
      Pair<Sum> out;
      store(sum, out.first), sum += a + lift, lift += c * a;
      store(sum, out.second), sum += b + lift, lift += c * b;
      ((Pair<Sum>*)y + first)[k] = out;
    }
  }

  //    Only the few stretches that hold the record's peak can be clipped. Their warps look closer.
  const double peak = sign * (sign > 0 ? all.high : all.low), clip = fmin(peak, f.saturation);
  unsigned owners = __ballot_sync(ALL_LANES, sign * (sign > 0 ? high : low) >= clip);
  for (; owners; owners &= owners - 1) {
    const int begin = 2 * STRETCH * (32 * warp() + __ffs(owners) - 1);
    mark_clipped(raw, length, sign, clip, begin, begin + 2 * STRETCH, &clipped, &peak_held);
  }
  __syncthreads();

  const Sums sums{y, length, power_of_two(exponent)};
  const int rise = f.rise, gap = rise + f.flat_top;
  const int trigger_rise = f.trigger_rise, trigger_gap = trigger_rise + f.trigger_flat_top;
  const auto shaped = [&](int n) { return sums.trapezoid(n, rise, gap); };
  const bool bad = index == DAMAGED || (!FIXED_POINT && !isfinite(double(y[length])));
  if (traces) {
    const double unit = bad ? NOT_A_NUMBER : sums.unit;
    float* both = traces + 2 * row * length;
    for (int n = threadIdx.x; n < length; n += THREADS) {
      both[n] = chosen_trace(shaped, unit / rise, f, n);
      both[length + n] = sums.double_trapezoid(n, trigger_rise, trigger_gap) * unit / trigger_rise;
    }
  }
  Waveform* out = waveforms + row;
  if (bad) {
    if (threadIdx.x == 0) {
      *out = Waveform{};  // The Collector on the host makes every measured float NaN.
      out->flags = BAD_SAMPLES;
      pulse_counts[row] = 0;
      const double none = NOT_A_NUMBER;
      if (levels) levels[row] = {none, none, none, none, none, none};
    }
    return;
  }
  // endregion

  // region trigger
  // 4. Search every sample for where the trigger is over threshold.
  const Level level = as_level(TIE * f.threshold * trigger_rise * scale);
  const Span over = sums.reaching(trigger_rise, trigger_gap, level);
  if (lane() == 0 && over.last >= 0) armed.merge(over);
  if (warp() == WARPS - 1) {
    const Scatter measured = baseline_scatter(raw, window, mean);
    if (lane() == 0) scatter = measured;
  }
  __syncthreads();
  // endregion

  // region read
  // 5. Read the energy, and follow up the pulses.
  if (warp() == 1 && f.pickoff != FIXED) {
    const double slope = ((2 + c * rise) * range + fabs(offset)) * scale;
    read_at_peak(shaped, sums.unit / rise, length, f, sums.trapezoid_peak(rise, gap, slope), out);
  }
  if (warp() != 0) return;
  const bool saturated = peak >= f.saturation ||
                         (peak_held && is_clipping(raw, f, peak, clipped, peak_held, scatter.noise));
  const Found found = find_pulses(sums, f, level, armed, saturated ? clipped : Span::none(),
                                  pulses + row * max_pulses, max_pulses);
  if (f.pickoff == FIXED) read_at_pulse(shaped, sums.unit / rise, length, f, found.tallest, out);
  if (lane() == 0) {
    const bool is_on_tail = fabs(scatter.tilt + c * (mean - zero) * window / 2) > f.max_tilt;
    out->baseline = mean, out->noise = scatter.noise;
    out->pulse_count = pulse_counts[row] = found.count;
    out->flags = found.flags | (saturated ? SATURATED : 0) |
                 (fabsf(scatter.tilt) > f.threshold ? TILTED_BASELINE : 0) |
                 (is_on_tail ? PILE_UP | TILTED_BASELINE : 0);
    if (levels) {
      const double unless_none = found.count ? 0 : NOT_A_NUMBER;
      levels[row] = {zero, offset, peak - sign * zero + unless_none,
                     found.tallest, found.energy, found.early + unless_none};
    }
  }
  // endregion
}
