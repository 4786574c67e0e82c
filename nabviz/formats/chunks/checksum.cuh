// HDF5's Fletcher32 checksum, of chunks that were uploaded as they lie in the file.

#include "../../gpu/warp.cuh"

struct Chunk {
  long long start;                    // in words, as every chunk is put at the start of one
  long long bytes;                    // without the checksum; 0 if the chunk is missing
  long long checked;                  // whether a checksum follows
  unsigned long long total, running;  // Fletcher's two sums, which start at zero
  long long framed;                   // for delta-Rice: whether its segments were found
};

// Fletcher's running sum weighs each 16-bit word by its distance from the end, so the words can be
// added in any order. A column of blocks owns a chunk, and a thread words spread evenly through it.
extern "C" __global__ void checksum(const unsigned* __restrict__ words, Chunk* chunks) {
  Chunk& chunk = chunks[blockIdx.x];
  const long long start = chunk.start, size = (chunk.bytes + 3) / 4, halves = (chunk.bytes + 1) / 2;
  const unsigned last_mask = ~0u >> 8 * (4 * size - chunk.bytes);
  unsigned long long total = 0, running = 0;
#pragma unroll 4
  for (long long k = blockIdx.y * blockDim.x + threadIdx.x; k < size; k += gridDim.y * blockDim.x) {
    const unsigned word = words[start + k] & (k + 1 < size ? ~0u : last_mask);
    const unsigned a = word & 0xffff, b = word >> 16;
    const unsigned long long weight = unsigned(halves - 2 * k - 1) % 65535;
    total += a + b;
    running += weight * (a + b) + a;
  }
  total = warp_sum(total), running = warp_sum(running % 65535);
  if (lane() == 0) atomicAdd(&chunk.total, total), atomicAdd(&chunk.running, running);
}

// To be called after `checksum` has run.
__device__ bool is_intact(const unsigned* words, const Chunk& chunk) {
  if (!chunk.checked) return chunk.bytes > 0;
  // HDF5 reads the words as big-endian, and swapping bytes multiplies by 256 modulo 65535.
  const unsigned low = chunk.total % 65535 * 256 % 65535, high = chunk.running * 256 % 65535;
  const unsigned sum = (high ? high : 65535) << 16 | (low ? low : 65535);
  const unsigned char* end = (const unsigned char*)(words + chunk.start) + chunk.bytes;
  const unsigned stored = end[0] | end[1] << 8 | end[2] << 16 | unsigned(end[3]) << 24;
  return stored == (chunk.total ? sum : 0);
}
