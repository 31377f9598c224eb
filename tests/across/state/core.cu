#include "state.cuh"
static __constant__ int rank;
__device__ int counter = 100;
__managed__ int managed = 7;
__device__ int my_rank() { return rank; }
__global__ void own(long long *out) { out[0] = ++counter; out[1] = ++visits(); }
void set_rank(int value) {
    cudaMemcpyToSymbol(rank, &value, sizeof value);
    cudaMemcpyToSymbol(limit<int>, &value, sizeof value);
}
void run_core() { own<<<1, 1>>>(results()); }
