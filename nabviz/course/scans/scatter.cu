// Compaction: mark, scan the marks, scatter.
//
// Macros: ELEMENT is an unsigned type of the elements' size.

using Element = ELEMENT;

// region mark_kept
// A block owns a section of the array, and a thread one element.
extern "C" __global__ void mark_kept(
    const bool* keep, int* marks, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) marks[i] = keep[i] ? 1 : 0;
}
// endregion

// region scatter_kept
// A thread owns one element again. `before` is the exclusive scan of
// the marks. It counts the elements that are kept before i, and so
// it is the place where element i belongs.
extern "C" __global__ void scatter_kept(
    const Element* in, const int* marks, const int* before,
    Element* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && marks[i]) out[before[i]] = in[i];
}
// endregion
