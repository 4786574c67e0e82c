// A block owns a section of both arrays, and a thread one element.
// CuPy's own reductions would take seconds to compile.
extern "C" __global__ void count_differences(
    const int* a, const int* b, int n, int* count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && a[i] != b[i]) atomicAdd(count, 1);
}
