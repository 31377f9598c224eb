__global__ void child(long long *out);
__global__ void step(long long *out) { child<<<1, 1>>>(out); }
void run_mid(long long *out) { step<<<1, 1>>>(out); }
