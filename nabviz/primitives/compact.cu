// Keeping some elements, in order: count them, scan the counts, then move them.
//
// A warp owns ROWS rows of 32 elements, and a thread one element of each row. Counting first means
// that the mask, of one byte for each element, is read twice. In return, the output can be
// allocated with its exact length.
//
// Macros: ELEMENT is an unsigned type of the elements' size, and ROWS the rows that a warp owns.

#include "../gpu/warp.cuh"

using T = ELEMENT;

__device__ inline int own_stretch() { return blockIdx.x * (blockDim.x / 32) + warp(); }

extern "C" __global__ void count_kept(const unsigned char* __restrict__ keep, int count, int* kept) {
  const int stretch = own_stretch(), first = stretch * ROWS * 32 + lane();
  int found = 0;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) found += first + 32 * row < count && keep[first + 32 * row];
  found = warp_sum(found);
  if (lane() == 0) kept[stretch] = found;
}

// `ends` is the inclusive scan of `kept`.
extern "C" __global__ void move_kept(const T* __restrict__ in, const unsigned char* __restrict__ keep,
                                     int count, const int* __restrict__ ends, T* __restrict__ out) {
  const int stretch = own_stretch(), first = stretch * ROWS * 32 + lane();
  // Everything is loaded before anything is used, so that the waits for memory overlap.
  T value[ROWS];
  unsigned char wanted[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int at = first + 32 * row;
    wanted[row] = at < count ? keep[at] : 0, value[row] = at < count ? in[at] : 0;
  }
  int next = stretch ? ends[stretch - 1] : 0;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const unsigned keepers = __ballot_sync(ALL_LANES, wanted[row]);
    if (wanted[row]) out[next + lanes_before(keepers)] = value[row];
    next += __popc(keepers);
  }
}
