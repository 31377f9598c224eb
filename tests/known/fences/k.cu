// Fences among branches, loops, a jump table, relocations and instructions whose offsets are attributes.
__device__ int total;
__device__ int leaf(int* p) {
    for (int i = 0; i < *p; i++) {
        if (p[i]) __threadfence();
        p[i] = __shfl_sync(p[2], i, 1);
    }
    return p[4];
}
__global__ void branches(int* p) {
    __shared__ int tile[32];
    if (p[1] > threadIdx.x) __threadfence_system();
    tile[p[2]] = leaf(p);
    __syncthreads();
    if (p[5]) return;
    __threadfence_block();
    p[6] = __reduce_add_sync(p[1], tile[1]);
}
__global__ void jumps(int* p) {
    asm volatile("fence.acq_rel.cluster; fence.proxy.async;");
    asm volatile("{ t: .branchtargets A, B, C; brx.idx %1, t; A: membar.gl; st.u32 [%0], 1; B: membar.gl; C: }" ::"l"(p), "r"(*p));
}
__global__ void relocated(int* p) {
    __threadfence();
    total = *p;
    __threadfence();
    *p = 2;
}
void go() { branches<<<1, 1>>>(0), jumps<<<1, 1>>>(0), relocated<<<1, 1>>>(0); }
