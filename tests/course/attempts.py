"""Kernels that students might write: right ones, and ones with a typical mistake."""

import re

from nabviz.course.lessons import Exercise, gathered

EXERCISES = gathered(Exercise)
INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"


def model(name):
    source = EXERCISES[name].answers.read_text("utf-8")
    return re.search(rf'(?ms)^extern "C" __global__ void {name}\(.*?^\}}', source)[0]


def with_body(name, body, before=""):
    return f"{before}{model(name).partition('{')[0]}{{{body}}}"


def edited(source, old, new):
    assert old in source, f"{old!r} is not in\n{source}"
    return source.replace(old, new, 1)


WARP_SUM = """
template <class T> __device__ T warp_sum(T value) {
  for (int gap = 16; gap; gap >>= 1) value += __shfl_down_sync(0xffffffff, value, gap);
  return value;
}
"""
SHUFFLED_SUM = with_body(
    "block_sum",
    f"""{INDEX}
    __shared__ float part[8];
    float sum = warp_sum(i < n ? values[i] : 0.0f);
    if (threadIdx.x % warpSize == 0) part[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    sum = warp_sum(threadIdx.x < 8 ? part[threadIdx.x] : 0);
    if (!threadIdx.x) sums[blockIdx.x] = sum;""",
    WARP_SUM,
)
WARP_SYNCED_SUM = with_body(
    "block_sum",
    f"""{INDEX} int t = threadIdx.x;
    a[t] = i < n ? values[i] : 0;
    __syncthreads();
    if (t < 32) {{
      for (int k = 32; k < 256; k += 32) a[t] += a[t + k];
      for (int gap = 16; gap; gap /= 2) {{
        __syncwarp();
        if (t < gap) a[t] += a[t + gap];
      }}
    }}
    __syncthreads();
    sums[blockIdx.x] = a[0];  // All threads write the same value.
    """,
    "extern __shared__ float a[];\n",
)
SHARED_HISTOGRAM = with_body(
    "histogram",
    f"""{INDEX}
    extern __shared__ int own[];
    for (int k = threadIdx.x; k < bins; k += blockDim.x) own[k] = 0;
    __syncthreads();
    int bin = i < n ? __float2int_rd(energies[i] / bin_width) : -1;
    if (bin >= 0 && bin < bins) atomicAdd(own + bin, 1);
    __syncthreads(); // Counted.
    for (int k = threadIdx.x; k < bins; k += blockDim.x) atomicAdd(counts + k, own[k]);""",
)
TILED_POTENTIALS = with_body(
    "potentials",
    f"""{INDEX}
    __shared__ float4 tile[128];
    float4 me = i < n ? body[i] : make_float4(0, 0, 0, 0);
    double sum = 0;
    for (int start = 0; start < n; start += blockDim.x) {{
      if (start + threadIdx.x < n) tile[threadIdx.x] = body[start + threadIdx.x];
      __syncthreads();
      for (int j = 0; j < min(blockDim.x, n - start); j++)
        if (start + j != i) sum += tile[j].w / sqrt(square(me, tile[j]) + soft);
      __syncthreads(); // Used.
    }}
    if (i < n) phi[i] = -sum;""",
    """__device__ float square(float4 a, float4 b) {
      float3 d = {a.x - b.x, a.y - b.y, a.z - b.z};
      return fmaf(d.x, d.x, powf(fabsf(d.y), 2) + d.z * d.z);
    }\n""",
)

#: Right answers that are written differently from the model answer.
RIGHT = {
    "to_kev": [
        with_body(
            "to_kev", f"{INDEX} if (i >= n) return; kev[i] = fmaf(__ldg(adc + i), gain, offset);"
        )
    ],
    "slope": [
        with_body(
            "slope",
            f"""{INDEX} int each = (n - 1) / (gridDim.x * blockDim.x) + 1;
            dx[0] = 0;  // All threads write the same value.
            for (int k = max(1, i * each); k < min(n, (i + 1) * each); k++)
              dx[k] = x[k] - x[k - 1];""",
        )
    ],
    "subtract_baselines": [
        with_body(
            "subtract_baselines",
            """dim3 at(blockIdx.x * blockDim.x + threadIdx.x,
                    blockIdx.y * blockDim.y + threadIdx.y);
            __shared__ float level[8];
            if (at.y >= rows) return;  // Spare threads leave before the barrier.
            if (threadIdx.x == 0) level[threadIdx.y] = baseline[at.y];
            __syncthreads();
            int i = at.y * length + at.x;
            if (at.x < length) out[i] = raw[i] - level[threadIdx.y];""",
        )
    ],
    "one_batch": [
        with_body(
            "one_batch",
            f"""{INDEX} raw += first, out += first;
            if (i < count) {{ out[i] = raw[i]; __syncthreads(); out[i] -= baseline; }}""",
        )
    ],
    "multiply_oblong": [
        with_body(
            "multiply_oblong",
            """__shared__ float left[T][T], right[T][T + 1];
            int x = threadIdx.x, y = threadIdx.y;
            int row = blockIdx.y * T + y, column = blockIdx.x * T + x;
            float sum = 0;
            for (int k = 0; k < inner; k += T) {
              left[y][x] = row < rows && k + x < inner ? a[row * inner + k + x] : 0;
              right[y][x] = column < columns && k + y < inner ? b[(k + y) * columns + column] : 0;
              __syncthreads();
              #pragma unroll
              for (int j = 0; j < T; j++) sum += left[y][j] * right[j][x];
              __syncthreads();
            }
            if (row < rows && column < columns) c[row * columns + column] = sum;""",
            "#define T 16\n",
        )
    ],
    "transpose": [
        with_body(
            "transpose",
            """int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
            if (x < columns && y < rows) turned[x * rows + y] = a[y * columns + x];""",
        )
    ],
    "potentials": [TILED_POTENTIALS],
    "list_hits": [
        with_body(
            "list_hits",
            f"""{INDEX} int lane = threadIdx.x % 32;
            bool is_hit = i < n && samples[i] > threshold;
            unsigned votes = __ballot_sync(~0u, is_hit);
            if (is_hit) hits[before[i - lane] + __popc(votes & ((1u << lane) - 1))] = i;""",
        )
    ],
    "block_scan": [
        with_body(
            "block_scan",
            """__shared__ int a[2][1024];
            int i = threadIdx.x, now = 0;
            if (i < n) a[0][i] = in[i];  // The spare threads add up values that nobody wrote.
            for (int gap = 1; gap < n; gap *= 2, now ^= 1) {
              __syncthreads();
              a[now ^ 1][i] = a[now][i] + (i >= gap ? a[now][i - gap] : 0);
            }
            if (i < n) out[i] = a[now][i];""",
        )
    ],
    "block_sum": [SHUFFLED_SUM, WARP_SYNCED_SUM],
    "histogram": [
        SHARED_HISTOGRAM,
        edited(
            model("histogram"),
            "atomicAdd(&counts[int(bin)], 1);",
            """{ int *count = counts + int(bin), seen = *count, old;
            do { old = seen; seen = atomicCAS(count, old, old + 1); } while (seen != old); }""",
        ),
    ],
    "trapezoid_from_sums": [
        with_body(
            "trapezoid_from_sums",
            f"""{INDEX} auto to = [&](int k) {{ return k < 0 ? 0 : sums[k + 1]; }};
            int j = i - rise - flat_top;
            if (i < length) out[i] = (to(i) - to(i - rise) - to(j) + to(j - rise)) / rise;""",
        )
    ],
}

#: Each mistake is an edit of the model answer, or of another right answer that is given last. The
#: third item is a pattern for the explanation.
MISTAKES = {
    "to_kev": [
        ("if (i < n)", "", r"thread 4 of block 3 wrote to kev\[100\] on line 6.*bounds check"),
        ("blockIdx.x * blockDim.x + ", "", r"kev\[10\] was never written.*blockIdx"),
        (" + offset", "", "The offset is missing"),
        ("kev[i] =", "kev[i] +=", r"kev\[0\] on line 6.*output does not start at zero"),
    ],
    "slope": [
        ("i > 0 ?", "i >= 0 ?", r"read x\[-1\] on line 5.*does not count from the end"),
        ("i += gridDim.x * blockDim.x", "i += n", "only 50 threads, so each must do several"),
        ("i < n", "i <= n", r"x\[50\] on line 5, but d?x has 50 elements.*<= where <"),
        (": 0.0f", ": x[0]", r"dx\[0\] must be 0"),
    ],
    "subtract_baselines": [
        (" && row < rows", "", r"thread \(0, 1\) of block \(0, 1\).*out\[100\].*bounds check"),
        ("- baseline", "+ baseline", "must be subtracted, not added"),
        ("baseline[row]", "baseline[t]", r"baseline\[4\].*baseline has 4 elements"),
        ("out[row * length + t]", "out[row][t]", r"has one index.*line 8: error"),
        ("out[row * length + t]", "out[row, t]", r"Look at line 8. C has no a\[row, column\]"),
        ("t < length && ", "", "past the end of a row writes into the next row"),
        ("out[row * length", "out[row * rows", "Two threads write different values"),
    ],
    "one_batch": [
        ("raw[first + i]", "raw[i]", r"The batch starts at raw\[first\]"),
        ("out[first + i]", "out[i]", r"out\[0\] is wrong.*not the kernel's to write"),
        ("if (i < count)", "if (first + i < count)", r"out\[8\] was never.*does a condition keep"),
        ("- baseline", "- baseline[i]", "A single number has no index"),
        ("if (i < count)", "", r"out\[600\] is wrong.*not the kernel's to write"),
    ],
    "multiply_oblong": [
        ("sum = 0", "sum", 'never given a value, as in "float sum;"'),
        ("sum +=", "sum =", r"Only the last product is kept"),
        ("float sum", "int sum", "Keep the sum in a float"),
        ("||", "&&", "out of bounds.*bounds check"),
        ("k * columns + column", "column * inner + k", "b is read along a row"),
    ],
    "transpose": [
        ("__syncthreads();", "", r"barrier is missing.*wrote tile\[0\]\[1\] on line 7.*line 10"),
        (
            "if (top + y < rows && left + x < columns)",
            "if (top + y >= rows || left + x >= columns) return;",
            "never written.*Some threads end before the __syncthreads.. on line 8",
        ),
        ("tile[y][x]", "tile[y, x]", r"write tile\[row\]\[column\]"),
        ("tile[x][y]", "tile[y][x]", "This is a copy of a"),
        ("tile[32][33]", "tile[16][16]", r"wrote to tile.*tile has 16 × 16 elements"),
        ("tile[32][33]", "tile[rows][columns]", "must be a fixed number"),
    ],
    "potentials": [
        ("if (j != i)", "", "Leave out the term with j == i"),
        ("sum -=", "sum +=", "The sign is wrong"),
        ("if (i >= n) return;", "", r"read body\[301\] on line 5.*more threads than there is work"),
        ("x * x", "x ** 2", r"C has no \*\* .*line 10: error"),
        ("__syncthreads(); // Used.", "", "A barrier is missing.*tile", TILED_POTENTIALS),
    ],
    "list_hits": [
        ("= i;", "= samples[i];", "index, not its value"),
        ("> threshold", ">= threshold", "Two threads write different values.*the if that chooses"),
        ("i < n && ", "", r"read samples\[16\] on line 5.*bounds check"),
    ],
    "block_scan": [
        (
            "__syncthreads();\n    a[i]",
            "a[i]",
            r"barrier is missing.*wrote a\[1\] on line 8.*line 7",
        ),
        ("i >= gap ? a[i - gap] : 0", "a[i - gap]", r"read a\[-1\] on line 7.*negative index"),
        ("= a[i];", "= a[i] - in[i];", "This scan is exclusive"),
        (
            "__syncthreads();\n    a[i]",
            "if (i >= gap) __syncthreads();\n    a[i]",
            r"Only 1 of a block's 8 threads reached.*line 6.*another one on line 8",
        ),
    ],
    "block_sum": [
        ("__syncthreads();", "", r"barrier is missing.*read a\[1\] on line 7.*wrote it on line 4"),
        (
            "__syncthreads();\n    if (t < half) a[t] += a[t + half];",
            "if (half == 128) __syncthreads();\n"
            "if (t < half) { a[t] += a[t + half]; __syncthreads(); }",
            r"Only 128 of a block's 256 threads reached.*line 7.*thread 128 of block 0, went past",
        ),
        ("a[t] = i < n ? values[i] : 0", "if (i < n) a[t] = values[i]", "no thread had written"),
        ("a[t] = i < n", "if (i >= n) return; a[t] = i < n", "ended before the barrier"),
        ("a[t] = i < n", "a[i] = i < n", r"wrote to a\[256\].*Each block has its own"),
        ("__shared__ ", "", "must be declared __shared__"),
        ("half > 0", "half > 1", "The last step must have a gap of 1"),
        ("if (t == 0) sums", "sums", r"barrier is missing.*a\[0\].*read it on line 9"),
        ("__syncwarp();", "", "A barrier is missing", WARP_SYNCED_SUM),
        ("__shared__ float", "if (i >= n) return; __shared__ float", "not take part", SHUFFLED_SUM),
    ],
    "histogram": [
        ("atomicAdd(&counts[int(bin)], 1)", "counts[int(bin)] += 1", r"lost. atomicAdd\(&counts"),
        ("float bin =", "int bin =", "just below 0 were counted in bin 0"),
        ("bin < bins", "bin <= bins", r"wrote to counts\[8\].*<= where <"),
        ("&counts", "counts", "takes the address of an element"),
        ("own[k] = 0", "", r"no thread had written.*changed own\[", SHARED_HISTOGRAM),
        ("__syncthreads(); // Counted.", "", "A barrier is missing", SHARED_HISTOGRAM),
    ],
    "trapezoid_from_sums": [
        ("max(late - rise, 0)", "late - rise", r"read sums\[-2\] on line 6.*negative index"),
        ("late = n + 1", "late = n", "It is one sample late"),
        (" / rise", "", "must be divided by rise"),
    ],
}


def mistakes(name):
    """Yield the source of each mistake, and the pattern for its explanation."""
    for old, new, pattern, *source in MISTAKES[name]:
        yield edited(source[0] if source else model(name), old, new), pattern
