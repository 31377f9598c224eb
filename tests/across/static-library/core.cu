__device__ int add(int);
__global__ void core_step() { add(1); }
void run_core() { core_step<<<1, 1>>>(); }
