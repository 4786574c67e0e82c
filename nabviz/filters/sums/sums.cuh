// A lesson of the course quotes the marked regions of this file. Keep the markers.

// Y, the running sum of the pole-zero corrected samples, and the filters as look-ups in it.
//
// `Sum` is double, or unsigned for fixed point, which halves the traffic to shared memory. A
// fixed-point Y overflows freely: filters take differences of Y, and a difference modulo 2^32 is
// right as long as the true difference fits in an int.

__device__ inline double unwrapped(double difference) { return difference; }
__device__ inline int unwrapped(unsigned difference) { return difference; }

// `Level` holds a sample, or a filter's output that is `rise / unit` times too large. `Wide` holds
// a sum of very many of those.
#if FIXED_POINT
using Sum = unsigned;
using Level = int;
using Wide = long long;
#else
using Sum = double;
using Level = double;
using Wide = double;
#endif

__device__ inline Level as_level(double exact) { return at_least<Level>(exact); }

struct Sums {
  const Sum* y;  // y[n] sums the samples before n, for n from 0 to `length`
  int length;
  double unit;   // ADC per count of y

  // region look-ups
  // The sum of the `size` samples that end at n. Samples before the record are zero, and a caller
  // that never reaches back so far says so with INSIDE.
  template <bool INSIDE = false>
  __device__ Sum box(int n, int size) const {
    return INSIDE ? y[n + 1] - y[n + 1 - size] : y[max(n + 1, 0)] - y[max(n + 1 - size, 0)];
  }

  __device__ Level trapezoid(int n, int rise, int gap) const {
    return unwrapped(box(n, rise) - box(n - gap, rise));
  }

  template <bool INSIDE = false>
  __device__ Level double_trapezoid(int n, int rise, int gap) const {
    const Sum outer = box<INSIDE>(n, rise) + box<INSIDE>(n - 2 * gap, rise);
    return unwrapped(outer - 2 * box<INSIDE>(n - gap, rise));
  }
  // endregion

  // The double trapezoid at n, n + 32 and so on, which must lie wholly inside the record. Their
  // addresses differ only by constants, so several rows cost less each than one.
  template <int ROWS>
  __device__ void double_trapezoids(int n, int rise, int gap, Level (&values)[ROWS]) const {
    const Sum *a = y + n + 1, *b = a - gap, *c = b - gap;
    const Sum *from_a = a - rise, *from_b = b - rise, *from_c = c - rise;
#pragma unroll
    for (int k = 0; k < 32 * ROWS; k += 32)
      values[k / 32] = unwrapped(a[k] - from_a[k] + c[k] - from_c[k] - 2 * (b[k] - from_b[k]));
  }

  // The mean over [begin, end) minus the mean over [from, to), in ADC. Both are taken about the
  // sample at `begin`, which keeps the differences small.
  __device__ float step(int from, int to, int begin, int end) const {
    const Sum level = y[begin + 1] - y[begin];
    const double after = unwrapped(y[end] - y[begin] - Sum(end - begin) * level);
    const double before = unwrapped(y[to] - y[from] - Sum(to - from) * level);
    const double late = end - begin, early = to - from;
    return float((after * early - before * late) * unit) / float(late * early);
  }

  // One warp finds where the trapezoid peaks. The trapezoid changes by at most `slope` from one
  // sample to the next. The warp therefore searches a coarse grid first, and then only the samples
  // near the grid points that come close to the best one.
  __device__ int trapezoid_peak(int rise, int gap, float slope) const {
    const int spacing = max(gap / 24, 4) | 1, reach = spacing / 2;  // Odd, against bank conflicts.
    auto best = Peak<Level>::none();
    Level second = best.height;
#pragma unroll 2
    for (int n = lane() * spacing; n < length + reach; n += 32 * spacing) {
      const Level value = trapezoid(min(n, length - 1), rise, gap);
      second = max(second, min(value, best.height));
      best.offer(value, n);
    }
    const Level close = as_level(warp_max(best.height) - double(slope * reach + 4 * FIXED_POINT));
    Span near = Span::none();
    if (best.height >= close) near.add(best.at);
    if (second >= close) near = {0, length};  // The lane did not keep its second best's place.
    near = near.of_warp();
    auto peak = Peak<Level>::none();
    const int end = min(near.last + reach + 1, length);
#pragma unroll 2
    for (int n = max(near.first - reach, 0) + lane(); n < end; n += 32)
      peak.offer(trapezoid(n, rise, gap), n);
    return peak.of_warp().at;
  }

  // The span of this warp's samples at which the double trapezoid reaches `level`, once it lies
  // wholly inside the record.
  __device__ Span reaching(int rise, int gap, Level level) const {
    constexpr int ROWS = 8, GROUP = 32 * ROWS;
    const int filled = 2 * gap + rise - 1;
    if (length - filled < GROUP) return {filled, length - 1};  // Too few to be worth narrowing.
    Span over = Span::none();
    for (int from = filled + warp() * GROUP; from < length; from += THREADS * ROWS) {
      const int n = min(from, length - GROUP) + lane();
      Level values[ROWS], top = 0;
      double_trapezoids(n, rise, gap, values);
#pragma unroll
      for (int k = 0; k < ROWS; ++k) top = max(top, values[k]);
      if (top < level) continue;
      unsigned hits = 0;
#pragma unroll
      for (int k = 0; k < ROWS; ++k) hits |= (values[k] >= level) << k;
      over.add(n + 32 * (__ffs(hits) - 1)), over.add(n + 32 * (31 - __clz(hits)));
    }
    return over.of_warp();
  }
};
