// Checks and decodes delta-Rice chunks that were uploaded still compressed.
//
// Nothing in a chunk is trusted: `frame` keeps every segment inside its chunk, no read passes a
// segment's end, and every loop is counted.

#include "../../gpu/warp.cuh"

struct Chunk {
  long long start, size;              // in words, without the checksum
  long long checked;                  // whether a checksum follows
  unsigned long long total, running;  // Fletcher's two sums, which start at zero
  long long framed;                   // whether its segments were found
};

// Fletcher's running sum weighs each 16-bit word by its distance from the end, so the words can be
// added in any order. A column of blocks owns a chunk, and a thread words spread evenly through it.
extern "C" __global__ void checksum(const unsigned* __restrict__ words, Chunk* chunks) {
  Chunk& chunk = chunks[blockIdx.x];
  const long long start = chunk.start, size = chunk.size;
  unsigned long long total = 0, running = 0;
#pragma unroll 4
  for (long long k = blockIdx.y * blockDim.x + threadIdx.x; k < size; k += gridDim.y * blockDim.x) {
    const unsigned word = words[start + k], a = word & 0xffff, b = word >> 16;
    const unsigned long long weight = unsigned(2 * (size - k) - 1) % 65535;
    total += a + b;
    running += weight * (a + b) + a;
  }
  total = warp_sum(total), running = warp_sum(running % 65535);
  if (lane() == 0) atomicAdd(&chunk.total, total), atomicAdd(&chunk.running, running);
}

__device__ bool is_intact(const unsigned* words, const Chunk& chunk) {
  if (!chunk.checked) return true;
  // HDF5 reads the words as big-endian, and swapping bytes multiplies by 256 modulo 65535.
  const unsigned low = chunk.total % 65535 * 256 % 65535, high = chunk.running * 256 % 65535;
  const unsigned sum = (high ? high : 65535) << 16 | (low ? low : 65535);
  return words[chunk.start + chunk.size] == (chunk.total ? sum : 0);
}

// Each segment's word count says where the next one is, so one thread follows a whole chunk.
extern "C" __global__ void frame(const unsigned* __restrict__ words, Chunk* chunks, int* starts,
                                 int chunk_samples, int segments) {
  Chunk& chunk = chunks[blockIdx.x];
  const long long size = chunk.size;
  words += chunk.start, starts += (long long)blockIdx.x * segments;
  if (size == 0 || words[0] != unsigned(chunk_samples)) return;
  long long at = 1;
  for (int k = 0; k < segments; ++k) {
    if (at >= size) return;
    starts[k] = at;
    at += 1ll + words[at];
  }
  chunk.framed = at == size;
}

// Words of its segment that a thread keeps in shared memory.
constexpr int WINDOW = 48;

struct Decoder {
  const unsigned* words;
  int size, bits, legacy, tap1, tap2;
  unsigned (*window)[32];  // window[k][lane()] is word `base + k`
  int base;
  unsigned at;             // the next code starts at bit `at` of the window
  int longest;
  unsigned x1, x2;

  __device__ void refill() {
    base += at / 32, at %= 32;
#pragma unroll
    for (int k = 0; k < WINDOW; ++k) window[k][lane()] = base + k < size ? words[base + k] : 0;
  }

  // Makes room for four more codes. A warp waits as long for one lane's trip to device memory as
  // for all 32, so when one lane runs low they all refill.
  __device__ void prepare() {
    if (__any_sync(__activemask(), at >= 32 * (WINDOW - 5))) refill();
  }

  // The next sample, in the low 16 bits.
  __device__ unsigned next() {
    const unsigned top = __funnelshift_l(window[at / 32 + 1][lane()], window[at / 32][lane()], at);
    const int zeros = __clz(top | 1 << 22);
    const bool escaped = zeros >= ESCAPE;
    const int width = escaped ? 16 : bits + legacy, used = zeros + 1 + width;
    const unsigned code = top >> (32 - used) & ((1u << width) - 1);
    unsigned step;
    if (legacy) {
      const unsigned magnitude = zeros << bits | (code & ((1u << bits) - 1));
      step = escaped ? code - 32768 : code >> bits ? -magnitude : magnitude;
    } else {
      const unsigned z = escaped ? code : zeros << bits | code;
      step = z >> 1 ^ -(z & 1);
    }
    longest = max(longest, zeros);
    at += used;
    const unsigned x = step - tap1 * x1 - tap2 * x2;
    x2 = x1, x1 = x;
    return x;
  }

  // The wrong code, or a flipped bit, almost never ends in the segment's last word.
  __device__ bool ended_well() const { return longest <= ESCAPE && base + int(at + 31) / 32 == size; }
};

// Where a code ends depends on every code before it, so a thread owns a whole segment, which in
// Nab's files is one waveform. A block is one warp, to spread a batch over the whole card.
// The batch starts `skipped_rows` into the first chunk. Rows that cannot be trusted get `damaged`
// in `marks`.
extern "C" __global__ void decode(const unsigned* __restrict__ words, const Chunk* chunks,
                                  const int* starts, int chunk_samples, int segments, int segment,
                                  int bits, int legacy, int tap1, int tap2, int spare_bits,
                                  int skipped_rows, int rows, int length, short* __restrict__ out,
                                  int* marks, int damaged) {
  __shared__ unsigned window[WINDOW][32];
  const long long which = blockIdx.x, index = blockIdx.y * blockDim.x + threadIdx.x;
  const long long first = which * chunk_samples + index * segment - (long long)skipped_rows * length;
  const long long end = (long long)rows * length;
  const int samples = min((long long)segment, chunk_samples - index * segment);
  if (index >= segments || first + samples <= 0 || first >= end) return;
  const Chunk chunk = chunks[which];

  if (chunk.framed && is_intact(words, chunk)) {
    const unsigned* counted = words + chunk.start + starts[which * segments + index];
    Decoder decoder{counted + 1, int(*counted), bits, legacy, tap1, tap2, window};
    decoder.refill();
    const auto sample = [&] { return short(short(decoder.next() << spare_bits) >> spare_bits); };
    int n = 0;
    if (first >= 0 && first + samples <= end && (unsigned long long)(out + first) % 8 == 0) {
      for (; n + 4 <= samples; n += 4) {
        short4 four;
        decoder.prepare();
        four.x = sample(), four.y = sample(), four.z = sample(), four.w = sample();
        *(short4*)(out + first + n) = four;
      }
    }
    for (; n < samples; ++n) {
      decoder.prepare();
      const short value = sample();
      if (first + n >= 0 && first + n < end) out[first + n] = value;
    }
    if (decoder.ended_well()) return;
  }
  for (long long row = max(first, 0ll) / length; row * length < min(first + samples, end); ++row)
    marks[row] = damaged;
}
