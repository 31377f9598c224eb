__global__ void native(int* p) { *p = 1; }
void go_native() { native<<<1, 1>>>(0); }
