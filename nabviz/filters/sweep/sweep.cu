// One pulse's energy at every cell of a grid of rises and flat tops.
//
// A warp owns one event at a time. It turns the record into the running sum Y, 32 samples a step,
// in its own part of `scratch`. Then a thread owns every 32nd cell, and reads each from Y.
//
// Macros: SAMPLE is the samples' type. CUSP is 1 for the cusp, which also needs W, the integral of Y.

#include "../../gpu/warp.cuh"
#include "../plan.cuh"

// Adds this step's 32 values to `total`, and gives each lane the sum up to and including its own.
__device__ double carry_on(double value, double& total) {
  const double through = total + warp_scan(value);
  total = __shfl_sync(ALL_LANES, through, 31);
  return through;
}

extern "C" __global__ void
sweep(const SAMPLE* __restrict__ samples, int length, const Filter* __restrict__ filters,
      const int* __restrict__ settings_index, const int* __restrict__ rows,
      const double* __restrict__ times, int count, const int* __restrict__ cells, int cell_count,
      double* scratch, float* energies) {
  const int warps = gridDim.x * (blockDim.x / 32), own = blockIdx.x * (blockDim.x / 32) + warp();
  double* y = scratch + (long long)own * (1 + CUSP) * (length + 1);
  double* w = y + CUSP * (length + 1);

  for (int event = own; event < count; event += warps) {
    const SAMPLE* raw = samples + (long long)rows[event] * length;
    const Filter f = filters[settings_index[rows[event]]];

    // The level b, and the mean of y that a pedestal leaves in the baseline window.
    const int window = f.baseline_length;
    const bool has_pedestal = !isnan(f.pedestal);
    double mean = 0, area = 0;
    for (int n = lane(); n < window; n += 32) {
      mean += raw[n];
      if (has_pedestal) area += (raw[n] - f.pedestal) * (window - 1 - n);
    }
    mean = warp_sum(mean) / window, area = warp_sum(area) / window;
    const double zero = has_pedestal ? f.pedestal : mean;
    const double offset = f.sign * (mean - zero + f.pole_zero * area);

    double x_total = 0, y_total = 0, w_total = 0;
    if (lane() == 0) y[0] = w[0] = 0;
    for (int n = lane(); n - lane() < length; n += 32) {
      const double x = n < length ? f.sign * (raw[n] - zero) : 0;
      const double corrected = x + f.pole_zero * (carry_on(x, x_total) - x) - offset;
      const double sum = carry_on(corrected, y_total);
      const double integral = CUSP ? carry_on(sum - corrected / 2, w_total) : sum;
      if (n < length) y[n + 1] = sum, w[n + 1] = integral;
    }
    __syncwarp();

    for (int k = lane(); k < cell_count; k += 32) {
      const int rise = cells[2 * k], gap = rise + cells[2 * k + 1];
      const double at = times[event] + (rise + gap) / 2.0 + TIME_TIE;
      double energy = NOT_A_NUMBER;
      if (rise + gap <= length && at >= 0 && at < length) {
        // The late flank is [c, d) and the early one [a, b). Before the record all is zero.
        const int d = int(at) + 1;
        const int a = max(d - gap - rise, 0), b = max(d - gap, 0), c = max(d - rise, 0);
        if (CUSP) energy = 2 * ((w[d] - w[c] + w[b] - w[a]) / rise - y[c] - y[b]);
        else energy = y[d] - y[c] - (1 + f.doubled) * (y[b] - y[a]);
        if (f.doubled) energy += y[max(b - gap, 0)] - y[max(a - gap, 0)];
      }
      energies[(long long)event * cell_count + k] = energy / rise;
    }
    __syncwarp();  // Y is about to be overwritten.
  }
}
