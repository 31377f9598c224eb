__constant__ int rank;
__device__ int my_rank() { return rank; }
__global__ void own(long long *out) { out[1] = rank; }
void set_rank(int value, long long *out) {
    cudaMemcpyToSymbol(rank, &value, sizeof value);
    own<<<1, 1>>>(out);
}
