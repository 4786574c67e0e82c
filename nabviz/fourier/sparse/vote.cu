// The last steps of method="sfft", on transformed buckets with the dimensions (loop, bucket).
//
// A row of blocks owns one loop, except in `estimate`. A thread owns one bin: one that a strong
// bucket covers in `vote`, and a candidate in the others.
//
// The one macro is MOST_LOOPS. Every kernel takes log₂ of n and log₂ of the number of buckets.

#include "tones.cuh"

// Where a loop's permutation puts a bin: the nearest bucket, and how many bins above its centre.
struct Landing {
  int bucket, above;

  __device__ Landing(Long bin, Long stride, int n_bits, int bucket_bits) {
    const int width = 1 << (n_bits - bucket_bits);
    const Long moved = bin * stride + width / 2;
    bucket = moved >> (n_bits - bucket_bits) & ((1 << bucket_bits) - 1);
    above = (moved & (width - 1)) - width / 2;
  }
};

// A thread counts its bin's votes by looking at the bin's bucket in each loop, so no table of size
// n is needed. The first loop that votes for a bin lists it. `count` keeps counting past `room`, so
// that the host can try again with more room.
extern "C" __global__ void vote(int n_bits, int bucket_bits, const Long* strides, const Long* inverses,
                                const Long* voters, int voters_a_loop, const unsigned char* marks,
                                int loops, int needed, const unsigned char* allowed, int comb,
                                Long* bins, int room, unsigned* count) {
  const int loop = blockIdx.y, width = 1 << (n_bits - bucket_bits);
  const Long item = own_item(), voter = item >> (n_bits - bucket_bits);
  if (voter >= voters_a_loop) return;
  const Long centre = voters[Long(loop) * voters_a_loop + voter] * width;
  const Long bin = (centre + (item & (width - 1)) - width / 2) * inverses[loop] & ((1 << n_bits) - 1);
  if (!allowed[bin & (comb - 1)]) return;
  int votes = 0;
  for (Long other = 0; other < loops; ++other) {
    votes += marks[(other << bucket_bits) + Landing(bin, strides[other], n_bits, bucket_bits).bucket];
    if (votes && other < loop) return;
  }
  if (votes < needed) return;
  const unsigned slot = atomicAdd(count, 1u);
  if (slot < room) bins[slot] = bin;
}

__device__ void insert(double* sorted, int count, double value) {
  for (; count && sorted[count - 1] > value; --count) sorted[count] = sorted[count - 1];
  sorted[count] = value;
}

// Adds to each amplitude the median over the loops of bucket / response. The real and imaginary
// parts have separate medians.
extern "C" __global__ void estimate(int n_bits, int bucket_bits, const Long* strides,
                                    const Complex* response, const Complex* buckets, int loops,
                                    const Long* bins, int count, Complex* amplitudes,
                                    double* largest_step) {
  const Long k = own_item();
  if (k >= count) return;
  response += (3 << (n_bits - bucket_bits)) / 2;
  double re[MOST_LOOPS], im[MOST_LOOPS];
  for (Long loop = 0; loop < loops; ++loop) {
    const Landing at(bins[k], strides[loop], n_bits, bucket_bits);
    const Complex value = buckets[(loop << bucket_bits) + at.bucket] / response[at.above];
    insert(re, loop, value.re), insert(im, loop, value.im);
  }
  const int low = (loops - 1) / 2, high = loops / 2;
  const Complex step = {(re[low] + re[high]) / 2, (im[low] + im[high]) / 2};
  amplitudes[k] = amplitudes[k] + step;
  raise_to(largest_step, sqrt(step.power()));
}

// The window lets a tone into its own bucket and the one on either side.
extern "C" __global__ void subtract(int n_bits, int bucket_bits, const Long* strides,
                                    const Complex* response, Complex* buckets, const Long* bins,
                                    int count, const Complex* amplitudes) {
  const Long k = own_item(), loop = blockIdx.y;
  if (k >= count) return;
  const int width = 1 << (n_bits - bucket_bits);
  const Landing at(bins[k], strides[loop], n_bits, bucket_bits);
  for (int side = -1; side <= 1; ++side) {
    const Complex share = amplitudes[k] * response[3 * width / 2 + at.above - side * width];
    const int bucket = (at.bucket + side) & ((1 << bucket_bits) - 1);
    buckets[(loop << bucket_bits) + bucket].add_atomically(share * -1.);
  }
}
