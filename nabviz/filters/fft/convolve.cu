// What the FFT engine does around cuFFT: prepare x, multiply the spectra, read the energy.
//
// In each kernel a block owns one waveform, and a thread every THREADS-th value of it.
// Macros: SAMPLE is the samples' type and THREADS the block size.

#include "../../gpu/warp.cuh"
#include "../plan.cuh"
#include "../pickoff.cuh"
#include "../samples.cuh"

__device__ inline int choice_of(const int* settings_index, int row) {
  return settings_index ? max(settings_index[row], 0) : 0;
}

// Writes x for the waveforms from `first` on. The zeros after each record are never touched.
// If `corrected`, it also subtracts the exponential that pole-zero correction would turn into the
// offset that a pedestal leaves.
extern "C" __global__ void __launch_bounds__(THREADS)
prepare(int first, int length, int size, const Filter* filters, const int* settings_index,
        const Waveform* waveforms, const Levels* levels, const SAMPLE* samples, int corrected,
        float* padded) {
  const int row = first + blockIdx.x;
  const SAMPLE* __restrict__ raw = samples + (long long)row * length;
  float* __restrict__ x = padded + (long long)blockIdx.x * size;
  if (waveforms[row].flags & BAD_SAMPLES) return;  // Its row keeps old values, which nothing reads.
  const Filter& f = filters[choice_of(settings_index, row)];
  const Zero zero(levels[row].zero);
  const Real sign = f.sign, tail = corrected ? levels[row].offset : 0;
  const Real rate = tail != 0 ? fmax(log1p(-f.pole_zero), -80.0) : 0;
#pragma unroll 8
  for (int n = threadIdx.x; n < length; n += THREADS)
    x[n] = sign * zero.from(raw[n]) - (tail != 0 ? tail * exp(rate * n) : 0);
}

extern "C" __global__ void __launch_bounds__(THREADS)
multiply(int first, int bins, const int* settings_index, const float2* __restrict__ kernels,
         float2* __restrict__ spectra) {
  kernels += (long long)choice_of(settings_index, first + blockIdx.x) * bins;
  spectra += (long long)blockIdx.x * bins;
#pragma unroll 4
  for (int k = threadIdx.x; k < bins; k += THREADS) {
    const float2 a = spectra[k], b = kernels[k];
    spectra[k] = {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
  }
}

// Replaces the energy, t0 and shaped trace that the sums engine wrote. That engine flags CUT_OFF by
// the rise and the flat top, and a FIR kernel may be longer.
extern "C" __global__ void __launch_bounds__(THREADS)
read_energy(int first, int length, int size, const Filter* filters, const int* settings_index,
            Waveform* waveforms, const Levels* levels, int is_fir, const float* convolved,
            float* traces) {
  __shared__ Peak<float> warp_peaks[THREADS / 32];
  const long long row = first + blockIdx.x;
  if (waveforms[row].flags & BAD_SAMPLES) return;
  const Filter& f = filters[choice_of(settings_index, row)];
  const float* trace = convolved + (long long)blockIdx.x * size;
  const auto shaped = [&](int n) { return trace[n]; };

  auto top = Peak<float>::none();
#pragma unroll 8
  for (int n = threadIdx.x; n < length; n += THREADS) top.offer(trace[n], n);
  top = top.of_warp();
  if (lane() == 0) warp_peaks[warp()] = top;
  if (traces)
    for (int n = threadIdx.x; n < length; n += THREADS)
      traces[2 * row * length + n] = chosen_trace(shaped, 1, f, n);
  __syncthreads();

  if (warp() != 0) return;
  const int peak = warp_peaks[lane() % (THREADS / 32)].of_warp().at;
  Waveform* out = waveforms + row;
  if (f.pickoff == FIXED) read_at_pulse(shaped, 1, length, f, levels[row].tallest, out);
  else read_at_peak(shaped, 1, length, f, peak, 0, out);
  if (lane() == 0 && is_fir && out->pulse_count && out->t0 + f.delay >= length) out->flags |= CUT_OFF;
}
