extern "C" __global__ void potentials(
    const float4* body, float* phi, int n, float soft) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float4 me = body[i];
  float sum = 0;
  for (int j = 0; j < n; j++) {
    float4 other = body[j];
    float x = other.x - me.x, y = other.y - me.y, z = other.z - me.z;
    if (j != i) sum -= other.w * rsqrtf(soft + x * x + y * y + z * z);
  }
  phi[i] = sum;
}
