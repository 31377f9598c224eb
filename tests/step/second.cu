__constant__ int factor = 3;
__device__ int scaled(int x) { return x * factor; }
static __global__ void second(int* p) { *p = scaled(*p); }
void launch_second() { second<<<1, 1>>>(0); }
