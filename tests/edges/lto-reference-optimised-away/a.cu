extern __device__ int nowhere();
template<int N> __device__ int f(int n) { int s=0; for (int i=0;i<n;i++) s+=i; return s > 100 ? nowhere() : s; }
__global__ void k(float *p) { *p = f<1>(3) / p[1]; }
void r() { k<<<1,1>>>(0); }
