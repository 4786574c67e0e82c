// One block of one thread, which shows that this machine can compile and launch a kernel.
extern "C" __global__ void probe(int* answer, int value) { *answer = value; }
