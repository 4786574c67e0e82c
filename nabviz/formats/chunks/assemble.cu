// Puts waveforms together from the uncompressed tiles of an HDF5 dataset.
//
// A block owns one waveform, and a thread every blockDim-th sample of it. The host has checked the
// tiles' sizes, so nothing that a tile holds can send a read out of bounds.

#include "checksum.cuh"

// Unit is an unsigned type, and `width` and `length` count in it.
template <class Unit>
__device__ void copy_row(const unsigned* words, const Chunk* band, long long row, int width,
                         int length, int spare_bits, Unit* out) {
  for (int i = threadIdx.x; i < length; i += blockDim.x) {
    const Unit* tile = (const Unit*)(words + band[i / width].start);
    Unit value = tile[row * width + i % width];
    // Shifting left and then right fills a narrow signed sample's spare bits with its sign.
    if (spare_bits) value = short(value << spare_bits) >> spare_bits;
    out[(long long)blockIdx.x * length + i] = value;
  }
}

// `tiles` has a band of `columns` tiles for every `tile_rows` rows, and `positions` says which of
// those rows each waveform is. A waveform with a bad or missing tile gets `damaged` in `marks`.
extern "C" __global__ void assemble(const unsigned* __restrict__ words, const Chunk* tiles,
                                    const int* positions, int tile_rows, int columns, int width,
                                    int length, int sample_bytes, int spare_bits, void* out,
                                    int* marks, int damaged) {
  const int position = positions[blockIdx.x], row = position % tile_rows;
  const Chunk* band = tiles + (long long)(position / tile_rows) * columns;
  bool is_bad = false;
  for (int k = threadIdx.x; k < columns; k += blockDim.x) is_bad |= !is_intact(words, band[k]);
  if (__syncthreads_or(is_bad)) {
    if (threadIdx.x == 0) marks[blockIdx.x] = damaged;
  } else if (sample_bytes == 1) {
    copy_row(words, band, row, width, length, 0, (unsigned char*)out);
  } else if (sample_bytes == 2) {
    copy_row(words, band, row, width, length, spare_bits, (unsigned short*)out);
  } else {  // Tiles start on a word, so a sample of eight bytes is copied as two words.
    const int parts = sample_bytes / 4;
    copy_row(words, band, row, width * parts, length * parts, 0, (unsigned*)out);
  }
}
