// The neighbouring samples that one thread owns while Y is built.
//
// For samples of 8 and 16 bits the loops use only integers, as most cards are 32 to 64 times slower
// with float64. Float64 gives each thread its starting values, so rounding errors do not add up.

// Moving two values at a time, with an odd STRETCH, avoids bank conflicts.
template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

// Y and `lift` at a stretch's first sample, and the level b.
struct Start {
  double sum, lift, zero;
};

__device__ inline double power_of_two(int exponent) {
  return __hiloint2double((1023 + exponent) << 20, 0);
}

#if FIXED_POINT

struct Stretch {
  static constexpr bool SIGNED = Sample(-1) < 0;
  unsigned pairs[STRETCH], lows, highs;  // Two samples of 16 bits in each.
  int sum = 0, moment = 0, low, high;  // Σ w[k] and Σ k w[k] about the pivot, and the extremes

  __device__ static int first(unsigned pair) { return SIGNED ? short(pair) : int(pair & 0xffff); }
  __device__ static int second(unsigned pair) { return SIGNED ? int(pair) >> 16 : pair >> 16; }

  // total + a × the pair's first sample + b × its second, in one instruction.
  __device__ static int dot(unsigned pair, int a, int b, int total) {
    return SIGNED ? __dp2a_lo(int(pair), a | b << 8, total)
                  : __dp2a_lo(pair, unsigned(a | b << 8), unsigned(total));
  }

  __device__ Stretch(const Sample* raw, int pivot) {
#pragma unroll
    for (int k = 0; k < STRETCH; ++k) {
      if constexpr (sizeof(Sample) == 2) pairs[k] = ((const unsigned*)raw)[k];
      else pairs[k] = (raw[2 * k] & 0xffff) | unsigned(raw[2 * k + 1]) << 16;
      sum = dot(pairs[k], 1, 1, sum), moment = dot(pairs[k], 2 * k, 2 * k + 1, moment);
      lows = !k ? pairs[k] : SIGNED ? __vmins2(lows, pairs[k]) : __vminu2(lows, pairs[k]);
      highs = !k ? pairs[k] : SIGNED ? __vmaxs2(highs, pairs[k]) : __vmaxu2(highs, pairs[k]);
    }
    sum -= pivot * 2 * STRETCH, moment -= pivot * STRETCH * (2 * STRETCH - 1);
    low = min(first(lows), second(lows)), high = max(first(highs), second(highs));
  }

  // Writes Y in units of 2^exponent ADC, and returns how many pairs have both samples at `peak`.
  __device__ int write_sums(Sum* y, const Filter& f, Start at, int exponent, int peak) const {
    // The sums have 64 bits and may overflow, as Y may. Their lowest `fraction` bits are dropped.
    using Fine = unsigned long long;
    const int fraction = min(30 + exponent, 31);
    const double unit = power_of_two(fraction - exponent), gain = f.sign * unit;
    const auto wrapped = [](double value) {
      return Fine(__double2ll_rn(value - rint(value * 0x1p-63) * 0x1p63));
    };
    const int per_count = gain, leak = __double2int_rn(gain * f.pole_zero);
    const Fine bias = __double2ll_rn(-leak * at.zero);
    Fine total = wrapped(at.sum * unit) + (Fine(1) << fraction >> 1);
    Fine lift = wrapped(at.lift * unit - gain * at.zero);
    const auto next = [&](int w) {
      const Sum value = __funnelshift_r(unsigned(total), unsigned(total >> 32), fraction);
      total += lift + (long long)w * per_count, lift += bias + (long long)w * leak;
      return value;
    };
#pragma unroll
    for (int k = 0; k < STRETCH; ++k) {
      const Sum before = next(first(pairs[k]));
      ((Pair<Sum>*)y)[k] = {before, next(second(pairs[k]))};
    }
    const unsigned at_peak = (peak & 0xffff) * 0x10001u;
    if (lows != at_peak && highs != at_peak) return 0;
    int count = 0;
#pragma unroll
    for (int k = 0; k < STRETCH; ++k) count += pairs[k] == at_peak;
    return count;
  }
};

#else

struct Stretch {
  static constexpr int UNROLL = 7;  // More would overflow the instruction cache.
  const Pair<Sample>* pairs;
  double sum = 0, moment = 0, low, high;

  __device__ Stretch(const Sample* raw, double pivot)
      : pairs((const Pair<Sample>*)raw), low(pivot), high(pivot) {
#pragma unroll UNROLL
    for (int k = 0; k < STRETCH; ++k) {
      const Pair<Sample> w = pairs[k];
      const double a = w.first, b = w.second;
      sum += (a - pivot) + (b - pivot), moment += 2 * k * (a - pivot) + (2 * k + 1) * (b - pivot);
      low = min(min(low, a), b), high = max(max(high, a), b);
    }
  }

  __device__ int write_sums(Sum* y, const Filter& f, Start at, int, double peak) const {
    const double sign = f.sign, bias = -sign * at.zero, c = f.pole_zero;
    int count = 0;
#pragma unroll UNROLL
    for (int k = 0; k < STRETCH; ++k) {
      const Pair<Sample> w = pairs[k];
      const double a = sign * w.first + bias, b = sign * w.second + bias, before = at.sum;
      at.sum += a + at.lift, at.lift += c * a;
      ((Pair<Sum>*)y)[k] = {before, at.sum};
      at.sum += b + at.lift, at.lift += c * b;
      count += double(w.first) == peak && double(w.second) == peak;
    }
    return count;
  }
};

#endif
