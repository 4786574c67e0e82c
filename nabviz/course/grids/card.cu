// The number of the multiprocessor that this thread is on.
__device__ int multiprocessor()
{
    int id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

// region work
// A block owns a run of x, and a thread owns one element. Every block
// does the same arithmetic, and then reports where it ran.
extern "C" __global__ void work(
    const float* x, float* y, int steps, int* where)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    for (int k = 0; k < steps; ++k)
        value = 0.9999f * value + 0.001f;
    y[i] = value;
    if (threadIdx.x == 0)
        where[blockIdx.x] = multiprocessor();
}
// endregion
