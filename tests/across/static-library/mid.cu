__device__ int add(int);
__global__ void mid_step() { add(20); }
void run_mid() { mid_step<<<1, 1>>>(); }
