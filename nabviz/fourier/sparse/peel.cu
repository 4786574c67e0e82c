// One pass of method="sparse", on transformed buckets with the dimensions (row, bucket).
//
// The threads of a block share no work, except in `find_noise`. A thread owns one known tone's
// contribution to one bucket in `take_away`, one probe in `find_noise`, and one bucket in the other
// kernels. The count of tones stays on the device, so passes follow each other without the host.
//
// The macros come from peeling.py, which also explains `Pass` and `State`.

#include "../../gpu/warp.cuh"
#include "tones.cuh"

struct Pass {
  Long n, size, rows, rungs, stride, inverse;
  Long shifts[32], offsets[32];

  __device__ Complex turn_at(int row, Long bin) const {
    return turn(double(bin * offsets[row] & (n - 1)) / n);
  }
};

struct State {
  unsigned long long count;
  double top, noise;
  unsigned long long loud, unnamed;
  double loudest;
};

constexpr double PI = 3.14159265358979323846;

// The value of a bucket for a unit tone `distance` buckets above it, through the Kaiser window.
__device__ Complex response(double distance) {
  const double root = sqrt(fmax(BETA * BETA - PI * PI * distance * distance, 1e-12));
  return turn(distance / 2) * (sinh(root) / root * (BETA / sinh(BETA)));
}

// Subtracts the known tones from the buckets. That is far cheaper than from every sample.
extern "C" __global__ void take_away(const Pass* given, const State* state, const Tone* tones,
                                     Complex* buckets) {
  const Pass& pass = *given;
  const int spread = pass.inverse ? 2 * REACH : 1, row = blockIdx.y;
  const Long shares = state->count * spread;
  for (Long share = own_item(); share < shares; share += gridDim.x * blockDim.x) {
    const Tone tone = tones[share / spread];
    const double place = double(tone.bin * pass.stride & (pass.n - 1)) * pass.size / pass.n;
    const Long near = Long(place) + share % spread - (spread - 1) / 2;
    Complex value = tone.amplitude * pass.turn_at(row, tone.bin);
    if (pass.inverse) value = value * response(place - near);
    buckets[row * pass.size + (near & (pass.size - 1))].add_atomically(value * -1.);
  }
}

// Finds each bucket's mean power. The blocks divide the buckets evenly, so every warp is full.
extern "C" __global__ void measure(const Pass* given, State* state,
                                   const Complex* __restrict__ buckets, double* __restrict__ power) {
  const Long bucket = own_item(), size = given->size, rows = given->rows;
  double sum = 0;
  for (int row = 0; row < rows; ++row) sum += buckets[row * size + bucket].power();
  power[bucket] = sum / rows;
  const Long top = warp_max(__double_as_longlong(sum / rows) & 0x7fffffffffffffff);  // Keeps NaN.
  if (lane() == 0) raise_to(&state->top, __longlong_as_double(top));
}

// Runs as one block. Most buckets hold no tone, so the median of the probes measures the noise.
extern "C" __global__ void find_noise(const Pass* given, State* state, const double* power) {
  __shared__ double probes[PROBES + 1];  // The compiler reads them in pairs.
  const int own = threadIdx.x;
  const double mine = probes[own] = power[Long(own) * PROBE_STEP & (given->size - 1)];
  __syncthreads();
  int rank = 0;
  for (int k = 0; k < PROBES; ++k) rank += probes[k] < mine || (probes[k] == mine && k < own);
  if (rank != PROBES / 2) return;
  state->noise = fmax(mine, ROUNDING * state->top);
  state->loud = state->unnamed = 0, state->loudest = 0;
}

// Assumes that a loud bucket holds one tone, finds its bin, and lists it if all the rows agree.
extern "C" __global__ void name_tones(const Pass* given, State* state,
                                      const Complex* __restrict__ buckets,
                                      const double* __restrict__ power, Tone* tones) {
  const Pass& pass = *given;
  const Long bucket = own_item(), size = pass.size, n = pass.n;
  if (bucket >= size) return;
  const double own = power[bucket], noise = state->noise;
  if (!(own > LOUD * noise)) return;
  const Long below = (bucket - 1) & (size - 1), above = (bucket + 1) & (size - 1);
  if (pass.inverse && (own <= power[below] || own < power[above])) return;
  atomicAdd(&state->loud, 1ull);
  const auto value = [&](int row) { return buckets[row * size + bucket]; };

  // `place` is in turns per unit of shift. Each rung corrects the error left by the earlier rungs.
  double place = pass.inverse ? double(bucket) / size : 0;
  for (int rung = 1; rung <= pass.rungs; ++rung) {
    Complex before = value(0);
    for (int row = 1; row < rung; ++row) before = before + value(row) * turn(-place * pass.shifts[row]);
    const Complex error = value(rung) * turn(-place * pass.shifts[rung]) * before.conj();
    place += atan2(error.im, error.re) / (2 * PI * pass.shifts[rung]);
  }
  const Long moved = llrint(place * n), laps = llrint((place * n - bucket) / size);
  const Long bin = (pass.inverse ? moved * pass.inverse : bucket + laps * size) & (n - 1);
  const double distance = pass.inverse ? double(moved) * size / n - bucket : 0;

  Complex mean = {0, 0};
  for (int row = 0; row < pass.rows; ++row) mean = mean + value(row) * pass.turn_at(row, bin).conj();
  mean = mean * (1. / pass.rows);
  const double misfit = (own - mean.power()) * pass.rows / (pass.rows - 1);
  if (fabs(distance) < 1 && misfit <= MISFIT * noise) {
    tones[atomicAdd(&state->count, 1ull)] = {pass.inverse ? mean / response(distance) : mean, bin};
  } else {
    atomicAdd(&state->unnamed, 1ull);
    raise_to(&state->loudest, own);
  }
}
