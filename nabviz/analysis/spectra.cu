// A spectrum of energies that are on the device. A thread owns one waveform, or in `count` every
// so many. Macros: UNTRUSTED is the mask of those flags, and FLAGS the type of the flags.

// Each block counts in shared memory, and then adds its counts to `counts`. After the `bins` bins
// comes the number of waveforms that were left out.
extern "C" __global__ void
count(const float* energy, const FLAGS* flags, int size, double low, double scale, int bins,
      unsigned long long* counts) {
  extern __shared__ unsigned own[];
  for (int k = threadIdx.x; k <= bins; k += blockDim.x) own[k] = 0;
  __syncthreads();
  const int threads = gridDim.x * blockDim.x;
  for (long long row = blockIdx.x * blockDim.x + threadIdx.x; row < size; row += threads) {
    const double place = (energy[row] - low) * scale;
    if (flags[row] & UNTRUSTED || isnan(place)) atomicAdd(own + bins, 1);
    else if (place >= 0 && place < bins) atomicAdd(own + int(place), 1);
  }
  __syncthreads();
  for (int k = threadIdx.x; k <= bins; k += blockDim.x)
    if (own[k]) atomicAdd(counts + k, own[k]);
}

// `curves` has three coefficients for each of the `known` channels, which are in order. With no
// `channels`, the first curve serves all.
extern "C" __global__ void
to_kev(const float* energy, const long long* channels, int size, const long long* known,
       const double* curves, int curve_count, float* kev) {
  const long long row = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (row >= size) return;
  int first = 0;
  for (int last = curve_count - 1; channels && first < last;) {
    const int middle = (first + last) / 2;
    if (known[middle] < channels[row]) first = middle + 1;
    else last = middle;
  }
  const double adc = energy[row], *c = curves + 3 * first;
  const bool has_curve = !channels || known[first] == channels[row];
  kev[row] = has_curve ? c[0] + adc * (c[1] + c[2] * adc) : nanf("");
}
