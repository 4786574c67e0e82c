// Reading an energy and a time from a shaped trace. A warp owns the trace, and its lanes look at
// 32 samples at once. `shaped(n)` times `to_adc` is the trace. It is the single trapezoid even if
// the user chose the double one. See pickoff.py for the CPU.

// A level of the type T, such that `value >= level` means the same as `value >= exact`.
template <class T>
__device__ T at_least(double exact) {
  if constexpr (T(0.5) != 0) return exact;
  else if constexpr (sizeof(T) == 4) return __double2int_ru(exact);  // It stops at the type's ends.
  else return __double2ll_ru(exact);
}

// The trace that the user chose: the double trapezoid is the trapezoid minus a delayed copy.
template <class Trace>
__device__ double chosen_trace(Trace shaped, double to_adc, const Filter& f, int n) {
  const int earlier = n - f.rise - f.flat_top;
  return to_adc * (double(shaped(n)) - (f.doubled && earlier >= 0 ? shaped(earlier) : 0));
}

// The first sample under `level` on one side of `peak`, or else the one outside the record. The
// trace changes by at most `slope` in a sample, so a coarse grid rules out most of the way.
template <int STEP, class Trace>
__device__ int first_under(Trace shaped, int length, int peak, double level, float slope, int reach) {
  using Value = decltype(shaped(peak));
  const int end = STEP > 0 ? length : -1, spacing = STEP * (2 * reach + 1);
  const Value safe = at_least<Value>(level + double(slope * reach + 4)), least = at_least<Value>(level);
  int from = peak + STEP;
  if (reach) {
    from += spacing * warp_find<1>(0, length, [&](int k) {
      const int n = from + k * spacing + STEP * reach;
      return (end - n) * STEP <= 0 || shaped(n) < safe;
    });
  }
  return warp_find<STEP>(from, end, [&](int n) { return shaped(n) < least; });
}

// Twice the middle of the trace's top, given `first_under` on both sides. If the record ends before
// the trace falls, the top is taken to be as wide as an ideal pulse's.
__device__ inline int twice_middle(int left, int right, int length, const Filter& f) {
  return left + (right < length ? right : max(right, left + f.top_width));
}

// The "midpoint" and "max" pick-offs, given where the trace peaks. `slope` is zero if it is unknown.
template <class Trace>
__device__ void read_at_peak(Trace shaped, double to_adc, int length, const Filter& f, int peak,
                             float slope, Waveform* out) {
  const double level = PICKOFF_LEVEL * TIE * shaped(peak);
  const int reach = slope > 0 ? (f.rise / 4 + f.flat_top) / 64 : 0;
  const int left = first_under<-1>(shaped, length, peak, level, slope, reach);
  const int right = first_under<1>(shaped, length, peak, level, slope, reach);
  if (lane() == 0) {
    const int ends = twice_middle(left, right, length, f);
    out->energy = chosen_trace(shaped, to_adc, f, f.pickoff == MAX ? peak : min(ends / 2, length - 1));
    out->t0 = ends / 2.0 - f.delay;
  }
}

// The "fixed" pick-off, given the tallest pulse's time, which is NaN with no pulse.
template <class Trace>
__device__ void read_at_pulse(Trace shaped, double to_adc, int length, const Filter& f, double t0,
                              Waveform* out) {
  if (lane() == 0) {
    const double sample = t0 + f.delay + TIME_TIE;
    const bool inside = sample >= 0 && sample < length;
    out->energy = inside ? chosen_trace(shaped, to_adc, f, int(sample)) : NOT_A_NUMBER;
    out->t0 = t0;
  }
}
