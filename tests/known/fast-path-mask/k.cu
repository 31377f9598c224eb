// Both kernels go into the module's own mask. Of the one that stays, only nvlink knows that it is portable.
__global__ void launched(float* p) { p[0] = p[1] + p[2]; }
__global__ void removed(double* p) { p[0] = p[1] * p[2]; }
void go() { launched<<<1, 1>>>(0); }
