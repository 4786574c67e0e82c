// Both sweeps within one block. __syncthreads() separates the levels,
// and costs almost nothing beside the launches of sweeps.cu.
//
// Macros: ELEMENT, as in sweeps.cu. THREADS, a power of two.

using Element = ELEMENT;
constexpr int TILE = 2 * THREADS;

// region scan_tiles
// A block owns a tile, which it scans in shared memory, and a thread
// one pair at each level. The host then scans the tiles' totals.
extern "C" __global__ void scan_tiles(
    const Element* in, Element* out, Element* totals, int n) {
  __shared__ Element a[TILE];
  int k = threadIdx.x, first = blockIdx.x * TILE;
  for (int i = k; i < TILE; i += THREADS)
    a[i] = first + i < n ? in[first + i] : 0;
  for (int gap = 1; gap < TILE; gap *= 2) {
    __syncthreads();
    int i = (k + 1) * 2 * gap - 1;
    if (i < TILE) a[i] += a[i - gap];
  }
  if (k == 0) totals[blockIdx.x] = a[TILE - 1], a[TILE - 1] = 0;
  for (int gap = TILE / 2; gap > 0; gap /= 2) {
    __syncthreads();
    int i = (k + 1) * 2 * gap - 1;
    if (i < TILE) {
      Element left = a[i - gap];
      a[i - gap] = a[i];
      a[i] += left;
    }
  }
  __syncthreads();
  for (int i = k; i < TILE && first + i < n; i += THREADS)
    out[first + i] = a[i];
}
// endregion

// region add_earlier_tiles
// A block owns the same tile, and a thread two of its elements.
extern "C" __global__ void add_earlier_tiles(
    Element* out, const Element* earlier, int n) {
  int first = blockIdx.x * TILE;
  for (int i = threadIdx.x; i < TILE && first + i < n; i += THREADS)
    out[first + i] += earlier[blockIdx.x];
}
// endregion
