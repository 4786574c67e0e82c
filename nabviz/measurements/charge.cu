// The charge in a gate. A warp owns one record, and a thread every 32nd sample of the gate.

#include "record.cuh"

// `at` is NaN for a gate that is placed from the pulse.
extern "C" __global__ void measure(Rows rows, double at, double start, double length) {
  if (!rows.has_work()) return;
  const Record record(rows);
  const double opens = (isnan(at) ? record.levels.tallest : at) + start, closes = opens + length;
  if (!(opens >= 0 && closes <= rows.length)) return rows.write(NOT_A_NUMBER);
  const int first = min(int(opens), rows.length - 1), last = min(int(closes), rows.length - 1);
  const double ends = (closes - last) * record.x(last) - (opens - first) * record.x(first);
  rows.write(record.sum(first, last) + ends);
}
