// Arithmetic on raw samples, for the kernels that read them from device memory.
//
// Most cards are 32 to 64 times slower with float64. Loops over samples of 8 or 16 bits therefore
// use integers and float32, about a whole number near the baseline. Other samples need float64.
//
// Macros: SAMPLE is the samples' type.

template <bool SMALL_INTEGERS>
struct Arithmetic {
  using Count = double;  // a difference of samples, or the sum of 32 of them
  using Total = double;  // a sum of very many
  using Real = double;
};

template <>
struct Arithmetic<true> {
  using Count = int;
  using Total = long long;
  using Real = float;
};

using SampleTypes = Arithmetic<(SAMPLE)0.5 == 0 && sizeof(SAMPLE) <= 2>;
using Count = SampleTypes::Count;
using Total = SampleTypes::Total;
using Real = SampleTypes::Real;

// The level b = pivot + rest, where the pivot can be subtracted from a sample with no rounding.
struct Zero {
  Count pivot;
  double rest;

  __device__ explicit Zero(double b)
      : pivot(Count(0.5) == 0 ? rint(fmin(fmax(b, -32768.0), 65535.0)) : b), rest(b - pivot) {}

  __device__ Real from(SAMPLE w) const { return Real(w - pivot) - Real(rest); }
};
