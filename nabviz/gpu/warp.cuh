// Work shared by the 32 threads of a warp. All 32 must make each call together.

constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int lane() { return threadIdx.x % 32; }
__device__ inline int warp() { return threadIdx.x / 32; }

// How many of the lanes in a ballot's `mask` come before this one.
__device__ inline int lanes_before(unsigned mask) { return __popc(mask & ((1u << lane()) - 1)); }

// Every lane gets the combination of all 32 values.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
  for (int step = 16; step; step /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

template <class T>
__device__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ T warp_min(T value) {
  return warp_reduce(value, [](T a, T b) { return min(a, b); });
}

template <class T>
__device__ T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return max(a, b); });
}

#if __CUDA_ARCH__ >= 800  // These cards reduce integers in one instruction.
__device__ inline int warp_sum(int value) { return __reduce_add_sync(ALL_LANES, value); }
__device__ inline int warp_min(int value) { return __reduce_min_sync(ALL_LANES, value); }
__device__ inline int warp_max(int value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

// Lane i gets the sum of lanes 0 to i.
template <class T>
__device__ T warp_scan(T value) {
  for (int step = 1; step < 32; step *= 2) {
    const T below = __shfl_up_sync(ALL_LANES, value, step);
    if (lane() >= step) value += below;
  }
  return value;
}

// The first n that passes `test`, going from `from` towards `end` in steps of STEP (1 or -1), or
// `end` if none does. Tries 32 at a time.
template <int STEP, class Test>
__device__ int warp_find(int from, int end, Test test) {
  for (; (end - from) * STEP > 0; from += 32 * STEP) {
    const int n = from + lane() * STEP;
    const unsigned hits = __ballot_sync(ALL_LANES, (end - n) * STEP > 0 && test(n));
    if (hits) return from + (__ffs(hits) - 1) * STEP;
  }
  return end;
}

// The first and last of the samples that were added.
struct Span {
  static constexpr int FAR = 1 << 29;
  int first, last;

  __device__ static Span none() { return {FAR, -1}; }
  __device__ void add(int n) { first = min(first, n), last = max(last, n); }
  __device__ Span of_warp() const { return {warp_min(first), warp_max(last)}; }

  // Adds `other` to a span that lies in shared memory, where other threads may add to it too.
  __device__ void merge(Span other) { atomicMin(&first, other.first), atomicMax(&last, other.last); }
};

__device__ inline int lowest(int) { return -0x7fffffff - 1; }
__device__ inline long long lowest(long long) { return -0x7fffffffffffffffll - 1; }
__device__ inline float lowest(float) { return __int_as_float(0xff800000); }  // minus infinity
__device__ inline double lowest(double) { return lowest(0.f); }

// The highest value seen, and where.
template <class T>
struct Peak {
  T height;
  int at;

  __device__ static Peak none() { return {lowest(T()), 0}; }

  __device__ void offer(T value, int n) {
    if (value > height) height = value, at = n;
  }

  // The highest peak in the warp. Of equally high peaks, the earliest wins.
  __device__ Peak of_warp() const {
    const T top = warp_max(height);
    return {top, warp_min(height == top ? at : 0x7fffffff)};
  }
};
