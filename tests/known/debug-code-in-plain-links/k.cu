__global__ void k(int* p) { p[0] = p[1] + 1; }
void go() { k<<<1, 1>>>(0); }
