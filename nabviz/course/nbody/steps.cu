__device__ void advance(float4& value, float4 rate, float dt) {
  value.x += rate.x * dt;
  value.y += rate.y * dt;
  value.z += rate.z * dt;
}

// In each of these a block owns a run of bodies, and a thread one.
// A forward Euler step is: euler, forces.
extern "C" __global__ void euler(
    float4* body, float4* v, const float4* a, int n, float dt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  advance(body[i], v[i], dt);  // With the old velocity,
  advance(v[i], a[i], dt);     // and the old force.
}

// A leapfrog step is: leap, forces, land.
extern "C" __global__ void leap(
    float4* body, float4* v, const float4* a, int n, float dt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  advance(v[i], a[i], dt / 2);  // Half a kick from the old force,
  advance(body[i], v[i], dt);   // a drift at the midway velocity,
}

extern "C" __global__ void land(
    float4* v, const float4* a, int n, float dt) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) advance(v[i], a[i], dt / 2);  // and half from the new.
}
