// Finds the k largest of many complex values, and reads most of the values only once.
//
// Value i belongs to group i mod `groups`. The k largest values lie in the k groups with the
// highest peaks, so only the peaks, and then the members of those groups, are sorted. The threads
// of a block share no work. A thread owns a group in `find_peaks`, and a member in `list_members`.
//
// Macros: REAL is the type of a value's parts.

#include "tones.cuh"

struct alignas(2 * sizeof(REAL)) Value {
  REAL re, im;
};

// The sort key is the top 32 bits of the power, for speed. Magnitudes within 5e-7 may tie.
__device__ inline unsigned key_of(Value value) {
  return (__double2hiint(Complex{value.re, value.im}.power()) & 0x7fffffff) + 1u;
}

extern "C" __global__ void find_peaks(const Value* __restrict__ values, int size, int groups,
                                      unsigned* peaks) {
  const Long group = own_item();
  if (group >= groups) return;
  unsigned peak = 0;
#pragma unroll 8
  for (unsigned i = group; i < size; i += groups) peak = max(peak, key_of(values[i]));
  peaks[group] = peak;
}

extern "C" __global__ void list_members(const Value* __restrict__ values, int size, int groups,
                                        const Long* chosen, int count, int members, Long* indices,
                                        unsigned* keys) {
  const Long member = own_item();
  if (member >= members) return;
  const Long i = indices[member] = chosen[member % count] + member / count * groups;
  keys[member] = i < size ? key_of(values[i]) : 0;
}
