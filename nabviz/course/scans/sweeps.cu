// Scans in device memory, a launch for each level. A launch is the
// only point at which all blocks wait for each other.
//
// Macros: ELEMENT, which is unsigned for integers so that they wrap.

using Element = ELEMENT;

// region naive_step
// A block owns a section of the array, and a thread one element.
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
// A block owns a section of the array, and a thread one element.
// Only one thread in 2 * gap has anything to add.
extern "C" __global__ void up_idle(Element* a, int n, int level) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int gap = 1 << level;
  if (i >= n || ((i + 1) & (2 * gap - 1)) != 0) return;
  a[i] = a[i - gap] + a[i];
}
// endregion

// region down_idle
// The threads own the same elements as in the up sweep. a[i] is the
// sum of everything before both halves. The left half gets that
// sum, and the right half gets it plus the left half's total.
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
// A block owns a section of the pairs, and a thread one pair.
// Test k first: for a spare thread, i could overflow an int.
extern "C" __global__ void up_busy(Element* a, int pairs, int level) {
  int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= pairs) return;
  int gap = 1 << level, i = (k + 1) * 2 * gap - 1;
  a[i] = a[i - gap] + a[i];
}
// endregion

// region down_busy
// The threads own the same elements as in the up sweep. a[i] is the
// sum of everything before both halves. The left half gets that
// sum, and the right half gets it plus the left half's total.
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

// One thread runs this between the sweeps. The sum of everything
// before the whole array is zero.
extern "C" __global__ void clear_last(Element* a, int n) {
  a[n - 1] = Element{};
}
