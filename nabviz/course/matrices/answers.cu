extern "C" __global__ void multiply_oblong(
    const float* a, const float* b, float* c,
    int rows, int inner, int columns) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= rows || column >= columns) return;
  float sum = 0;
  for (int k = 0; k < inner; k++)
    sum += a[row * inner + k] * b[k * columns + column];
  c[row * columns + column] = sum;
}

extern "C" __global__ void transpose(
    const float* a, float* turned, int rows, int columns) {
  __shared__ float tile[32][33];
  int x = threadIdx.x, left = blockIdx.x * 32;
  int y = threadIdx.y, top = blockIdx.y * 32;
  if (top + y < rows && left + x < columns)
    tile[y][x] = a[(top + y) * columns + left + x];
  __syncthreads();
  if (left + y < columns && top + x < rows)
    turned[(left + y) * rows + top + x] = tile[x][y];
}
