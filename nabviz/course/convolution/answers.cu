extern "C" __global__ void trapezoid_from_sums(
    const double* sums, float* out, int length, int rise, int flat_top) {
  int n = blockIdx.x * blockDim.x + threadIdx.x;
  if (n >= length) return;
  int late = n + 1, early = late - rise - flat_top;
  double after = sums[late] - sums[max(late - rise, 0)];
  double before = sums[max(early, 0)] - sums[max(early - rise, 0)];
  out[n] = (after - before) / rise;
}
