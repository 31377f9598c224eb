__global__ void k(float* p) { p[0] = p[1] * p[2] + p[3]; }
void go() { k<<<1, 1>>>(0); }
