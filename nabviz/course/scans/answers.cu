// A block owns a section of the samples, and a thread one sample.
extern "C" __global__ void list_hits(
    const float* samples, const int* before, int* hits,
    float threshold, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && samples[i] > threshold) hits[before[i]] = i;
}

// One block owns the array, and a thread one element.
extern "C" __global__ void block_scan(const int* in, int* out, int n) {
  __shared__ int a[1024];
  int i = threadIdx.x;
  a[i] = i < n ? in[i] : 0;
  for (int gap = 1; gap < n; gap *= 2) {
    __syncthreads();
    int left = i >= gap ? a[i - gap] : 0;
    __syncthreads();
    a[i] += left;
  }
  if (i < n) out[i] = a[i];
}
