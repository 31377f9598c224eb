__global__ void k(int* p) { cudaMemsetAsync(p, 0, 4); }
void go() { k<<<1, 1>>>(0); }
