// A lesson of the course quotes the marked regions of this file. Keep the markers.
// region scan
// Running sums in one pass, by decoupled look-back (Merrill and Garland, 2016).
//
// A block owns a tile of the array, a warp ROWS rows of that tile, and a thread 16 bytes of each of
// those rows. The block sums its tile and posts the total. It then adds up what earlier tiles have
// posted, back to the nearest one that knows the sum of everything before it, and posts that too.
//
// Macros: ELEMENT is the elements' type, and CARRY that of the sums between tiles. THREADS and ROWS.

#include "../gpu/warp.cuh"

using T = ELEMENT;
using Carry = CARRY;

constexpr int WARPS = THREADS / 32, WIDE = 16 / sizeof(T), TILE = THREADS * ROWS * WIDE;
constexpr int WORDS = sizeof(Carry) / 4;
constexpr unsigned NOTHING = 0, OWN_TOTAL = 1, ALL_SO_FAR = 2;

struct alignas(16) Vector {
  T item[WIDE];
};

// A post is a sum that a tile publishes for later tiles. Each 64-bit word of it holds the post's
// kind together with 32 bits of the sum, so no memory fence is needed.
using Word = volatile unsigned long long;
union Parts {
  Carry sum;
  unsigned part[WORDS];
};

__device__ void post(Word* words, unsigned long long kind, Carry sum) {
  const Parts parts{sum};
  for (int k = 0; k < WORDS; ++k) words[k] = kind << 32 | parts.part[k];
}

// Reads a post into `sum`, and returns its kind. A post that is half rewritten counts as NOTHING.
__device__ unsigned read(Word* words, Carry& sum) {
  const unsigned long long first = words[0], last = WORDS > 1 ? words[1] : first;
  Parts parts;
  parts.part[0] = first, parts.part[WORDS - 1] = last;
  sum = parts.sum;
  return first >> 32 == last >> 32 ? first >> 32 : NOTHING;
}

// One warp calls this. It returns the sum of all tiles before `tile`, and reads 32 posts at a time.
__device__ Carry look_back(Word* posts, int tile) {
  Carry before = 0;
  for (int other = tile - 1 - lane();; other -= 32) {
    Carry sum = 0;
    unsigned kind = ALL_SO_FAR, complete, needed;
    do {
      if (other >= 0) kind = read(posts + other * WORDS, sum);
      complete = __ballot_sync(ALL_LANES, kind == ALL_SO_FAR);
      needed = complete ^ (complete - 1);  // the lanes up to the first that is complete, or all
    } while (__ballot_sync(ALL_LANES, kind == NOTHING) & needed);
    before += warp_sum(needed >> lane() & 1 ? sum : Carry(0));
    if (complete) return before;
  }
}

// `tile_status` holds a counter of tiles, followed by the tiles' posts, and must start as zeros.
// `out` may be the same array as `in`.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
scan(const T* in, T* out, int count, int inclusive, unsigned long long* tile_status) {
  __shared__ int ticket;
  __shared__ T totals[WARPS];
  __shared__ Carry carried;

  // Tiles go to blocks as they start, so a block only ever waits for blocks that are running.
  if (threadIdx.x == 0) ticket = atomicAdd(tile_status, 1ull);
  __syncthreads();
  const int tile = ticket, first = tile * TILE + (warp() * ROWS * 32 + lane()) * WIDE;
  const bool is_full = count - tile * TILE >= TILE;

  Vector own[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int at = first + row * 32 * WIDE;
    if (is_full) own[row] = *(const Vector*)(in + at);
    else for (int k = 0; k < WIDE; ++k) own[row].item[k] = at + k < count ? in[at + k] : 0;
  }

  // Sums within the warp's rows: along a thread's items, across the lanes, and down the rows.
  T total = 0;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    T* item = own[row].item;
    for (int k = 1; k < WIDE; ++k) item[k] += item[k - 1];
    const T through = warp_scan(item[WIDE - 1]), below = __shfl_up_sync(ALL_LANES, through, 1);
    const T start = total + (lane() ? below : 0);
    for (int k = WIDE - 1; k >= 0; --k) item[k] = start + (inclusive ? item[k] : k ? item[k - 1] : 0);
    total += __shfl_sync(ALL_LANES, through, 31);
  }
  if (lane() == 0) totals[warp()] = total;
  __syncthreads();

  const T other = lane() < WARPS ? totals[lane()] : 0;
  const T earlier_warps = warp_sum(lane() < warp() ? other : T(0));
  if (warp() == 0) {
    Word* posts = tile_status + WORDS;
    const Carry whole = warp_sum(Carry(other));
    if (lane() == 0) post(posts + tile * WORDS, OWN_TOTAL, whole);
    const Carry before = look_back(posts, tile);
    if (lane() == 0) post(posts + tile * WORDS, ALL_SO_FAR, before + whole), carried = before;
  }
  __syncthreads();

  const T offset = carried + earlier_warps;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int at = first + row * 32 * WIDE;
    for (int k = 0; k < WIDE; ++k) own[row].item[k] += offset;
    if (is_full) *(Vector*)(out + at) = own[row];
    else for (int k = 0; k < WIDE; ++k) if (at + k < count) out[at + k] = own[row].item[k];
  }
}
// endregion
