// region multiply_patches
// A block of 16 x 16 threads owns a 64 x 64 tile of c. A thread
// owns 4 x 4 elements, in registers, so that 8 numbers read from
// shared memory feed 16 multiply-adds.
extern "C" __global__ void multiply_patches(
    const float* a, const float* b, float* c, int n) {
  __shared__ float tile_a[64][16], tile_b[16][64];
  int x = threadIdx.x, left = blockIdx.x * 64;
  int y = threadIdx.y, top = blockIdx.y * 64;
  float sum[4][4] = {};
  for (int start = 0; start < n; start += 16) {
    for (int i = 0; i < 64; i += 16) {
      int row = top + y + i, column = left + x + i;
      bool in_a = row < n && start + x < n;
      bool in_b = column < n && start + y < n;
      tile_a[y + i][x] = in_a ? a[row * n + start + x] : 0;
      tile_b[y][x + i] = in_b ? b[(start + y) * n + column] : 0;
    }
    __syncthreads();
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
          sum[i][j] += tile_a[4 * y + i][k] * tile_b[k][4 * x + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) {
      int row = top + 4 * y + i, column = left + 4 * x + j;
      if (row < n && column < n) c[row * n + column] = sum[i][j];
    }
}
// endregion
