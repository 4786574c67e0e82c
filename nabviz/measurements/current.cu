// The steepest smoothed slope of a pulse. A warp owns one record, and a thread every 32nd place at
// which the smoothing can begin.

#include "record.cuh"

// Three moving sums of `width` in a row give a sample this weight, k samples after their start.
__device__ inline float weight(int k, int width) {
  const auto pairs = [](int n) { return n < 0 ? 0.f : (n + 1.f) * (n + 2.f) / 2; };
  k = min(k, 3 * width - 3 - k);
  return pairs(k) - 3 * pairs(k - width);
}

extern "C" __global__ void measure(Rows rows, int width) {
  if (!rows.has_work()) return;
  const Record record(rows);
  const Filter& f = record.f;
  const int taps = 3 * width - 2, reach = max(f.flat_top / 2, f.trigger_rise + f.trigger_flat_top);
  const double first = record.levels.tallest + TIME_TIE + 1 - taps / 2;
  if (!(first >= 1 && first < rows.length - taps + 1)) return rows.write(NOT_A_NUMBER);
  const int last = min(int(first) + reach, rows.length - taps);
  const Real sign = f.sign, c = f.pole_zero;
  Real best = lowest(Real());
  for (int n = max(int(first) - reach, 1) + lane(); n <= last; n += 32) {
    Real total = 0;
    for (int k = n; k < n + taps; ++k) {
      const Count change = record.count(k) - record.count(k - 1);
      total += weight(k - n, width) * (change + c * record.zero.from(record.raw[k - 1]));
    }
    best = max(best, sign * total);
  }
  rows.write(double(warp_max(best)) / width / width / width);
}
