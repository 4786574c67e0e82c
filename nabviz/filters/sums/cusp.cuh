// The cusp filter from the running sum Y.
//
// The cusp's flanks are parabolas, so its change from one sample to the next takes a few look-ups
// in Y, and the cusp is the running sum of those changes. It is `rise² / unit` times too large.

struct Cusp {
  const Sums& sums;
  const int rise, gap;

  // The two look-ups that `change` makes for one sample, and again for the next.
  struct Parts {
    Sum flanks, top;
  };

  __device__ Parts parts(int n) const {
    const auto y = [&](int back) { return sums.y[max(n + 1 - back, 0)]; };
    return {y(0) - y(rise) + y(gap) - y(gap + rise), y(rise) + y(gap)};
  }

  __device__ Level change(Parts before, Parts now) const {
    return unwrapped(now.flanks + before.flanks - Sum(2 * rise) * (now.top - before.top));
  }

  // The cusp at n minus the cusp at n − 1. It is zero outside the record.
  __device__ Wide change(int n) const {
    return n >= 0 && n < sums.length ? change(parts(n - 1), parts(n)) : 0;
  }

  // The whole block calls this, and every thread gets the cusp's highest value.
  __device__ Peak<Wide> peak() const {
    __shared__ Wide totals[WARPS];
    __shared__ Peak<Wide> peaks[WARPS];
    const int size = (sums.length + THREADS - 1) / THREADS | 1;  // Odd, against bank conflicts.
    const int begin = min(int(threadIdx.x) * size, sums.length), end = min(begin + size, sums.length);
    Wide total = 0;
    auto best = Peak<Wide>::none();
    Parts before = parts(begin - 1);
#pragma unroll 4
    for (int n = begin; n < end; ++n) {
      const Parts now = parts(n);
      total += change(before, now), before = now;
      best.offer(total, n);
    }
    const Wide through = warp_scan(total);
    if (begin < end) best.height += through - total;
    best = best.of_warp();
    if (lane() == 31) totals[warp()] = through, peaks[warp()] = best;
    __syncthreads();
    best = peaks[0], total = totals[0];
    for (int k = 1; k < WARPS && 32 * k * size < sums.length; total += totals[k++])
      best.offer(total + peaks[k].height, peaks[k].at);
    return best;
  }

  // One warp calls each of the following. This gives the cusp at n, in ADC.
  __device__ float value_at(Peak<Wide> peak, int n) const {
    Wide total = 0;
    for (int k = min(n, peak.at) + 1 + lane(); k <= max(n, peak.at); k += 32) total += change(k);
    total = warp_sum(total);
    return (peak.height + (n < peak.at ? -total : total)) * sums.unit / rise / rise;
  }

  // The first sample under `level` on one side of the peak, or else the one outside the record.
  template <int STEP>
  __device__ int first_under(Peak<Wide> peak, Wide level) const {
    const int end = STEP > 0 ? sums.length : -1;
    Wide last = peak.height;
    for (int from = peak.at + STEP; (end - from) * STEP > 0; from += 32 * STEP) {
      const int n = from + lane() * STEP;
      const Wide value = last + STEP * warp_scan(change(n + (STEP < 0)));
      const unsigned hits = __ballot_sync(ALL_LANES, (end - n) * STEP > 0 && value < level);
      if (hits) return from + (__ffs(hits) - 1) * STEP;
      last = __shfl_sync(ALL_LANES, value, 31);
    }
    return end;
  }

  // The pick-offs of pickoff.cuh, for a trace that cannot be looked up.
  __device__ void read_at_peak(const Filter& f, Peak<Wide> peak, Waveform* out) const {
    const Wide level = at_least<Wide>(PICKOFF_LEVEL * TIE * peak.height);
    const int left = first_under<-1>(peak, level), right = first_under<1>(peak, level);
    const int ends = twice_middle(left, right, sums.length, f);
    const float energy = value_at(peak, f.pickoff == MAX ? peak.at : min(ends / 2, sums.length - 1));
    if (lane() == 0) out->energy = energy, out->t0 = ends / 2.0 - f.delay;
  }

  __device__ void read_at_pulse(const Filter& f, Peak<Wide> peak, double t0, Waveform* out) const {
    const double sample = t0 + f.delay + TIME_TIE;
    const float energy = sample >= 0 && sample < sums.length ? value_at(peak, sample) : NOT_A_NUMBER;
    if (lane() == 0) out->energy = energy, out->t0 = t0;
  }

  __device__ void write_trace(float* trace, double unit) const {
    Wide last = 0;
    for (int n = lane(); n - lane() < sums.length; n += 32) {
      const Wide value = last + warp_scan(change(n));
      if (n < sums.length) trace[n] = value * unit / rise / rise;
      last = __shfl_sync(ALL_LANES, value, 31);
    }
  }
};
