// What the experiments need around the kernels that they measure.

// One thread keeps the stream busy while Python queues launches
// behind it. They then run back to back, with no gaps to be timed.
extern "C" __global__ void hold(int cycles) {
  long long began = clock64();
  while (clock64() - began < cycles) {}
}

// A block owns a stretch of both arrays, and a thread one element.
// CuPy's own reductions would take seconds to compile.
extern "C" __global__ void count_differences(
    const int* a, const int* b, int n, int* count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && a[i] != b[i]) atomicAdd(count, 1);
}
