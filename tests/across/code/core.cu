// mid.cu needs only code of this library: a literal, shared memory and a table of the maths library.
#include "../../corpus/check.cuh"
__device__ int unrelated = 5;
__device__ int blend(int x) {
    __shared__ int tile[32];
    tile[threadIdx.x] = x + threadIdx.x;
    __syncthreads();
    return tile[31 - threadIdx.x] + "abcdef"[x % 6] + int(1000 * sin(1e12 * x));
}
__global__ void own(long long *out) { out[threadIdx.x] = blend(2) + unrelated; }
void run_core() { own<<<1, 32>>>(results()); }
