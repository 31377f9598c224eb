// Both libraries hold libcudadevrt's module.
__device__ int launches;
__global__ void child(long long *out) { *out = ++launches; }
__global__ void own(long long *out) { child<<<1, 1>>>(out); }
void run_core(long long *out) { own<<<1, 1>>>(out); }
