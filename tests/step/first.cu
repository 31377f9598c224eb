extern __device__ int scaled(int);
__managed__ int total;
__global__ void first() { total = scaled(total); }
void launch_first() { first<<<1, 1>>>(); }
