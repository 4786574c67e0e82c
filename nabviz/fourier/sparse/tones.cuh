// Complex numbers and tones. The samples are few, so all the arithmetic on them is in double.

using Long = long long;

struct Complex {
  double re, im;

  __device__ Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  __device__ Complex operator*(double s) const { return {re * s, im * s}; }
  __device__ Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  __device__ Complex operator/(Complex z) const { return *this * z.conj() * (1 / z.power()); }
  __device__ Complex conj() const { return {re, -im}; }
  __device__ double power() const { return re * re + im * im; }
  __device__ void add_atomically(Complex z) { atomicAdd(&re, z.re), atomicAdd(&im, z.im); }
};

struct Tone {
  Complex amplitude;
  Long bin;
};

__device__ inline Long modulo(Long t, int n) { return n & (n - 1) ? t % n : t & (n - 1); }

// exp(2 pi i turns)
__device__ inline Complex turn(double turns) {
  Complex z;
  sincospi(2 * turns, &z.im, &z.re);
  return z;
}

// An atomic maximum. Non-negative doubles sort in the order of their bits, with NaN above them all.
__device__ inline void raise_to(double* greatest, double value) {
  if (!(value <= *greatest))
    atomicMax((unsigned long long*)greatest, (unsigned long long)__double_as_longlong(value));
}

__device__ inline Long own_item() { return (Long)blockIdx.x * blockDim.x + threadIdx.x; }
