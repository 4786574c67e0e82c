// Gathers each waveform's pulses from its slots into one list with no gaps, ready to download.
//
// A block owns THREADS waveforms and a thread owns one. A block adds up the counts of all earlier
// blocks itself, which for one batch is cheaper than a second launch.

#include "../../gpu/warp.cuh"
#include "../plan.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
pack(const Pulse* slots, const int* counts, int count, int max_pulses, Pulse* packed) {
  __shared__ int earlier_blocks[THREADS / 32], this_block[THREADS / 32];
  const int block_start = blockIdx.x * THREADS, row = block_start + threadIdx.x;

  int earlier = 0;
#pragma unroll 8
  for (int k = threadIdx.x; k < block_start; k += THREADS) earlier += counts[k];
  earlier = warp_sum(earlier);
  const int own = row < count ? counts[row] : 0, through = warp_scan(own);
  if (lane() == 31) earlier_blocks[warp()] = earlier, this_block[warp()] = through;
  __syncthreads();

  int to = through - own;
  for (int k = 0; k < THREADS / 32; ++k) to += earlier_blocks[k] + (k < warp() ? this_block[k] : 0);
  for (int k = 0; k < own; ++k) packed[to + k] = slots[(long long)row * max_pulses + k];
}
