// One thread keeps the stream busy while Python queues launches
// behind it. They then run back to back, with no gaps to be timed.
extern "C" __global__ void hold(int cycles) {
  long long began = clock64();
  while (clock64() - began < cycles) {}
}
