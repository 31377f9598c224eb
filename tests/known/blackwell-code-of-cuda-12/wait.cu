__device__ __noinline__ void wait() { asm volatile("bar.sync 5, 64;"); }
__global__ void waits() { wait(); }
