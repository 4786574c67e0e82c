// Gathers each waveform's pulses from its slots into one list with no gaps, ready to download.
//
// A thread owns one waveform. `ends` is the inclusive scan of the waveforms' pulse counts.

#include "../plan.cuh"

extern "C" __global__ void
pack(const Pulse* slots, const int* ends, int count, int max_pulses, Pulse* packed) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= count) return;
  const Pulse* own = slots + (long long)row * max_pulses;
  for (int to = row ? ends[row - 1] : 0; to < ends[row]; ++to) packed[to] = *own++;
}
