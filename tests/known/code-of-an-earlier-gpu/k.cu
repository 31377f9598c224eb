__global__ void k(double* p) { p[0] = sin(p[1]) * p[2] + exp(p[3]); }
void go() { k<<<1, 1>>>(0); }
