// The kernels of sweeps.cu, unchanged, on numbers that remember where
// they came from and which thread stored them.

struct Traced {
  // Before a launch, `first` is 1 + the element's own index, and
  // `second` and `writer` are 0, for none.
  int value, first, second, writer;

  __device__ Traced operator+(const Traced& other) const {
    return {value + other.value, first, other.first, 0};
  }

  __device__ void operator=(const Traced& other) {
    value = other.value, first = other.first, second = other.second;
    writer = 1 + blockIdx.x * blockDim.x + threadIdx.x;
  }
};

#define ELEMENT Traced
#include "sweeps.cu"
