// Scans in device memory, a launch for each level. A launch is the
// only point at which all blocks wait for each other.
//
// Macros: ELEMENT, which is unsigned for integers so that they wrap.

using Element = ELEMENT;

// region naive_step
// A block owns a stretch of the array, and a thread one element.
// It adds the element 2^level places to its left. `out` cannot be
// `in`, or a neighbour might be overwritten before it was read.
extern "C" __global__ void naive_step(
    const Element* in, Element* out, int n, int level) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int gap = 1 << level;
  if (i >= n) return;
  out[i] = i < gap ? in[i] : in[i - gap] + in[i];
}
// endregion

// region up_idle
// A block owns a stretch of the array, and a thread one element.
// Only one thread in 2 * gap has anything to add.
extern "C" __global__ void up_idle(Element* a, int n, int level) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int gap = 1 << level;
  if (i >= n || ((i + 1) & (2 * gap - 1)) != 0) return;
  a[i] = a[i - gap] + a[i];
}
// endregion

// region down_idle
// The same threads. a[i] is the sum of all that lies before both
// halves. The left half takes that; the right adds the left's sum.
extern "C" __global__ void down_idle(Element* a, int n, int level) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int gap = 1 << level;
  if (i >= n || ((i + 1) & (2 * gap - 1)) != 0) return;
  Element left = a[i - gap];
  a[i - gap] = a[i];
  a[i] = left + a[i];
}
// endregion

// region up_busy
// A block owns a stretch of the pairs, and a thread one pair.
// Test k first: for a spare thread, i could overflow an int.
extern "C" __global__ void up_busy(Element* a, int pairs, int level) {
  int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= pairs) return;
  int gap = 1 << level, i = (k + 1) * 2 * gap - 1;
  a[i] = a[i - gap] + a[i];
}
// endregion

// region down_busy
// The same threads. a[i] is the sum of all that lies before both
// halves. The left half takes that; the right adds the left's sum.
extern "C" __global__ void down_busy(
    Element* a, int pairs, int level) {
  int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= pairs) return;
  int gap = 1 << level, i = (k + 1) * 2 * gap - 1;
  Element left = a[i - gap];
  a[i - gap] = a[i];
  a[i] = left + a[i];
}
// endregion

// One thread, between the sweeps: nothing lies before the whole.
extern "C" __global__ void clear_last(Element* a, int n) {
  a[n - 1] = Element{};
}
