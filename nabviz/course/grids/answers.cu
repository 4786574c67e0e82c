// A thread owns one energy, and a block a run of them.
extern "C" __global__ void to_kev(
    const float* adc, float* kev, float gain, float offset, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        kev[i] = gain * adc[i] + offset;
}

// A thread owns one sample in each grid-wide section of the trace.
extern "C" __global__ void slope(const float* x, float* dx, int n)
{
    int first = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = first; i < n; i += gridDim.x * blockDim.x)
        dx[i] = i > 0 ? x[i] - x[i - 1] : 0.0f;
}

// A block owns a rectangle of samples, and a thread one of them.
extern "C" __global__ void subtract_baselines(
    const short* raw, const float* baseline, float* out,
    int rows, int length)
{
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (t < length && row < rows)
        out[row * length + t] = raw[row * length + t] - baseline[row];
}
