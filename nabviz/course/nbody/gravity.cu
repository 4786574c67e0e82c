// A body is a float4: its place in x, y and z, and its mass in w.

// region pull
// Adds the pull of `other` on `me`, with G = 1. `soft` is a length
// squared. It limits the force in a close pass, and makes the pull
// of a body on itself zero.
__device__ void pull(float4 me, float4 other, float soft, float4& a) {
  float x = other.x - me.x, y = other.y - me.y, z = other.z - me.z;
  float inverse = rsqrtf(soft + x * x + y * y + z * z);
  float scale = other.w * inverse * inverse * inverse;
  a.x += scale * x;
  a.y += scale * y;
  a.z += scale * z;
}
// endregion

// region forces_plain
// A block owns a run of bodies. A thread owns one, and reads all n.
extern "C" __global__ void forces_plain(
    const float4* body, float4* acceleration, int n, float soft) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float4 me = body[i], a = {0, 0, 0, 0};
#pragma unroll 8
  for (int j = 0; j < n; j++) pull(me, body[j], soft, a);
  acceleration[i] = a;
}
// endregion

// region forces_tiled
// A block owns a run of bodies, and a thread owns one. The threads
// copy all n bodies through shared memory, `size` at a time.
extern "C" __global__ void forces_tiled(
    const float4* body, float4* acceleration, int n, float soft,
    int size) {
  extern __shared__ float4 tile[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  // A thread past the end stays, to fetch its share of each tile.
  float4 me = body[min(i, n - 1)], a = {0, 0, 0, 0};
  for (int start = 0; start < n; start += size) {
    int count = min(size, n - start);
    for (int j = threadIdx.x; j < count; j += blockDim.x)
      tile[j] = body[start + j];
    __syncthreads();  // The tile is whole.
#pragma unroll 8
    for (int j = 0; j < count; j++) pull(me, tile[j], soft, a);
    __syncthreads();  // Nobody needs it any more.
  }
  if (i < n) acceleration[i] = a;
}
// endregion
