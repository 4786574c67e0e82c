// region sign_image
// A block owns a rectangle of the image, and a thread owns one pixel.
extern "C" __global__ void sign_image(
    int* block, int* thread, int width, int height)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) {
        int i = y * width + x;  // Memory is flat: row after row.
        block[i] = blockIdx.y * gridDim.x + blockIdx.x;
        thread[i] = threadIdx.y * blockDim.x + threadIdx.x;
    }
}
// endregion

// region sign_volume
// A block owns a brick of the volume, and a thread owns one voxel.
extern "C" __global__ void sign_volume(
    int* block, int* thread, int width, int height, int depth)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x < width && y < height && z < depth) {
        int i = (z * height + y) * width + x;  // Slice after slice.
        block[i] = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x
                 + blockIdx.x;
        thread[i] = (threadIdx.z * blockDim.y + threadIdx.y)
                  * blockDim.x + threadIdx.x;
    }
}
// endregion
