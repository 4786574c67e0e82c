// A block owns a run of x, and a thread owns one element. Each `run`
// neighbouring threads take the same side. Both sides cost the same.
extern "C" __global__ void branch(
    const float* x, float* y, int run, int steps,
    int* side, unsigned* together)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    if (threadIdx.x / run % 2 == 0) {
        // A bit for each thread of this warp that is here with us.
        together[i] = __activemask();
        for (int k = 0; k < steps; ++k)
            value = 0.9999f * value + 0.001f;
        side[i] = 0;
    } else {
        together[i] = __activemask();
        for (int k = 0; k < steps; ++k)
            value = 0.001f - 0.9999f * value;
        side[i] = 1;
    }
    y[i] = value;
}
