// Samples to energy, t0, pulses and flags in one kernel.
//
// A block owns one waveform. It reads each sample from device memory once, turns the record into
// the running sum Y in shared memory, and writes back a few dozen bytes. While Y is built a thread
// owns a stretch of neighbouring samples; while it is searched, a column of samples a filter's
// gap apart. Then one warp follows up the pulses and another the pick-off.
//
// Macros: SAMPLE is the samples' type, THREADS the block size, and SUM the type of Y (sums.cuh).
// IN_SHARED is 0 for a record too long for shared memory, which works in `scratch` instead.

#include "../../gpu/warp.cuh"
#include "../plan.cuh"
#include "../pickoff.cuh"
#include "sums.cuh"
#include "pulses.cuh"

using Sample = SAMPLE;
using Sum = SUM;
using Level = decltype(unwrapped(Sum()));  // int or double
constexpr bool FIXED_POINT = sizeof(Sum) == 4;
constexpr int WARPS = THREADS / 32;

// Moving two values at a time, with an odd number of pairs to a thread, avoids bank conflicts.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

struct Baseline {
  double mean, noise, tilt;
  double zero;    // b: the mean, or the pedestal
  double offset;  // the mean of y over the window that a pedestal leaves
};

// Asks for DEPTH words before storing any, so that their trips to device memory overlap.
template <class Word, int DEPTH>
__device__ void copy_words(void* to, const void* from, int bytes) {
  const int count = bytes / sizeof(Word);
  for (int start = threadIdx.x; start < count; start += DEPTH * THREADS) {
    Word held[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
      if (start + k * THREADS < count) held[k] = ((const Word*)from)[start + k * THREADS];
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
      if (start + k * THREADS < count) ((Word*)to)[start + k * THREADS] = held[k];
  }
}

// Copies the record by the widest words that it is aligned to, and repeats its last sample twice.
__device__ void stage(Sample* raw, const Sample* record, int length) {
  const int bytes = length * sizeof(Sample), alignment = (unsigned long long)record | bytes;
  const Sample last = record[length - 1];
  if (alignment % 16 == 0) copy_words<int4, 4>(raw, record, bytes);
  else if (alignment % 8 == 0) copy_words<int2, 8>(raw, record, bytes);
  else copy_words<Sample, 8>(raw, record, bytes);
  if (threadIdx.x < 2) raw[length + threadIdx.x] = last;
}

// By one warp. Sums are taken about the first sample, to keep their precision.
__device__ Baseline measure_baseline(const Sample* raw, const Filter& f) {
  const int size = f.baseline_length, half = size / 2;
  const double pivot = raw[0];
  double early = 0, total = 0, squares = 0;
  for (int n = lane(); n < size; n += 32) {
    const double value = raw[n] - pivot;
    total += value, squares += value * value;
    if (n < half) early += value;
  }
  early = warp_sum(early), total = warp_sum(total), squares = warp_sum(squares);
  const double mean = total / size;
  Baseline baseline{pivot + mean, sqrt(fmax(squares / size - mean * mean, 0.0)),
                    half ? (total - early) / (size - half) - early / half : 0, pivot + mean, 0};
  if (!isnan(f.pedestal)) {
    double area = 0;
    for (int n = lane(); n < size; n += 32) area += (raw[n] - f.pedestal) * (size - 1 - n);
    baseline.zero = f.pedestal;
    baseline.offset = f.sign * (baseline.mean - f.pedestal + f.pole_zero * warp_sum(area) / size);
  }
  return baseline;
}

// The exponent of the finest unit at which no filter's output can overflow an int.
__device__ int finest_unit(const Filter& f, const Baseline& baseline, double low, double high) {
  const double largest = fmax(fabs(high - baseline.zero), fabs(low - baseline.zero));
  const int gap = max(f.rise + f.flat_top, f.trigger_rise + f.trigger_flat_top);
  const double step = largest * (2 + f.pole_zero * gap) + fabs(baseline.offset);
  const double bound = 1.01 * max(f.rise, 2 * f.trigger_rise) * step + 1;
  return (__double2hiint(bound) >> 20) - 1022 - 31;
}

__device__ inline double power_of_two(int exponent) {
  return __hiloint2double((1023 + exponent) << 20, 0);
}

// Widens `span` to the samples in [begin, end) at or past `level`, and notes a long run of them.
__device__ void mark_clipped(const Sample* raw, int length, double sign, double level, int begin,
                             int end, Span* span, int* held) {
  for (int n = begin + lane(); n < min(end, length); n += 32) {
    int run = 0;
    while (run < CLIP_RUN && n + run < length && sign * raw[n + run] >= level) ++run;
    if (run) atomicMin(&span->first, n), atomicMax(&span->last, n);
    if (run == CLIP_RUN) atomicOr(held, 1);
  }
}

// `choices` is null where every waveform uses the first filter; `levels` and `traces` are null
// where they are not wanted. Each waveform has `max_pulses` slots in `pulses`.
extern "C" __global__ void __launch_bounds__(THREADS)
analyse(const Sample* samples, int length, const Filter* filters, const int* choices,
        int max_pulses, Waveform* waveforms, Pulse* pulses, int* pulse_counts, Levels* levels,
        float* traces, char* scratch, int scratch_bytes) {
  extern __shared__ int4 block_memory[];
  __shared__ double warp_totals[WARPS], warp_moments[WARPS];
  __shared__ Level warp_lows[WARPS], warp_highs[WARPS];
  __shared__ Peak<Level> warp_peaks[WARPS];
  __shared__ Baseline baseline;
  __shared__ Span armed, clipped;
  __shared__ int peak_held;

  const long long row = blockIdx.x;
  const int choice = choices ? choices[row] : 0;
  const Filter& f = filters[max(choice, 0)];
  char* memory = IN_SHARED ? (char*)block_memory : scratch + row * scratch_bytes;
  const int pairs = length / 2 + 1;
  Sum* y = (Sum*)memory;
  Sample* raw = (Sample*)(memory + (pairs * sizeof(Pair<Sum>) + 15) / 16 * 16);

  // 1. Bring the record in.
  stage(raw, samples + row * length, length);
  if (threadIdx.x == 0) armed = clipped = {FAR, -1}, peak_held = 0;
  __syncthreads();

  // 2. Each thread sums its stretch. Two scans then tell it Σ w[k] and Σ k w[k] over all earlier
  //    samples, from which Y at the start of the stretch follows.
  const int stretch = (pairs + THREADS - 1) / THREADS | 1;
  const int first = min(int(threadIdx.x) * stretch, pairs), last = min(first + stretch, pairs);
  Level total = 0, area = 0, low = raw[min(2 * first, length)], high = low;
#pragma unroll 4
  for (int k = first; k < last; ++k) {
    const Pair<Sample> w = ((const Pair<Sample>*)raw)[k];
    const Level a = w.first, b = w.second;
    area += 2 * (total + a) + b;
    total += a + b;
    low = min(low, min(a, b)), high = max(high, max(a, b));
  }
  const double pivot = raw[0], start = 2 * first, size = 2 * (last - first);
  const double own_total = total - pivot * size;
  const double own_moment = (start + size) * own_total - (area - pivot * size * (size + 1) / 2);
  double before = warp_scan(own_total), moment = warp_scan(own_moment);
  const Level warp_low = warp_min(low), warp_high = warp_max(high);
  if (lane() == 31) {
    warp_totals[warp()] = before, warp_moments[warp()] = moment;
    warp_lows[warp()] = warp_low, warp_highs[warp()] = warp_high;
  }
  if (warp() == WARPS - 1) {
    const Baseline measured = measure_baseline(raw, f);
    if (lane() == 0) baseline = measured;
  }
  __syncthreads();

  // 3. Write Y[n + 1] = Y[n] + x[n] + lift, where lift = c Σ x[:n] - offset.
  before -= own_total, moment -= own_moment;
  for (int k = 0; k < warp(); ++k) before += warp_totals[k], moment += warp_moments[k];
  const Level lowest_sample = warp_min(warp_lows[lane() % WARPS]);
  const Level highest_sample = warp_max(warp_highs[lane() % WARPS]);
  const int exponent = FIXED_POINT ? finest_unit(f, baseline, lowest_sample, highest_sample) : 0;
  const double scale = power_of_two(-exponent), gain = f.sign * scale, c = f.pole_zero;
  const double shift = baseline.zero - pivot, offset = baseline.offset * scale;
  const double x_sum = gain * (before - shift * start);
  const double x_area = gain * ((start - 1) * (before - shift * start / 2) - moment);
  const double bias = -gain * baseline.zero;
  double sum = x_sum + c * x_area - offset * start, lift = c * x_sum - offset;
#pragma unroll 4
  for (int k = first; k < last; ++k) {
    const Pair<Sample> w = ((const Pair<Sample>*)raw)[k];
    const double a = gain * w.first + bias, b = gain * w.second + bias;
    Pair<Sum> out;
    store(sum, out.first), sum += a + lift, lift += c * a;
    store(sum, out.second), sum += b + lift, lift += c * b;
    ((Pair<Sum>*)y)[k] = out;
  }

  //    Only the few stretches that hold the record's peak can be clipped. Their warps look closer.
  const double peak = f.sign * (f.sign > 0 ? highest_sample : lowest_sample);
  const double clip_level = fmin(peak, f.saturation);
  const bool at_limit = peak >= f.saturation;
  if (at_limit || baseline.noise > 1) {
    unsigned owners = __ballot_sync(ALL_LANES, f.sign * (f.sign > 0 ? high : low) >= clip_level);
    for (; owners; owners &= owners - 1) {
      const int begin = 2 * stretch * (32 * warp() + __ffs(owners) - 1);
      mark_clipped(raw, length, f.sign, clip_level, begin, begin + 2 * stretch, &clipped,
                   &peak_held);
    }
  }
  __syncthreads();

  const Sums<Sum> sums{y, length, power_of_two(exponent)};
  const int rise = f.rise, gap = rise + f.flat_top;
  const int trigger_rise = f.trigger_rise, trigger_gap = trigger_rise + f.trigger_flat_top;
  const bool bad = choice == DAMAGED || (!FIXED_POINT && !isfinite(double(y[length])));
  const auto trapezoid = [&](int n) { return sums.trapezoid(n, rise, gap) * sums.unit / rise; };
  if (traces) {
    for (int n = threadIdx.x; n < length; n += THREADS) {
      const double trigger = sums.double_trapezoid(n, trigger_rise, trigger_gap) * sums.unit;
      traces[2 * row * length + n] = bad ? NOT_A_NUMBER : chosen_trace(trapezoid, f, n);
      traces[(2 * row + 1) * length + n] = bad ? NOT_A_NUMBER : trigger / trigger_rise;
    }
  }
  Waveform* out = waveforms + row;
  if (bad) {
    if (threadIdx.x == 0) {
      *out = {NOT_A_NUMBER, NOT_A_NUMBER, NOT_A_NUMBER, NOT_A_NUMBER, 0, BAD_SAMPLES};
      pulse_counts[row] = 0;
    }
    return;
  }

  // 4. Search every sample: where the trapezoid peaks, and where the trigger is over threshold.
  if (f.pickoff != FIXED) {
    auto top = Peak<Level>::none();
    sums.walk(0, rise, gap, [&](int n, Sum a, Sum b, Sum) { top.offer(unwrapped(a - b), n); });
    top = top.of_warp();
    if (lane() == 0) warp_peaks[warp()] = top;
  }
  const double exact_level = TIE * f.threshold * trigger_rise * scale;
  const Level level = FIXED_POINT ? fmin(ceil(exact_level), 2147483647.0) : exact_level;
  Span over{FAR, -1};
  sums.walk(2 * trigger_gap + trigger_rise - 1, trigger_rise, trigger_gap,
            [&](int n, Sum a, Sum b, Sum c) {
              if (unwrapped(a - 2 * b + c) >= level) over = {min(over.first, n), max(over.last, n)};
            });
  over = {warp_min(over.first), warp_max(over.last)};
  if (lane() == 0) atomicMin(&armed.first, over.first), atomicMax(&armed.last, over.last);
  __syncthreads();

  // 5. Follow up what the search found.
  const double to_adc = sums.unit / rise;
  const auto shaped = [&](int n) { return sums.trapezoid(n, rise, gap) * to_adc; };
  if (warp() == 1 && f.pickoff != FIXED)
    read_at_peak(shaped, length, f, warp_peaks[lane() % WARPS].of_warp().at, out);
  if (warp() != 0) return;
  const bool saturated = at_limit || peak_held;
  const Found found = find_pulses(sums, f, level, armed, saturated ? clipped : Span{FAR, -1},
                                  pulses + row * max_pulses, max_pulses);
  if (f.pickoff == FIXED) read_at_pulse(shaped, length, f, found.tallest, out);
  if (lane() == 0) {
    out->baseline = baseline.mean, out->noise = baseline.noise;
    out->pulse_count = pulse_counts[row] = found.count;
    out->flags = found.flags | (saturated ? SATURATED : 0) |
                 (fabs(baseline.tilt) > f.threshold ? TILTED_BASELINE : 0);
    if (levels) levels[row] = {baseline.zero, baseline.offset, found.tallest};
  }
}
