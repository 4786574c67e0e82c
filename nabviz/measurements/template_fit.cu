// Fitting a template to a pulse. A warp owns one record. It keeps the samples about the pulse, and
// their whitened form, in shared memory. template_fit.py explains the method and the table.

#include "record.cuh"

constexpr int PHASES = 8, LEAST_SIGMAS = 3;
constexpr double STRETCH_STEP = 1.08;

struct Fit {
  double time, time_error, height, height_error, chi2, stretch;
};

// The whitened samples of one pulse, and one template's part of the table.
struct Fitter {
  const float *data, *shapes;
  int size, stretches, start, shape_size;

  // The table's pulse that is `node` phases later than the earliest.
  __device__ const float* shape(int stretch, int node) const {
    return shapes + (stretch * PHASES + node % PHASES) * shape_size + start - node / PHASES;
  }

  // How well a shape fits, as the root of the gain in χ², and its best height. With TOGETHER the
  // warp shares one shape, and otherwise each thread has its own.
  template <bool TOGETHER>
  __device__ float2 score(const float* __restrict__ shape) const {
    float cross = 0, total = 0, squares = 0;
#pragma unroll 4
    for (int n = TOGETHER ? lane() : 0; n < size; n += TOGETHER ? 32 : 1) {
      const float value = shape[n];
      cross += data[n] * value, total += value, squares += value * value;
    }
    if (TOGETHER) cross = warp_sum(cross), total = warp_sum(total), squares = warp_sum(squares);
    const float norm = fmaxf(squares - total * total / size, 1e-30f);
    return {cross * rsqrtf(norm), cross / norm};
  }

  // Tries every whole sample, and then goes uphill in ever smaller steps of time and stretch.
  __device__ void find_best(int last, int& stretch, int& node) const {
    stretch = stretches / 2;
    auto coarse = Peak<float>::none();
    for (int each = lane() * PHASES; each <= last; each += 32 * PHASES)
      coarse.offer(score<false>(shape(stretch, each)).x, each);
    node = min(coarse.of_warp().at, last);
    float best = score<true>(shape(stretch, node)).x;
    for (int step = 4; step;) {
      const int2 here{stretch, node};
      for (int k = 0; k < 4; ++k) {
        const int move = k % 2 ? step : -step;
        const int other = here.x + (k < 2 ? 0 : move), each = here.y + (k < 2 ? move : 0);
        if (other < 0 || other >= stretches || each < 0 || each > last) continue;
        const float value = score<true>(shape(other, each)).x;
        if (value > best) stretch = other, node = each, best = value;
      }
      if (here.x == stretch && here.y == node) step /= 2;
    }
  }

  template <class Columns, class Term>
  __device__ double sum(Columns columns, Term term) const {
    float total = 0;
    for (int n = lane(); n < size; n += 32) total += term(columns(n));
    return warp_sum(total);
  }

  // Fits between the table's entries.
  __device__ Fit refine(int stretch, int node, double half) const {
    const int is_free = 0 < stretch && stretch < stretches - 1;
    const float *own = shape(stretch, node), height = score<true>(own).y;
    const float *later = shape(stretch, node + 1), *earlier = shape(stretch, node - 1);
    const float *longer = shape(stretch + is_free, node), *shorter = shape(stretch - is_free, node);
    // The residual, and the model's derivatives by the height, the node and the stretch.
    float4 mean{0, 0, 0, 0};
    const auto columns = [&](int n) {
      return float4{data[n] - height * own[n] - mean.x, own[n] - mean.y,
                    height * (later[n] - earlier[n]) / 2 - mean.z,
                    height * (longer[n] - shorter[n]) / 2 - mean.w};
    };
#define SUM_OF(term) sum(columns, [&](float4 v) { return term; })
    mean = {float(SUM_OF(v.x) / size), float(SUM_OF(v.y) / size), float(SUM_OF(v.z) / size),
            float(SUM_OF(v.w) / size)};
    const double aa = SUM_OF(v.y * v.y), ab = SUM_OF(v.y * v.z), ac = SUM_OF(v.y * v.w);
    const double bb = SUM_OF(v.z * v.z), bc = SUM_OF(v.z * v.w), cc = SUM_OF(v.w * v.w) + !is_free;
    const double ra = SUM_OF(v.x * v.y), rb = SUM_OF(v.x * v.z), rc = SUM_OF(v.x * v.w);
    // The inverse of that matrix is the covariance of the three.
    const double det =
        aa * (bb * cc - bc * bc) - ab * (ab * cc - bc * ac) + ac * (ab * bc - bb * ac);
    const double iaa = (bb * cc - bc * bc) / det, iab = (ac * bc - ab * cc) / det;
    const double ibb = (aa * cc - ac * ac) / det, iac = (ab * bc - ac * bb) / det;
    const double icc = (aa * bb - ab * ab) / det, ibc = (ab * ac - aa * bc) / det;
    const float da = iaa * ra + iab * rb + iac * rc;
    const float db = fmin(fmax(iab * ra + ibb * rb + ibc * rc, -1.0), 1.0);
    const float dc = fmin(fmax(iac * ra + ibc * rb + icc * rc, -1.0), 1.0);
    const auto left = [&](float4 v) { return v.x - da * v.y - db * v.z - dc * v.w; };
    // The errors follow this record's own noise. The mean size ignores a misfit of a few samples.
    const double sigma = 1.2533141373155 * SUM_OF(fabsf(left(v))) / size;  // √(π/2)
    const double factor = pow(STRETCH_STEP, stretch + double(dc) - stretches / 2);
    const double lever = half * factor * log(STRETCH_STEP) * is_free;
    const double variance = (ibb / PHASES - 2 * lever * ibc) / PHASES + lever * lever * icc;
    return {(node + double(db)) / PHASES - factor * half, sigma * sqrt(variance), height + da,
            sigma * sqrt(iaa), SUM_OF(left(v) * left(v)) / (size - 3 - is_free), factor};
  }
};

// Fills `data` with `size` whitened samples about their mean.
__device__ void whiten(const float* window, const float* __restrict__ taps, int tap_count, int size,
                       float* data) {
  constexpr int EACH = 4;  // A thread makes several samples, so that it loads each tap once.
  float total = 0;
  for (int first = lane(); first < size; first += 32 * EACH) {
    float sums[EACH] = {};
    int at[EACH];
#pragma unroll
    for (int j = 0; j < EACH; ++j) at[j] = min(first + 32 * j, size - 1);
#pragma unroll 4
    for (int k = 0; k < tap_count; ++k) {
      const float tap = taps[k];
#pragma unroll
      for (int j = 0; j < EACH; ++j) sums[j] += tap * window[at[j] + k];
    }
#pragma unroll
    for (int j = 0; j < EACH; ++j)
      if (first + 32 * j < size) data[at[j]] = sums[j], total += sums[j];
  }
  const float mean = warp_sum(total) / size;
  for (int n = lane(); n < size; n += 32) data[n] -= mean;
}

// `channel_rows` gives each waveform's index among the table's channels. It is null if there is one.
extern "C" __global__ void
measure(Rows rows, const int* channel_rows, const float* taps, const float* shapes,
        const double* halves, int tap_count, int names, int stretches, int search, int before,
        int after) {
  extern __shared__ float block_memory[];
  if (!rows.has_work()) return;
  const Record record(rows);
  float* window = block_memory + warp() * (2 * (before + after) + tap_count);
  float* data = window + before + after + tap_count;
  const int row = channel_rows ? channel_rows[rows.own()] : 0;
  const bool has_pulse = row >= 0 && !isnan(record.levels.pulse_energy);  // and is not clipped
  const int anchor = has_pulse ? int(record.levels.tallest + TIME_TIE) : 0, history = tap_count - 1;
  const int begin = max(anchor - before, history), end = min(anchor + after, rows.length);

  const double none = NOT_A_NUMBER;
  Fit best{none, none, none, none, none, none};
  double best_name = none;
  if (has_pulse && begin <= anchor - 2 && end >= anchor + 6) {
    const SAMPLE* raw = record.raw + begin - history;
    for (int n = lane(); n < end - begin + history; n += 32)
      window[n] = Real(record.sign) * (raw[n] - Count(raw[0]));
    __syncwarp();
    whiten(window, taps, tap_count, end - begin, data);
    __syncwarp();
    const int shape_size = before + after + 2 * search + 1, last = 2 * search * PHASES;
    for (int name = 0; name < names; ++name) {
      const long long entry = (long long)row * names + name;
      const Fitter fitter{data, shapes + entry * stretches * PHASES * shape_size, end - begin,
                          stretches, begin - anchor + before + 2 * search, shape_size};
      int stretch, node;
      fitter.find_best(last, stretch, node);
      if (node == 0 || node == last) continue;
      const Fit fit = fitter.refine(stretch, node, halves[entry]);
      const bool is_pulse = fit.height > LEAST_SIGMAS * fit.height_error && fit.time_error >= 0;
      if (is_pulse && !(fit.chi2 >= best.chi2)) best = fit, best_name = name;
    }
  }
  rows.write(best.time + (anchor - search), 0), rows.write(best.time_error, 1);
  rows.write(best.height, 2), rows.write(best.height_error, 3);
  rows.write(best.chi2, 4), rows.write(best.stretch, 5), rows.write(best_name, 6);
}
