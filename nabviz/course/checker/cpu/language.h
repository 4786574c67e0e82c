// What CUDA adds to C++. A student's kernel is compiled under this header, which includes no other
// header, so that compiling is quick. The functions without a body are in runtime.cpp or in libm.
#pragma GCC system_header

#define __CUDA_ARCH__ 750
#define __global__
#define __device__
#define __host__
#define __constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// building.py rewrites each declaration of shared memory. This serves those inside a macro.
#define __shared__ static
#define NULL nullptr
// Inlined code counts as part of the student's line that calls it.
#define NABVIZ_INLINE __attribute__((always_inline)) inline

typedef decltype(sizeof 0) size_t;
typedef decltype((char*)0 - (char*)0) ptrdiff_t;

// Vector types.

#define NABVIZ_VECTORS(T, N) \
  struct N##1 { T x; }; \
  struct alignas(2 * sizeof(T)) N##2 { T x, y; }; \
  struct N##3 { T x, y, z; }; \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) N##4 { T x, y, z, w; }; \
  NABVIZ_INLINE N##1 make_##N##1(T x) { return {x}; } \
  NABVIZ_INLINE N##2 make_##N##2(T x, T y) { return {x, y}; } \
  NABVIZ_INLINE N##3 make_##N##3(T x, T y, T z) { return {x, y, z}; } \
  NABVIZ_INLINE N##4 make_##N##4(T x, T y, T z, T w) { return {x, y, z, w}; }
NABVIZ_VECTORS(signed char, char) NABVIZ_VECTORS(unsigned char, uchar)
NABVIZ_VECTORS(short, short) NABVIZ_VECTORS(unsigned short, ushort)
NABVIZ_VECTORS(int, int) NABVIZ_VECTORS(unsigned, uint)
NABVIZ_VECTORS(long, long) NABVIZ_VECTORS(unsigned long, ulong)
NABVIZ_VECTORS(long long, longlong) NABVIZ_VECTORS(unsigned long long, ulonglong)
NABVIZ_VECTORS(float, float) NABVIZ_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// The runtime.

extern "C" {
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
void* nabviz_shared(const char* name, size_t bytes, size_t element, size_t row, size_t alignment);
void* nabviz_dynamic_shared(const char* name, size_t bytes, size_t element);
void nabviz_return();
int nabviz_barrier(int vote);
unsigned nabviz_warp(unsigned mask, void* value, size_t bytes, int source);
unsigned nabviz_match(unsigned mask, const void* value, size_t bytes);
long long nabviz_reduce(unsigned mask, long long value, char operation);
int nabviz_lane();
void nabviz_atomic_load(const void* address, void* value, size_t bytes);
void nabviz_atomic_store(void* address, const void* value, size_t bytes);
void nabviz_fence();
void nabviz_assert(bool holds);
int nabviz_printf(const char* format, ...) __attribute__((format(printf, 1, 2)));
void* nabviz_memcpy(void* to, const void* from, size_t bytes);
void* nabviz_memset(void* to, int value, size_t bytes);
void __syncthreads();
void __syncwarp(unsigned mask = 0xffffffff);
unsigned __activemask();
long long clock64();
void* malloc(size_t);
void free(void*);
}
constexpr int warpSize = 32;
#define printf nabviz_printf
#define memcpy nabviz_memcpy
#define memset nabviz_memset
#define assert(condition) nabviz_assert(bool(condition))
#define __trap() nabviz_assert(false)
#define __threadfence nabviz_fence
#define __threadfence_block nabviz_fence
#define __threadfence_system nabviz_fence
#define clock() long(clock64())
NABVIZ_INLINE void __nanosleep(unsigned) {}

// The sizes in bytes of an array's elements, and of its rows if it has two dimensions.
template <class T> struct nabviz_shape { enum : size_t { element = sizeof(T), row = 0, rank = 0 }; };
template <class T, size_t n> struct nabviz_shape<T[n]> {
  enum : size_t { element = nabviz_shape<T>::element, rank = nabviz_shape<T>::rank + 1 };
  enum : size_t { row = rank == 2 ? sizeof(T) : 0 };
};
template <class T> struct nabviz_declare {
  static T& shared(const char* name) {
    using shape = nabviz_shape<T>;
    return *(T*)nabviz_shared(name, sizeof(T), shape::element, shape::row, alignof(T));
  }
};
template <class T> struct nabviz_declare<T[]> {
  static T (&shared(const char* name))[] {
    return *(T(*)[])nabviz_dynamic_shared(name, NABVIZ_DYNAMIC_BYTES, nabviz_shape<T>::element);
  }
};

// One of the kernel's arguments, which takes the type of its parameter.
struct nabviz_argument {
  void* value;
  template <class T> operator T() const { return *(T*)value; }
};

// Maths.

#define NABVIZ_MATHS_1(F) \
  extern "C" double F(double) noexcept; extern "C" float F##f(float) noexcept; \
  NABVIZ_INLINE float F(float x) { return F##f(x); } \
  template <class T> NABVIZ_INLINE double F(T x) { return F(double(x)); }
#define NABVIZ_MATHS_2(F) \
  extern "C" double F(double, double) noexcept; extern "C" float F##f(float, float) noexcept; \
  NABVIZ_INLINE float F(float x, float y) { return F##f(x, y); } \
  template <class T, class U> NABVIZ_INLINE double F(T x, U y) { return F(double(x), double(y)); }
NABVIZ_MATHS_1(sqrt) NABVIZ_MATHS_1(cbrt) NABVIZ_MATHS_1(fabs) NABVIZ_MATHS_1(floor)
NABVIZ_MATHS_1(ceil) NABVIZ_MATHS_1(trunc) NABVIZ_MATHS_1(round) NABVIZ_MATHS_1(rint)
NABVIZ_MATHS_1(nearbyint) NABVIZ_MATHS_1(exp) NABVIZ_MATHS_1(exp2) NABVIZ_MATHS_1(expm1)
NABVIZ_MATHS_1(log) NABVIZ_MATHS_1(log2) NABVIZ_MATHS_1(log10) NABVIZ_MATHS_1(log1p)
NABVIZ_MATHS_1(sin) NABVIZ_MATHS_1(cos) NABVIZ_MATHS_1(tan) NABVIZ_MATHS_1(asin)
NABVIZ_MATHS_1(acos) NABVIZ_MATHS_1(atan) NABVIZ_MATHS_1(sinh) NABVIZ_MATHS_1(cosh)
NABVIZ_MATHS_1(tanh) NABVIZ_MATHS_1(asinh) NABVIZ_MATHS_1(acosh) NABVIZ_MATHS_1(atanh)
NABVIZ_MATHS_1(erf) NABVIZ_MATHS_1(erfc) NABVIZ_MATHS_1(lgamma) NABVIZ_MATHS_1(tgamma)
NABVIZ_MATHS_2(pow) NABVIZ_MATHS_2(fmin) NABVIZ_MATHS_2(fmax) NABVIZ_MATHS_2(fmod)
NABVIZ_MATHS_2(atan2) NABVIZ_MATHS_2(hypot) NABVIZ_MATHS_2(copysign) NABVIZ_MATHS_2(fdim)
NABVIZ_MATHS_2(remainder) NABVIZ_MATHS_2(nextafter)

#define NABVIZ_MATHS(T, f) \
  extern "C" { \
  T fma##f(T, T, T) noexcept; T ldexp##f(T, int) noexcept; T frexp##f(T, int*) noexcept; \
  T modf##f(T, T*) noexcept; T nan##f(const char*) noexcept; \
  long lround##f(T) noexcept; long lrint##f(T) noexcept; \
  long long llround##f(T) noexcept; long long llrint##f(T) noexcept; \
  } \
  NABVIZ_INLINE T rsqrt##f(T x) { return 1 / sqrt(x); } \
  NABVIZ_INLINE T rcbrt##f(T x) { return 1 / cbrt(x); } \
  NABVIZ_INLINE T rhypot##f(T x, T y) { return 1 / hypot(x, y); } \
  NABVIZ_INLINE T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); } \
  NABVIZ_INLINE T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(x, y), hypot(z, w)); } \
  NABVIZ_INLINE T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); } \
  NABVIZ_INLINE T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); } \
  NABVIZ_INLINE T exp10##f(T x) { return pow(10.0, double(x)); } \
  NABVIZ_INLINE T sinpi##f(T x) { return sin(3.141592653589793 * x); } \
  NABVIZ_INLINE T cospi##f(T x) { return cos(3.141592653589793 * x); } \
  NABVIZ_INLINE void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); } \
  NABVIZ_INLINE bool isnan(T x) { return __builtin_isnan(x); } \
  NABVIZ_INLINE bool isinf(T x) { return __builtin_isinf(x); } \
  NABVIZ_INLINE bool isfinite(T x) { return __builtin_isfinite(x); } \
  NABVIZ_INLINE bool signbit(T x) { return __builtin_signbit(x); } \
  NABVIZ_INLINE T abs(T x) { return fabs(x); }
NABVIZ_MATHS(float, f) NABVIZ_MATHS(double, )
NABVIZ_INLINE float rsqrt(float x) { return rsqrtf(x); }
NABVIZ_INLINE int abs(int x) { return x < 0 ? -x : x; }
NABVIZ_INLINE long abs(long x) { return x < 0 ? -x : x; }
NABVIZ_INLINE long long abs(long long x) { return x < 0 ? -x : x; }
NABVIZ_INLINE long labs(long x) { return abs(x); }
NABVIZ_INLINE long long llabs(long long x) { return abs(x); }

// As in CUDA, an int that is compared with an unsigned int becomes unsigned.
#define NABVIZ_MIN_MAX(R, T, U) \
  NABVIZ_INLINE R min(T a, U b) { return (R)a < (R)b || b != b ? (R)a : (R)b; } \
  NABVIZ_INLINE R max(T a, U b) { return (R)a > (R)b || b != b ? (R)a : (R)b; }
#define NABVIZ_MIXED(T, U) \
  NABVIZ_MIN_MAX(T, T, T) NABVIZ_MIN_MAX(U, U, U) NABVIZ_MIN_MAX(U, T, U) NABVIZ_MIN_MAX(U, U, T)
NABVIZ_MIXED(int, unsigned) NABVIZ_MIXED(long, unsigned long)
NABVIZ_MIXED(long long, unsigned long long) NABVIZ_MIXED(float, double)

// Intrinsics.

#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __fdividef __fdiv_rn
#define fdividef __fdiv_rn
#define NABVIZ_ARITHMETIC(T, f) \
  NABVIZ_INLINE T __##f##add_rn(T a, T b) { return a + b; } \
  NABVIZ_INLINE T __##f##sub_rn(T a, T b) { return a - b; } \
  NABVIZ_INLINE T __##f##mul_rn(T a, T b) { return a * b; } \
  NABVIZ_INLINE T __##f##div_rn(T a, T b) { return a / b; } \
  NABVIZ_INLINE T __##f##rcp_rn(T a) { return 1 / a; }
NABVIZ_ARITHMETIC(float, f) NABVIZ_ARITHMETIC(double, d)
#define NABVIZ_ROUNDED(name, T, R, low, high, rounded) \
  NABVIZ_INLINE R name(T x) { return x != x ? 0 : R(fmin(fmax(double(rounded(x)), low), high)); }
#define NABVIZ_ROUNDINGS(name, ...) \
  NABVIZ_ROUNDED(name##_rn, __VA_ARGS__, rint) NABVIZ_ROUNDED(name##_rz, __VA_ARGS__, trunc) \
  NABVIZ_ROUNDED(name##_rd, __VA_ARGS__, floor) NABVIZ_ROUNDED(name##_ru, __VA_ARGS__, ceil)
NABVIZ_ROUNDINGS(__float2int, float, int, -2147483648.0, 2147483647.0)
NABVIZ_ROUNDINGS(__double2int, double, int, -2147483648.0, 2147483647.0)
NABVIZ_ROUNDINGS(__float2uint, float, unsigned, 0.0, 4294967295.0)
#define NABVIZ_BITS(name, T, R) \
  NABVIZ_INLINE R name(T x) { union { T from; R to; } both = {x}; return both.to; }
NABVIZ_BITS(__float_as_int, float, int) NABVIZ_BITS(__int_as_float, int, float)
NABVIZ_BITS(__float_as_uint, float, unsigned) NABVIZ_BITS(__uint_as_float, unsigned, float)
NABVIZ_BITS(__double_as_longlong, double, long long)
NABVIZ_BITS(__longlong_as_double, long long, double)
NABVIZ_INLINE float __int2float_rn(int x) { return x; }
NABVIZ_INLINE float __uint2float_rn(unsigned x) { return x; }
NABVIZ_INLINE float __double2float_rn(double x) { return x; }
NABVIZ_INLINE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
NABVIZ_INLINE int __popc(unsigned x) { int n = 0; for (; x; x &= x - 1) n++; return n; }
NABVIZ_INLINE int __popcll(unsigned long long x) { return __popc(x) + __popc(x >> 32); }
NABVIZ_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
NABVIZ_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
NABVIZ_INLINE int __ffs(int x) { return __builtin_ffs(x); }
NABVIZ_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
NABVIZ_INLINE int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
NABVIZ_INLINE unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
NABVIZ_INLINE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
NABVIZ_INLINE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
NABVIZ_INLINE unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
template <class T> NABVIZ_INLINE T __ldg(const T* address) { return *address; }

// Atomics, for the types that CUDA has them for.

#define NABVIZ_ATOMIC(name, T, result, ...) \
  NABVIZ_INLINE T name(T* address, ##__VA_ARGS__, T value) { \
    T old; \
    nabviz_atomic_load(address, &old, sizeof old); \
    T updated = result; \
    nabviz_atomic_store(address, &updated, sizeof old); \
    return old; \
  }
#define NABVIZ_INTEGER_ATOMICS(T) \
  NABVIZ_ATOMIC(atomicAdd, T, old + value) NABVIZ_ATOMIC(atomicExch, T, value) \
  NABVIZ_ATOMIC(atomicMin, T, min(old, value)) NABVIZ_ATOMIC(atomicMax, T, max(old, value)) \
  NABVIZ_ATOMIC(atomicAnd, T, old & value) NABVIZ_ATOMIC(atomicOr, T, old | value) \
  NABVIZ_ATOMIC(atomicXor, T, old ^ value) \
  NABVIZ_ATOMIC(atomicCAS, T, old == compare ? value : old, T compare)
NABVIZ_INTEGER_ATOMICS(int) NABVIZ_INTEGER_ATOMICS(unsigned)
NABVIZ_INTEGER_ATOMICS(unsigned long long)
NABVIZ_ATOMIC(atomicAdd, float, old + value) NABVIZ_ATOMIC(atomicAdd, double, old + value)
NABVIZ_ATOMIC(atomicSub, int, old - value) NABVIZ_ATOMIC(atomicSub, unsigned, old - value)
NABVIZ_ATOMIC(atomicMin, long long, min(old, value))
NABVIZ_ATOMIC(atomicMax, long long, max(old, value))
NABVIZ_ATOMIC(atomicExch, float, value)
NABVIZ_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
NABVIZ_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
#define atomicAdd_block atomicAdd
#define atomicAdd_system atomicAdd

// Votes and shuffles.

NABVIZ_INLINE int __syncthreads_count(int vote) { return nabviz_barrier(vote); }
NABVIZ_INLINE int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
NABVIZ_INLINE int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
NABVIZ_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
  return nabviz_warp(mask, &vote, sizeof vote, nabviz_lane());
}
NABVIZ_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
NABVIZ_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <class T> NABVIZ_INLINE unsigned __match_any_sync(unsigned mask, T value) {
  return nabviz_match(mask, &value, sizeof value);
}
// The unary plus turns a short or a bool into an int, as CUDA's overloads do.
#define NABVIZ_SHUFFLE(name, source) \
  template <class T> \
  NABVIZ_INLINE auto name(unsigned mask, T given, int n, int width = 32) -> decltype(+given) { \
    auto value = +given; \
    int lane = nabviz_lane(), first = lane & -width; \
    nabviz_warp(mask, &value, sizeof value, source); \
    return value; \
  }
NABVIZ_SHUFFLE(__shfl_sync, first + (n & (width - 1)))
NABVIZ_SHUFFLE(__shfl_up_sync, lane - (n & 31) >= first ? lane - (n & 31) : lane)
NABVIZ_SHUFFLE(__shfl_down_sync, lane + (n & 31) < first + width ? lane + (n & 31) : lane)
NABVIZ_SHUFFLE(__shfl_xor_sync, (lane ^ (n & 31)) < first + width ? lane ^ (n & 31) : lane)
#define NABVIZ_REDUCE(name, T, operation) \
  NABVIZ_INLINE T name(unsigned mask, T value) { return nabviz_reduce(mask, value, operation); }
NABVIZ_REDUCE(__reduce_add_sync, int, '+') NABVIZ_REDUCE(__reduce_add_sync, unsigned, '+')
NABVIZ_REDUCE(__reduce_min_sync, int, '<') NABVIZ_REDUCE(__reduce_min_sync, unsigned, '<')
NABVIZ_REDUCE(__reduce_max_sync, int, '>') NABVIZ_REDUCE(__reduce_max_sync, unsigned, '>')
