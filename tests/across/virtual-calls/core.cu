// The callee needs far more registers and stack than its caller in mid.cu, which names no symbol of this file.
#include "shape.cuh"
struct Box : Shape {
    __device__ long long area(int n) {
        volatile long long parts[200];
        long long sum = 0, powers[40];
        for (int i = 0; i < 200; i++) parts[i] = i * n;
#pragma unroll
        for (int i = 0; i < 40; i++) powers[i] = parts[i];
        for (int i = 0; i < 200; i++) sum += parts[(i * n) % 200];
#pragma unroll
        for (int i = 0; i < 40; i++) sum += powers[i] * parts[1];
        return sum;
    }
};
__global__ void create(Shape **shape) { *shape = new Box; }
void make(Shape **shape) { create<<<1, 1>>>(shape); }
