// Where a pulse's leading edge passes a fraction of its size. A warp owns one record, and its
// lanes try 32 samples at once. See crossing.py for the CPU.

#include "record.cuh"

// y − x at `middle`, where y is taken about its mean in the window before the pulse.
__device__ double lift_at(const Record& record, int middle) {
  const Filter& f = record.f;
  const int early = record.levels.early;
  const int onset = int(record.levels.tallest + f.flat_top / 2.0 + TIME_TIE) + 1 - f.flat_top;
  Total counts = 0, weighted = 0;
  for (int n = early + lane(); n < onset; n += 32)
    counts += record.count(n), weighted += Total(record.count(n)) * (onset - 1 - n);
  const double size = onset - early, total = record.as_x(warp_sum(counts), size);
  const double area = record.as_x(warp_sum(weighted), size * (size - 1) / 2);
  const double before = (total + f.pole_zero * area) / size;
  return f.pole_zero * (total + record.sum(onset, middle) - record.sum(middle, onset)) - before;
}

// Walks from sample `from` to where x + lift passes `level`. Each sample adds c x to `lift`.
__device__ double crossing(const Record& record, double c, double lift, int from, double level) {
  double value = record.x(from) + lift;
  const int step = value >= TIE * level ? -1 : 1;
  for (; from + step >= 0 && from + step < record.length; from += 32 * step) {
    const int n = from + step * (1 + lane());
    const bool is_inside = n >= 0 && n < record.length;
    const double own_lift = lift + step * c * warp_scan(is_inside ? record.x(min(n, n - step)) : 0);
    const double own = is_inside ? record.x(n) + own_lift : 0;
    const unsigned passed = __ballot_sync(ALL_LANES, is_inside && (own >= TIE * level) == (step > 0));
    const int last = passed ? __ffs(passed) - 1 : 32;  // the lanes before the first that passed
    const double earlier = __shfl_sync(ALL_LANES, own, max(last - 1, 0));
    if (last) value = earlier;
    if (passed)
      return from + step * (last + (level - value) / (__shfl_sync(ALL_LANES, own, last) - value));
    lift = __shfl_sync(ALL_LANES, own_lift, 31);
  }
  return NOT_A_NUMBER;
}

// Gives the time at `fraction`, minus the time at the fraction `earlier` unless that is NaN.
extern "C" __global__ void measure(Rows rows, int of_step, double fraction, double earlier) {
  if (!rows.has_work()) return;
  const Record record(rows);
  const double size = of_step ? record.levels.pulse_energy : record.levels.height;
  if (!(size > 0)) return rows.write(NOT_A_NUMBER);
  int middle = min(max(int(record.levels.tallest + TIME_TIE), 0), rows.length - 1);
  const double c = of_step ? record.f.pole_zero : 0, lift = of_step ? lift_at(record, middle) : 0;
  // The time of a fast pulse may lie past its peak.
  if (!of_step && record.x(middle) < TIE * fraction * size)
    middle = warp_find<1>(0, middle, [&](int n) { return record.x(n) >= TIE * size; });
  const double time = crossing(record, c, lift, middle, fraction * size);
  rows.write(isnan(earlier) ? time : time - crossing(record, c, lift, middle, earlier * size));
}
