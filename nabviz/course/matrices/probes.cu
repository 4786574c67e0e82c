// A kernel that measures the card, and computes nothing of use.

// region churn
// A block owns a section of the array. A thread owns four floats:
// it reads and writes 32 bytes, and does 8 operations in each round.
// With few rounds, memory limits the rate. With many, the cores do.
extern "C" __global__ void churn(
    const float4* in, float4* out, int n, int rounds,
    float gain, float step) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float4 v = in[i];
#pragma unroll 64
  for (int k = 0; k < rounds; k++) {
    v.x = v.x * gain + step;
    v.y = v.y * gain + step;
    v.z = v.z * gain + step;
    v.w = v.w * gain + step;
  }
  out[i] = v;
}
// endregion
