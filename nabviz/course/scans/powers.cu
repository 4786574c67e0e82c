// Ways to find 2^d, and the naive scan with each.
//
// Macros: WAY is the number of the way to use, from 0.

// region two_to
// `two` is 2, but comes as an argument: the compiler cannot know it.
__device__ auto two_to(int d, float two) {
  if constexpr (WAY == 0) return 1 << d;
  if constexpr (WAY == 1) return pow(2.0, double(d));
  if constexpr (WAY == 2) return pow(double(two), double(d));
  if constexpr (WAY == 3) return powf(2.0f, d);
  if constexpr (WAY == 4) return powf(two, d);
  if constexpr (WAY == 5) return __powf(2.0f, d);
  if constexpr (WAY == 6) return __powf(two, d);
}
// endregion

// One block. Thread d writes 2^d as computed, and cut to an int.
extern "C" __global__ void list_powers(
    double* raw, int* cut, float two) {
  int d = threadIdx.x;
  raw[d] = two_to(d, two);
  cut[d] = int(two_to(d, two));
}

// region power_step
// A block owns a section of the array, and a thread one element.
// This is naive_step, except for how it computes the gap.
extern "C" __global__ void power_step(
    const unsigned* in, unsigned* out, int n, int level, float two) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int gap = int(two_to(level, two));
  if (i >= n) return;
  out[i] = i < gap ? in[i] : in[i - gap] + in[i];
}
// endregion
