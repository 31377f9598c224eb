#include "../../corpus/check.cuh"
__device__ int blend(int);
__global__ void step(long long *out) { out[32 + threadIdx.x] = blend(2); }
void run_mid() { step<<<1, 32>>>(results()); }
