// The raw samples of one record: loading them, and the measurements that use them and not Y.

using Sample = SAMPLE;
constexpr int WARPS = THREADS / 32;

// Each thread starts DEPTH loads before it waits for any, so that the waits for device memory
// overlap. Newer cards copy into shared memory with no stop in a register.
template <class Word>
__device__ void copy_words(void* memory, const void* record, int bytes) {
  constexpr int ALL = (2 * STRETCH * sizeof(Sample) + sizeof(Word) - 1) / sizeof(Word);
  constexpr int DEPTH = ALL < 16 ? ALL : 16;
  const Word* from = (const Word*)record + threadIdx.x;
  Word* to = (Word*)memory + threadIdx.x;
  int left = bytes / sizeof(Word) - threadIdx.x;
#pragma unroll 1
  for (int done = 0; done < ALL; done += DEPTH) {
    if constexpr (__CUDA_ARCH__ >= 800 && IN_SHARED && sizeof(Word) >= 4) {
      const unsigned address = __cvta_generic_to_shared(to);
#pragma unroll
      for (int k = 0; k < DEPTH * THREADS; k += THREADS)
        if (k < left)
          asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(
                           address + k * int(sizeof(Word))), "l"(from + k), "n"(sizeof(Word)));
    } else {
      Word held[DEPTH];
#pragma unroll
      for (int k = 0; k < DEPTH; ++k)
        if (k * THREADS < left) held[k] = from[k * THREADS];
#pragma unroll
      for (int k = 0; k < DEPTH; ++k)
        if (k * THREADS < left) to[k * THREADS] = held[k];
    }
    from += DEPTH * THREADS, to += DEPTH * THREADS, left -= DEPTH * THREADS;
  }
}

// The whole block calls this. It copies the record in the widest words that its alignment allows,
// and repeats the last sample up to the length `padded`.
__device__ void stage(Sample* raw, const Sample* record, int length, int padded) {
  const int bytes = length * sizeof(Sample), alignment = (unsigned long long)record | bytes;
  const Sample last = record[length - 1];
  if (alignment % 16 == 0) copy_words<int4>(raw, record, bytes);
  else if (alignment % 8 == 0) copy_words<int2>(raw, record, bytes);
  else copy_words<Sample>(raw, record, bytes);
#pragma unroll 1
  for (int n = length + threadIdx.x; n < padded; n += THREADS) raw[n] = last;
  if constexpr (__CUDA_ARCH__ >= 800) asm volatile("cp.async.wait_all;" ::: "memory");
}

// Sums over the baseline window of the samples about the record's first one.
struct Window {
  Level sum, early;  // over the whole window, and over its first half
  Wide squares;
  Wide area;  // the sum of the running sum, which only a pedestal needs

  __device__ void operator+=(const Window& other) {
    sum += other.sum, early += other.early, squares += other.squares, area += other.area;
  }
};

// The whole block calls this, and each warp gets its own part of the sums.
__device__ Window window_sums(const Sample* raw, Level pivot, const Filter& f) {
  const int size = f.baseline_length;
  Window own{};
#pragma unroll 1
  for (int n = threadIdx.x; n < size; n += THREADS) {
    const Level w = raw[n] - pivot;
    own += {w, n < size / 2 ? w : 0, Wide(w) * w, Wide(w) * (size - 1 - n)};
  }
  return {warp_sum(own.sum), warp_sum(own.early), warp_sum(own.squares),
          isnan(f.pedestal) ? 0 : warp_sum(own.area)};
}

struct Scatter {
  float mean, noise;
  int flags;
};

struct Baseline {
  Window window;
  double pivot, zero, offset, peak;  // `zero` is about the pivot, and `peak` is a raw sample

  __device__ Scatter scatter(const Filter& f) const {
    const int size = f.baseline_length, half = size / 2;
    const double mean = window.sum * f.per_window_sample;
    // The late half's mean minus the early half's. About the mean, their sums are opposite.
    const float tilt = float(mean * half - window.early) * size / (float(max(half, 1)) * (size - half));
    const bool is_on_tail = fabs(tilt + f.pole_zero * (mean - zero) * size / 2) > f.max_tilt;
    const bool is_tilted = is_on_tail || fabsf(tilt) > f.threshold;
    return {float(pivot + mean), sqrtf(fmax(window.squares * f.per_window_sample - mean * mean, 0.0)),
            (is_on_tail ? PILE_UP : 0) | (is_tilted ? TILTED_BASELINE : 0)};
  }
};

// Whether an ADC of 8 bits or more can end at ±`size`, as at 0, 8192 or 16383.
__device__ inline bool is_last_code(double size) {
  const int code = fmin(size, double(1 << 30));
  const bool is_end = (code & (code - 1)) == 0 || (code & (code + 1)) == 0;
  return code == size && is_end && !(0 < code && code < 255);
}

// One warp calls this. It returns the record's clipped samples, by the rules of `_clipped_span` in
// cpu.py. `pairs` counts the pairs of samples that are both at the `peak`, which rules most out.
__device__ Span clipped_span(const Sample* raw, int length, const Filter& f, double peak, int pairs,
                             float noise) {
  const bool at_limit = f.sign * peak >= f.saturation, at_last_code = is_last_code(fabs(peak));
  if (!(at_limit || at_last_code || pairs >= CLIP_RUN / 2 - 1)) return Span::none();
  const Level sign = f.sign, level = as_level(fmin(f.sign * peak, f.saturation));
  const auto size = [&](int n) { return sign * Level(raw[n]); };
  Span span = Span::none();
  bool is_held = false, has_jump = false;
  for (int n = lane(); n < length; n += 32) {
    if (size(n) < level) continue;
    span.add(n);
    if (at_limit) continue;
    int run = 1;
    while (run < CLIP_RUN && run <= n && size(n - run) >= level) ++run;
    is_held |= run == CLIP_RUN;
    has_jump |= run > 1 && float(level - size(max(n - 3, 0))) > CLIP_JUMP * fmaxf(noise, 1);
  }
  bool is_clipped = at_limit || (at_last_code && __any_sync(ALL_LANES, has_jump));
  if (__any_sync(ALL_LANES, is_held)) {
    const auto is_under_noise = [&](int n) {
      return raw[n] != raw[n - 1] && fabsf(size(n) - size(n - 1)) < noise;
    };
    is_clipped = warp_find<1>(1, f.baseline_length, is_under_noise) < f.baseline_length;
  }
  return is_clipped ? span.of_warp() : Span::none();
}
