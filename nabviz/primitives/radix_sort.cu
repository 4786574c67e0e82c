// A lesson of the course quotes the marked regions of this file. Keep the markers.
// region sort
// One pass of a stable radix sort, on the 8-bit digit at `shift`. Passes go from the lowest digit up.
//
// A block owns a tile of the keys, a warp ROWS rows of that tile, and a thread one key of each row.
// `count_digits` counts each tile's digits. A scan of those counts, digit by digit and tile by tile,
// says where each run of one digit goes. `move_keys` sorts its tile in shared memory, so that
// neighbouring threads write neighbouring places of a run.
//
// Macros: KEY and VALUE are unsigned types of their sizes, and KIND is the keys' NumPy kind.
// WITH_VALUES is 0 or 1. THREADS is the block size, and must be at least 256.

#include "../gpu/warp.cuh"

using Key = KEY;
using Value = VALUE;

constexpr int DIGITS = 256, WARPS = THREADS / 32, TILE = THREADS * ROWS;
constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
constexpr Key INFINITE = sizeof(Key) == 4 ? 0x7f800000 : Key(0x7ff0000000000000);

// The digit of an unsigned number that is in the same order as the key.
__device__ inline int digit_of(Key key, int shift) {
  if (KIND == 'i') key ^= SIGN;
  if (KIND == 'f') {
    const Key size = key & ~SIGN;  // Both zeros become SIGN, and every NaN the largest number.
    key = size > INFINITE ? ~Key(0) : key & SIGN ? SIGN - size : SIGN + size;
  }
  return key >> shift & (DIGITS - 1);
}

// `counts` is (digit, tile).
extern "C" __global__ void __launch_bounds__(THREADS)
count_digits(const Key* __restrict__ keys, int count, int shift, int* counts) {
  __shared__ int seen[DIGITS];
  const int first = blockIdx.x * TILE + threadIdx.x;
  Key key[ROWS];
#pragma unroll
  for (int k = 0; k < ROWS; ++k) key[k] = first + k * THREADS < count ? keys[first + k * THREADS] : 0;
  if (threadIdx.x < DIGITS) seen[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < ROWS; ++k)
    if (first + k * THREADS < count) atomicAdd(&seen[digit_of(key[k], shift)], 1);
  __syncthreads();
  if (threadIdx.x < DIGITS) counts[threadIdx.x * gridDim.x + blockIdx.x] = seen[threadIdx.x];
}

// The lanes that hold the same digit as this one.
__device__ inline unsigned peers_of(int digit) {
  unsigned peers = ALL_LANES;
#pragma unroll
  for (int bit = 1; bit < DIGITS; bit *= 2) {
    const unsigned ones = __ballot_sync(ALL_LANES, digit & bit);
    peers &= digit & bit ? ones : ~ones;
  }
  return peers;
}

// `starts` is the exclusive scan of `counts`. `values` is null if there are none.
extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
move_keys(const Key* __restrict__ keys, const Value* __restrict__ values, int count, int shift,
          const int* __restrict__ starts, Key* __restrict__ keys_out, Value* __restrict__ values_out) {
  __shared__ union {
    Key keys[TILE];
    Value values[TILE];
  } sorted;
  __shared__ unsigned short seen[WARPS][DIGITS];
  __shared__ int offset[DIGITS], totals[DIGITS / 32];
  const int size = min(count - int(blockIdx.x) * TILE, TILE), first = warp() * ROWS * 32 + lane();
  keys += blockIdx.x * TILE;

  // 1. Rank each key among its warp's keys of the same digit. Places past the end count as the
  //    last digit, and so stay at the end.
  Key key[ROWS];
  int place[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) key[row] = first + 32 * row < size ? keys[first + 32 * row] : 0;
  const auto digit_in = [&](int row) {
    return first + 32 * row < size ? digit_of(key[row], shift) : DIGITS - 1;
  };
  unsigned short* own = seen[warp()];
  for (int digit = lane(); digit < DIGITS; digit += 32) own[digit] = 0;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int digit = digit_in(row);
    const unsigned peers = peers_of(digit);
    __syncwarp();
    place[row] = own[digit] + lanes_before(peers);
    __syncwarp();
    if (peers >> lane() == 1) own[digit] = place[row] + 1;  // by the last of the peers
  }
  __syncthreads();

  // 2. A thread takes a digit, and finds where each warp's keys of it start in the sorted tile.
  const int digit = threadIdx.x;
  int total = 0, start = 0;
  if (digit < DIGITS) {
    for (int k = 0; k < WARPS; ++k) total += seen[k][digit];
    start = warp_scan(total);
    if (lane() == 31) totals[warp()] = start;
  }
  __syncthreads();
  if (digit < DIGITS) {
    for (int k = 0; k < warp(); ++k) start += totals[k];
    start -= total;
    offset[digit] = starts[digit * gridDim.x + blockIdx.x] - start;
    for (int k = 0; k < WARPS; ++k) {
      const int next = start + seen[k][digit];
      seen[k][digit] = start, start = next;
    }
  }
  __syncthreads();

  // 3. Sort the tile, and write it out.
#pragma unroll
  for (int row = 0; row < ROWS; ++row) sorted.keys[place[row] += own[digit_in(row)]] = key[row];
  __syncthreads();
  int target[ROWS];
#pragma unroll
  for (int k = 0; k < ROWS; ++k) {
    const int at = threadIdx.x + k * THREADS;
    const Key next = sorted.keys[at];
    target[k] = offset[digit_of(next, shift)] + at;
    if (at < size) keys_out[target[k]] = next;
  }
  if (!WITH_VALUES) return;

  // 4. Move the values in the same way as their keys.
  __syncthreads();
  values += blockIdx.x * TILE;
#pragma unroll
  for (int row = 0; row < ROWS; ++row)
    if (first + 32 * row < size) sorted.values[place[row]] = values[first + 32 * row];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < ROWS; ++k)
    if (threadIdx.x + k * THREADS < size) values_out[target[k]] = sorted.values[threadIdx.x + k * THREADS];
}
// endregion
