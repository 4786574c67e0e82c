// Square matrices of floats, stored row after row as NumPy's are.

// region add_plain
// A block owns a rectangle of c. A thread owns one element of it.
// Neighbours in threadIdx.x take neighbours in memory.
extern "C" __global__ void add_plain(
    const float* a, const float* b, float* c, int n) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= n || column >= n) return;
  int i = row * n + column;
  c[i] = a[i] + b[i];
}
// endregion

// region subtract_plain
// A block owns a rectangle of c. A thread owns one element of it.
extern "C" __global__ void subtract_plain(
    const float* a, const float* b, float* c, int n) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= n || column >= n) return;
  int i = row * n + column;
  c[i] = a[i] - b[i];
}
// endregion

// region multiply_plain
// A block owns a rectangle of c. A thread owns one element of it,
// and reads a whole row of a and a whole column of b for it.
extern "C" __global__ void multiply_plain(
    const float* a, const float* b, float* c, int n) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (row >= n || column >= n) return;
  float sum = 0;
  for (int k = 0; k < n; k++)
    sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}
// endregion
