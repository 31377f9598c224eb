static __device__ int total;
__device__ int add(int x) { return total += x; }
__global__ void report(long long *out) { out[0] = total; }
void set_total(int value) { cudaMemcpyToSymbol(total, &value, sizeof value); }
void run_report(long long *out) { report<<<1, 1>>>(out); }
