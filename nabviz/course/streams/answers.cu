extern "C" __global__ void one_batch(
    const short* raw, float* out, int first, int count, float baseline) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[first + i] = raw[first + i] - baseline;
}
