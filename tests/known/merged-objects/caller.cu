__device__ int scale(int);
__global__ void k(int* p) { *p = scale(*p); }
void go() { k<<<1, 1>>>(0); }
