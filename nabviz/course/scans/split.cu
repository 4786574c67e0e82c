// One pass of a radix sort: keys with a 0 in one bit go before those
// with a 1, and otherwise keep their order.
//
// Macros: KEY and VALUE are unsigned types of their sizes, and KIND
// is the keys' NumPy kind.

using Key = KEY;
using Value = VALUE;
constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
constexpr Key INFINITE =
    sizeof(Key) == 4 ? 0x7f800000 : Key(0x7ff0000000000000);

// region in_order
// An unsigned number that is in the same order as the key.
__device__ Key in_order(Key key) {
  if (KIND == 'u') return key;
  if (KIND == 'i') return key ^ SIGN;
  Key size = key & ~SIGN;  // A float is a sign and a size.
  if (size > INFINITE) return ~Key(0);  // NaN comes last.
  return key & SIGN ? SIGN - size : SIGN + size;
}
// endregion

// region mark_zeros
// A block owns a section of the keys, and a thread one key.
extern "C" __global__ void mark_zeros(
    const Key* keys, int* marks, int n, int bit) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) marks[i] = (in_order(keys[i]) >> bit & 1) == 0;
}
// endregion

// region split
// A thread owns one key again. `before` is the exclusive scan of the
// marks, so before[i] zeros and i - before[i] ones precede key i.
extern "C" __global__ void split(
    const Key* keys, const Value* values, const int* marks,
    const int* before, Key* keys_out, Value* values_out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int zeros = before[n - 1] + marks[n - 1];
  int to = marks[i] ? before[i] : zeros + (i - before[i]);
  keys_out[to] = keys[i];
  if (values) values_out[to] = values[i];
}
// endregion
