// One of a ring of modules. Each calls the next and all share a variable, so that LTO cannot divide them.
#define JOIN(a, b) a##b
#define NAMED(a, b) JOIN(a, b)

#if SELF == 0
__device__ float weights[64];
#else
extern __device__ float weights[64];
#endif
__device__ float NAMED(mix, NEXT)(float, int);
__device__ float NAMED(mix, SELF)(float x, int at) { return tanhf(x * weights[(at + SELF) % 64]) + SELF; }

template <int N> __global__ void NAMED(stencil, SELF)(float *out, const float *in, int width) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma unroll
    for (int step = 0; step < 4 + N % 9; step++) sum += NAMED(mix, NEXT)(in[at + step * width] / (N + 3), step) * expf(sum);
    out[at] = sum;
}

template <int N> static void launch(float *data) {
    NAMED(stencil, SELF)<N><<<1, 32>>>(data, data, N);
    if constexpr (N > 1) launch<N - 1>(data);
}
void NAMED(run, SELF)(float *data) { launch<48>(data); }

#if SELF == 0
void load(const float *values) { cudaMemcpyToSymbol(weights, values, sizeof weights); }
#endif
