// Decodes delta-Rice chunks that were uploaded still compressed.
//
// Nothing in a chunk is trusted: `frame` keeps every segment inside its chunk, no read passes a
// segment's end, and every loop is counted.

#include "../chunks/checksum.cuh"

// Each segment's word count says where the next one is, so one thread follows a whole chunk.
extern "C" __global__ void frame(const unsigned* __restrict__ words, Chunk* chunks, int* starts,
                                 int chunk_samples, int segments) {
  Chunk& chunk = chunks[blockIdx.x];
  const long long size = chunk.bytes / 4;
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
// `places` has an entry for each of the first `rows` uploaded rows: its row in `out`, or -1 if it
// is not wanted. Rows that cannot be trusted get `damaged` in `marks`.
extern "C" __global__ void decode(const unsigned* __restrict__ words, const Chunk* chunks,
                                  const int* starts, int chunk_samples, int segments, int segment,
                                  int bits, int legacy, int tap1, int tap2, int spare_bits,
                                  const int* places, int rows, int length, short* __restrict__ out,
                                  int* marks, int damaged) {
  __shared__ unsigned window[WINDOW][32];
  const long long which = blockIdx.x, index = blockIdx.y * blockDim.x + threadIdx.x;
  if (index >= segments) return;
  const long long first = which * chunk_samples + index * segment;
  const int samples = min((long long)segment, chunk_samples - index * segment);
  const long long first_row = first / length, last_row = (first + samples - 1) / length;
  const auto place_of = [&](long long row) { return row < rows ? (long long)places[row] : -1; };
  long long row = first_row, place = place_of(row);
  if (place < 0 && first_row == last_row) return;
  const Chunk chunk = chunks[which];

  if (chunk.framed && is_intact(words, chunk)) {
    const unsigned* counted = words + chunk.start + starts[which * segments + index];
    Decoder decoder{counted + 1, int(*counted), bits, legacy, tap1, tap2, window};
    decoder.refill();
    const auto sample = [&] { return short(short(decoder.next() << spare_bits) >> spare_bits); };
    int n = 0, column = first % length;
    if (first_row == last_row && (unsigned long long)(out + place * length + column) % 8 == 0) {
      short* target = out + place * length + column;
      for (; n + 4 <= samples; n += 4) {
        short4 four;
        decoder.prepare();
        four.x = sample(), four.y = sample(), four.z = sample(), four.w = sample();
        *(short4*)(target + n) = four;
      }
    }
    for (column += n; n < samples; ++n, ++column) {
      if (column == length) column = 0, place = place_of(++row);
      decoder.prepare();
      const short value = sample();
      if (place >= 0) out[place * length + column] = value;
    }
    if (decoder.ended_well()) return;
  }
  for (row = first_row; row <= last_row; ++row)
    if (place_of(row) >= 0) marks[place_of(row)] = damaged;
}
