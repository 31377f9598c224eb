__global__ void optimised(int* p) { p[0] = p[1] + 2; }
void go_optimised() { optimised<<<1, 1>>>(0); }
