// The operations of plain.cu, done through shared memory.
// The host defines the macro TILE.

// region add_tiled
// A block of TILE x TILE threads owns a tile of c. A thread owns
// one element, and takes its inputs through shared memory,
// although no other thread wants them.
extern "C" __global__ void add_tiled(
    const float* a, const float* b, float* c, int n) {
  __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
  int x = threadIdx.x, column = blockIdx.x * TILE + x;
  int y = threadIdx.y, row = blockIdx.y * TILE + y;
  bool inside = row < n && column < n;
  if (inside) {
    tile_a[y][x] = a[row * n + column];
    tile_b[y][x] = b[row * n + column];
  }
  __syncthreads();
  if (inside) c[row * n + column] = tile_a[y][x] + tile_b[y][x];
}
// endregion

// region subtract_tiled
// A block of TILE x TILE threads owns a tile of c. A thread owns
// one element, and takes its inputs through shared memory,
// although no other thread wants them.
extern "C" __global__ void subtract_tiled(
    const float* a, const float* b, float* c, int n) {
  __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
  int x = threadIdx.x, column = blockIdx.x * TILE + x;
  int y = threadIdx.y, row = blockIdx.y * TILE + y;
  bool inside = row < n && column < n;
  if (inside) {
    tile_a[y][x] = a[row * n + column];
    tile_b[y][x] = b[row * n + column];
  }
  __syncthreads();
  if (inside) c[row * n + column] = tile_a[y][x] - tile_b[y][x];
}
// endregion

// region multiply_tiled
// A block of TILE x TILE threads owns a tile of c. A thread owns
// one element. It fetches one number of each tile of a and b, and
// uses TILE numbers of each. Its neighbours fetch the others.
extern "C" __global__ void multiply_tiled(
    const float* a, const float* b, float* c, int n) {
  __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
  int x = threadIdx.x, column = blockIdx.x * TILE + x;
  int y = threadIdx.y, row = blockIdx.y * TILE + y;
  float sum = 0;
  for (int start = 0; start < n; start += TILE) {
    // Past the edge, a zero adds nothing to the sum.
    bool in_a = row < n && start + x < n;
    bool in_b = column < n && start + y < n;
    tile_a[y][x] = in_a ? a[row * n + start + x] : 0;
    tile_b[y][x] = in_b ? b[(start + y) * n + column] : 0;
    __syncthreads();  // Both tiles are whole.
    for (int k = 0; k < TILE; k++)
      sum += tile_a[y][k] * tile_b[k][x];
    __syncthreads();  // Nobody needs them any more.
  }
  if (row < n && column < n) c[row * n + column] = sum;
}
// endregion
