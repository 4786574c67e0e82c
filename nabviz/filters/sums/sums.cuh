// Y, the running sum of the pole-zero corrected samples, and the filters as look-ups in it.
//
// `Sum` is double, or unsigned for fixed point, which halves the traffic to shared memory. A
// fixed-point Y overflows freely: filters take differences of Y, and a difference modulo 2^32 is
// right as long as the true difference fits in an int.

__device__ inline void store(double value, double& sum) { sum = value; }
__device__ inline void store(double value, unsigned& sum) { sum = __double2ll_rn(value); }

__device__ inline double unwrapped(double difference) { return difference; }
__device__ inline int unwrapped(unsigned difference) { return difference; }

template <class Sum>
struct Sums {
  const Sum* y;  // y[n] sums the samples before n, for n from 0 to `length`
  int length;
  double unit;   // ADC per count of y

  // The sum of the `size` samples that end at n. Samples before the record are zero.
  __device__ Sum box(int n, int size) const { return y[max(n + 1, 0)] - y[max(n + 1 - size, 0)]; }

  // These two are `rise / unit` times too large.
  __device__ auto trapezoid(int n, int rise, int gap) const {
    return unwrapped(box(n, rise) - box(n - gap, rise));
  }
  __device__ auto double_trapezoid(int n, int rise, int gap) const {
    return unwrapped(box(n, rise) - 2 * box(n - gap, rise) + box(n - 2 * gap, rise));
  }

  // The mean over [begin, end) less the mean over [from, to), in ADC. Both are taken about the
  // sample at `begin`, which keeps the differences small.
  __device__ double step(int from, int to, int begin, int end) const {
    const Sum level = y[begin + 1] - y[begin];
    const double after = unwrapped(y[end] - y[begin] - Sum(end - begin) * level);
    const double before = unwrapped(y[to] - y[from] - Sum(to - from) * level);
    return (after / (end - begin) - before / (to - from)) * unit;
  }

  // Calls visit(n, box(n), box(n - gap), box(n - 2 gap)) for every n from `start` on, spread over
  // the block. A thread strides by `gap`, so that two of the three are already in its registers.
  // Where `gap` is narrower than the block, the record is cut into bands to use the other threads.
  template <class Visit>
  __device__ void walk(int start, int size, int gap, Visit visit) const {
    int column = threadIdx.x, end = length;
    if (2 * gap <= THREADS) {
      const unsigned bands = THREADS / unsigned(gap), band = threadIdx.x / unsigned(gap);
      const int band_length = (length - start + bands - 1) / bands;
      column -= band * gap;
      start += band * band_length;  // Past the end for the threads left over.
      end = min(start + band_length, length);
    }
    for (; column < gap && start + column < end; column += THREADS) {
      int n = start + column;
      Sum oldest = box(n - 2 * gap, size), older = box(n - gap, size);
#pragma unroll 2
      for (; n < end; n += gap) {
        const Sum newest = y[n + 1] - y[max(n + 1 - size, 0)];
        visit(n, newest, older, oldest);
        oldest = older, older = newest;
      }
    }
  }
};
