__global__ void native(int* p) { *p = 1; }
