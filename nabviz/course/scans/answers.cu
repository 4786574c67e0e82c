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

// A block owns 256 values, and a thread one of them.
extern "C" __global__ void block_sum(const float* values, float* sums, int n) {
  __shared__ float a[256];
  int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  a[t] = i < n ? values[i] : 0;
  for (int half = 128; half > 0; half /= 2) {
    __syncthreads();
    if (t < half) a[t] += a[t + half];
  }
  if (t == 0) sums[blockIdx.x] = a[0];
}

// A thread owns one energy.
extern "C" __global__ void histogram(
    const float* energies, int* counts, float bin_width, int bins, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float bin = energies[i] / bin_width;
  if (bin >= 0 && bin < bins) atomicAdd(&counts[int(bin)], 1);
}
