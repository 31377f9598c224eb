__global__ void k(int* p) { *p = 1; }
void go() { k<<<1, 1>>>(0); }
