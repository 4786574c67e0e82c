// CUB's scan behind a C name, as the baseline of primitives.py.

#include <cub/device/device_scan.cuh>

extern "C" int inclusive_sum(void* scratch, const int* in, int* out, size_t bytes, int count) {
  return cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, count);
}
