// region direct
// A block owns a section of one waveform, and a thread one sample of
// the output. It visits every tap, so its work grows with the taps.
extern "C" __global__ void direct(
    const float* x, const float* taps, float* out,
    int length, int count) {
  long long row = (long long)blockIdx.x * length;
  int n = blockIdx.y * blockDim.x + threadIdx.x;
  if (n >= length) return;
  int reach = min(count, n + 1);  // Before the record, x is zero.
  float sum = 0;
  for (int k = 0; k < reach; ++k)
    sum += taps[k] * x[row + n - k];
  out[row + n] = sum;
}
// endregion

// Lesson 5's naive scan: the sum of `mine` over all earlier threads.
__device__ double sum_before(double mine) {
  __shared__ double sums[THREADS];
  int t = threadIdx.x;
  sums[t] = mine;
  for (int step = 1; step < THREADS; step *= 2) {
    __syncthreads();
    double other = t >= step ? sums[t - step] : 0;
    __syncthreads();
    sums[t] += other;
  }
  return sums[t] - mine;
}

// region running_sums
// A block owns a waveform. A thread owns a section of it while the
// sums are made, and then every THREADS-th output. No loop depends
// on the rise.
extern "C" __global__ void running_sums(
    const float* x, float* out, int length,
    int rise, int flat_top, double c) {
  extern __shared__ double Y[];
  long long row = (long long)blockIdx.x * length;
  for (int n = threadIdx.x; n < length; n += THREADS)
    Y[n] = x[row + n];
  __syncthreads();

  // An odd section keeps a warp's threads in different banks.
  int section = (length + THREADS - 1) / THREADS | 1;
  int first = threadIdx.x * section;
  int end = min(first + section, length);

  // One scan undoes the decay: y[n] = x[n] + c * (sum of earlier x).
  double x_total = 0, y_total = 0;
  for (int n = first; n < end; ++n) x_total += Y[n];
  double sum = sum_before(x_total);
  for (int n = first; n < end; ++n) {
    double y = Y[n] + c * sum;
    sum += Y[n];
    Y[n] = y;
    y_total += y;
  }
  // A second makes Y[n] = y[0] + ... + y[n].
  sum = sum_before(y_total);
  for (int n = first; n < end; ++n) Y[n] = sum += Y[n];
  __syncthreads();

  // Any box is two look-ups, and the filter is three boxes.
  auto at = [&](int n) { return n < 0 ? 0 : Y[n]; };
  auto box = [&](int n) { return at(n) - at(n - rise); };
  int gap = rise + flat_top;
  double scale = 1.0 / rise;
  for (int n = threadIdx.x; n < length; n += THREADS)
    out[row + n] =
        (box(n) - 2 * box(n - gap) + box(n - 2 * gap)) * scale;
}
// endregion
