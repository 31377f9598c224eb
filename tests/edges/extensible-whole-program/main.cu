#include <cstdio>
__device__ int total, seed = 3;
__device__ int *pointer = &seed;
__constant__ int table[4];
__shared__ double common[3];
__device__ int helper(int i) { common[i] = i * 1.3; __syncthreads(); return common[i ^ 1]; }
__global__ void asks(int *v) {
    __shared__ int own[8];
    own[*v] = table[*v];
    __syncthreads();
    int device;
    cudaGetDevice(&device);
    printf("%d", device + total + own[1] + *pointer);
}
__global__ void helped(int *v) { *v = helper(*v); }
__global__ void idle() {}
void launch() { asks<<<1, 1>>>(nullptr); }
