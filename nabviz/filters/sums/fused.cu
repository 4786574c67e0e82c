// A lesson of the course quotes the marked regions of this file. Keep the markers.
// region overview
// Samples to energy, t0, pulses and flags in one kernel.
//
// A block owns one waveform. It reads the record from device memory, turns it into the running sum Y
// in shared memory, and writes back a few dozen bytes. Only a record that looks clipped is read
// again. While Y is built, a thread owns a stretch of neighbouring samples. Then all warps search
// the trigger, after which one follows up the pulses and another the pick-off.
//
// Macros: SAMPLE is the samples' type, THREADS the block size, and STRETCH the pairs of samples
// that a thread owns. FIXED_POINT is 1 if Y is kept in integers (sums.cuh). IN_SHARED is 0 for a
// record too long for shared memory, which works in `scratch` instead.
// endregion

#include "../../gpu/warp.cuh"
#include "../plan.cuh"
#include "../pickoff.cuh"
#include "sums.cuh"
#include "record.cuh"
#include "stretch.cuh"
#include "cusp.cuh"
#include "pulses.cuh"

// A warp's sums and extremes of its samples w[k]. The sums are about the record's first sample.
struct Totals {
  Wide moment;          // Σ k w[k]
  Level sum, low, high;
  Window window;
};

// The exponent of the finest unit at which no filter's output can overflow an int, where x stays
// within `range` of zero.
__device__ int finest_unit(const Filter& f, float range, float offset) {
  const float step = range * f.most_step + fabsf(offset);
  return (__float_as_int(f.most_summed * step + 1) >> 23) - 126 - 31;
}

// region signature
// `settings_index` gives each waveform's row of `filters`, and is null if all use the first row.
// `levels` and `traces` are null if they are not wanted. Each waveform has `max_pulses` slots in
// `pulses`.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
analyse(const Sample* __restrict__ samples, int length, int padded,
        const Filter* __restrict__ filters, const int* __restrict__ settings_index, int max_pulses,
        Waveform* waveforms, Pulse* pulses, int* pulse_counts, Levels* levels, float* traces,
        char* scratch, int scratch_bytes) {
  extern __shared__ int4 block_memory[];
  __shared__ Totals totals[WARPS];
  __shared__ Baseline baseline;
  __shared__ Span armed;
  __shared__ int pairs_at_peak;

  const long long row = blockIdx.x;
  const int index = settings_index ? settings_index[row] : 0;
  const Filter& f = filters[max(index, 0)];
  const Sample* record = samples + row * length;
  char* memory = IN_SHARED ? (char*)block_memory : scratch + row * scratch_bytes;
  Sum* y = (Sum*)memory;
  // In fixed point the threads keep their samples in registers, and Y overwrites the record.
  Sample* raw = (Sample*)(memory + (FIXED_POINT ? 0 : (padded + SLACK) * int(sizeof(Sum)) + 15 & ~15));
// endregion

  // region load
  // 1. Bring the record in.
  stage(raw, record, length, padded);
  if (threadIdx.x == 0) armed = Span::none(), pairs_at_peak = 0;
  __syncthreads();
  // endregion

  // region scan
  // 2. Each thread sums its stretch. Two scans then tell it Σ w[k] and Σ k w[k] over all earlier
  //    samples, from which Y at the start of the stretch follows.
  const int start = 2 * STRETCH * threadIdx.x;
  const bool has_work = start < padded;
  const Level pivot = raw[0];
  const Window window = window_sums(raw, pivot, f);
  Stretch own(raw + (has_work ? start : 0), pivot);  // An idle thread's sums reach no other.
  const Wide own_moment = own.moment + Wide(start) * own.sum;
  const Totals mine{warp_scan(own_moment), warp_scan(own.sum), warp_min(own.low),
                    warp_max(own.high), window};
  if (lane() == 31) totals[warp()] = mine;
  __syncthreads();

  Totals all{mine.moment - own_moment, mine.sum - own.sum, own.low, own.high, {}};
#pragma unroll
  for (int k = 0; k < WARPS; ++k) {
    const Totals& other = totals[k];
    if (k < warp()) all.sum += other.sum, all.moment += other.moment;
    all.low = min(all.low, other.low), all.high = max(all.high, other.high);
    all.window += other.window;
  }
  // `zero` is b about the pivot, and `offset` the mean of y over the window that a pedestal leaves.
  const double sign = f.sign, c = f.pole_zero, mean = all.window.sum * f.per_window_sample;
  double zero = mean, offset = 0;
  if (!isnan(f.pedestal)) {
    zero = f.pedestal - pivot;
    const double area = all.window.area * f.per_window_sample - zero * (f.baseline_length - 1) / 2;
    offset = sign * (mean - zero + c * area);
  }
  const float range = fmaxf(all.high - pivot, zero) - fminf(all.low - pivot, zero);
  // endregion

  // region sum
  // 3. Write Y[n + 1] = Y[n] + x[n] + lift, where lift = c Σ x[:n] - offset.
  const int exponent = FIXED_POINT ? finest_unit(f, range, offset) : 0;
  const Level peak = sign > 0 ? all.high : all.low;
  if (has_work) {
    const double n = start, x_sum = sign * (all.sum - zero * n);
    const double x_area = sign * ((n - 1) * (all.sum - zero * n / 2) - all.moment);
    const Start at{x_sum + c * x_area - offset * n, c * x_sum - offset, pivot + zero};
    if (const int pairs = own.write_sums(y + start, f, at, exponent, peak))
      atomicAdd(&pairs_at_peak, pairs);
  }
  if (threadIdx.x == 0) baseline = {all.window, double(pivot), zero, offset, double(peak)};
  __syncthreads();

  const Sums sums{y, length, power_of_two(exponent)};
  const int rise = f.rise, gap = rise + f.flat_top;
  const int trigger_rise = f.trigger_rise, trigger_gap = trigger_rise + f.trigger_flat_top;
  const auto shaped = [&](int n) { return sums.trapezoid(n, rise, gap); };
  const Cusp cusp{sums, rise, gap};
  const bool bad = index == DAMAGED || (!FIXED_POINT && !isfinite(double(y[length])));
  if (traces) {
    const double unit = bad ? NOT_A_NUMBER : sums.unit;
    float* both = traces + 2 * row * length;
    for (int n = threadIdx.x; n < length; n += THREADS) {
      if (!f.is_cusp) both[n] = chosen_trace(shaped, unit / rise, f, n);
      both[length + n] = sums.double_trapezoid(n, trigger_rise, trigger_gap) * unit / trigger_rise;
    }
    if (f.is_cusp && warp() == 0) cusp.write_trace(both, unit);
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
  const Level level = as_level(TIE * f.threshold * trigger_rise * power_of_two(-exponent));
  const Span over = sums.reaching(trigger_rise, trigger_gap, level);
  if (lane() == 0 && over.last >= 0) armed.merge(over);
  const Peak<Wide> cusp_peak = f.is_cusp ? cusp.peak() : Peak<Wide>{};
  __syncthreads();
  // endregion

  // region read
  // 5. Read the energy, and follow up the pulses.
  if (warp() == 1 && f.pickoff != FIXED) {
    // The most by which the trapezoid can change from one sample to the next.
    const float slope = ldexpf(1.001f * ((2 + float(c) * rise) * range + fabsf(offset)), -exponent);
    if (f.is_cusp) cusp.read_at_peak(f, cusp_peak, out);
    else read_at_peak(shaped, sums.unit * f.per_rise_sample, length, f,
                      sums.trapezoid_peak(rise, gap, slope), slope, out);
  }
  if (warp() != 0) return;
  const Scatter scatter = baseline.scatter(f);
  const Span clipped = clipped_span(record, length, f, baseline.peak, pairs_at_peak, scatter.noise);
  const Found found = find_pulses(sums, f, level, armed, clipped, pulses + row * max_pulses, max_pulses);
  if (f.pickoff == FIXED && f.is_cusp) cusp.read_at_pulse(f, cusp_peak, found.tallest, out);
  else if (f.pickoff == FIXED) read_at_pulse(shaped, sums.unit / rise, length, f, found.tallest, out);
  if (lane() == 0) {
    out->baseline = scatter.mean, out->noise = scatter.noise;
    out->pulse_count = pulse_counts[row] = found.count;
    out->flags = found.flags | scatter.flags | (clipped.last >= 0 ? SATURATED : 0);
    if (levels) {
      const double unless_none = found.count ? 0 : NOT_A_NUMBER, b = baseline.pivot + baseline.zero;
      levels[row] = {b, baseline.offset, f.sign * (baseline.peak - b) + unless_none,
                     found.tallest, found.energy, found.early + unless_none};
    }
  }
  // endregion
}
