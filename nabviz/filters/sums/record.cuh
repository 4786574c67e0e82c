// The raw samples of one record: loading them, and the measurements that use them and not Y.

using Sample = SAMPLE;

// Loads DEPTH words before it stores any, so that the waits for device memory overlap.
template <class Word, int DEPTH>
__device__ void copy_words(void* to, const void* from, int bytes) {
  const int count = bytes / sizeof(Word);
  for (int start = threadIdx.x; start < count; start += DEPTH * THREADS) {
    Word held[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
      if (start + k * THREADS < count) held[k] = ((const Word*)from + start)[k * THREADS];
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
      if (start + k * THREADS < count) ((Word*)to + start)[k * THREADS] = held[k];
  }
}

// The whole block calls this. It copies the record in the widest words that its alignment allows,
// and repeats the last sample up to the length `padded`.
__device__ void stage(Sample* raw, const Sample* record, int length, int padded) {
  const int bytes = length * sizeof(Sample), alignment = (unsigned long long)record | bytes;
  const Sample last = record[length - 1];
  if (alignment % 16 == 0) copy_words<int4, 7>(raw, record, bytes);
  else if (alignment % 8 == 0) copy_words<int2, 10>(raw, record, bytes);
  else copy_words<Sample, 16>(raw, record, bytes);
#pragma unroll 1
  for (int n = length + threadIdx.x; n < padded; n += THREADS) raw[n] = last;
}

struct Scatter {
  float noise, tilt;
};

// One warp calls this. It returns the baseline window's standard deviation, and the mean of
// the window's late half minus the mean of its early half.
__device__ Scatter baseline_scatter(const Sample* raw, int size, double mean) {
  const int half = size / 2;
  double early = 0, squares = 0;
#pragma unroll 4
  for (int n = lane(); n < size; n += 32) {
    const double value = raw[n] - mean;
    squares += value * value;
    if (n < half) early += value;
  }
  // About the mean, the late half sums to minus the early half.
  const float tilt = -warp_sum(float(early)) * size / (float(max(half, 1)) * (size - half));
  return {sqrtf(warp_sum(float(squares)) / size), tilt};
}

// One warp calls this. It adds the samples of [begin, end) that reach `level` to `span`, and raises
// `held` to the most such samples that follow each other, up to CLIP_RUN.
__device__ void mark_clipped(const Sample* raw, int length, double sign, double level, int begin,
                             int end, Span* span, int* held) {
#pragma unroll 1
  for (int n = begin + lane(); n < min(end, length); n += 32) {
    int run = 0;
#pragma unroll 1
    while (run < CLIP_RUN && n + run < length && sign * raw[n + run] >= level) ++run;
    if (run) span->merge({n, n});
    if (run > 1) atomicMax(held, run);
  }
}

// Whether an ADC of 8 bits or more can end at ±`size`, as at 0, 8192 or 16383.
__device__ inline bool is_last_code(double size) {
  const int code = fmin(size, double(1 << 30));
  const bool is_end = (code & (code - 1)) == 0 || (code & (code + 1)) == 0;
  return code == size && is_end && !(0 < code && code < 255);
}

// One warp calls this, for a record that holds its `peak` for `held` samples within `span`. It
// says whether that is clipping, by the rules of `_clipped_span` in cpu.py.
__device__ bool is_clipping(const Sample* raw, const Filter& f, double peak, Span span, int held,
                            float noise) {
  if (held == CLIP_RUN) {
    const auto is_under_noise = [&](int n) {
      return raw[n] != raw[n - 1] && fabs(double(raw[n]) - double(raw[n - 1])) < noise;
    };
    return warp_find<1>(1, f.baseline_length, is_under_noise) < f.baseline_length;
  }
  if (!is_last_code(fabs(peak))) return false;
  const auto jumps = [&](int n) {
    return f.sign * raw[n] == peak && raw[n - 1] == raw[n] &&
           peak - f.sign * raw[max(n - 3, 0)] > CLIP_JUMP * fmaxf(noise, 1);
  };
  return warp_find<1>(span.first + 1, span.last + 1, jumps) <= span.last;
}
