extern __device__ void add(float *);
__global__ void k(float *p) { float own[4] = {*p}; add(own); *p = own[(int)p[1]]; }
void r() { k<<<1, 1>>>(0); }
