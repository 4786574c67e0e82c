// Rearranges what the fused kernel wrote. A thread owns one waveform.

#include "../plan.cuh"

// Gathers each waveform's pulses from its slots into one list with no gaps, ready to download.
// `ends` is the inclusive scan of the waveforms' pulse counts.
extern "C" __global__ void
pack(const Pulse* slots, const int* ends, int count, int max_pulses, Pulse* packed) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= count) return;
  const Pulse* own = slots + (long long)row * max_pulses;
  for (int to = row ? ends[row - 1] : 0; to < ends[row]; ++to) packed[to] = *own++;
}

// Keeps the two columns that a spectrum needs.
extern "C" __global__ void
split(const Waveform* waveforms, int count, float* energy, decltype(Waveform::flags)* flags) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < count) energy[row] = waveforms[row].energy, flags[row] = waveforms[row].flags;
}
