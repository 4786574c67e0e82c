// region add_unchecked
// A block owns a run of blockDim.x elements, and a thread owns one.
// Nothing stops a thread whose element is past the end.
extern "C" __global__ void add_unchecked(
    const float* a, const float* b, float* c, int n,
    int* block, int* thread)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    c[i] = a[i] + b[i];
    block[i] = blockIdx.x;  // Sign the work, for the picture.
    thread[i] = threadIdx.x;
}
// endregion

// region add_checked
// A block owns a run of blockDim.x elements, and a thread owns one.
// A thread whose element is past the end does nothing.
extern "C" __global__ void add_checked(
    const float* a, const float* b, float* c, int n,
    int* block, int* thread)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        c[i] = a[i] + b[i];
        block[i] = blockIdx.x;  // Sign the work, for the picture.
        thread[i] = threadIdx.x;
    }
}
// endregion

// region add_strided
// The whole grid steps along the array. At each step a block owns a
// run of blockDim.x elements, and a thread owns one.
extern "C" __global__ void add_strided(
    const float* a, const float* b, float* c, int n,
    int* block, int* thread)
{
    int first = blockIdx.x * blockDim.x + threadIdx.x;
    int stride = gridDim.x * blockDim.x;
    for (int i = first; i < n; i += stride) {
        c[i] = a[i] + b[i];
        block[i] = blockIdx.x;  // Sign the work, for the picture.
        thread[i] = threadIdx.x;
    }
}
// endregion

// region add
// The whole grid steps along the array. At each step a block owns a
// run of blockDim.x elements, and a thread owns one.
extern "C" __global__ void add(
    const float* a, const float* b, float* c, int n)
{
    int first = blockIdx.x * blockDim.x + threadIdx.x;
    int stride = gridDim.x * blockDim.x;
    for (int i = first; i < n; i += stride)
        c[i] = a[i] + b[i];
}
// endregion
