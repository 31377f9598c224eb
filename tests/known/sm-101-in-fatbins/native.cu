__device__ __noinline__ void pause() { asm volatile("bar.sync 3, 64;"); }
__global__ void pauses() { pause(); }
