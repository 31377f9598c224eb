#include "state.cuh"
__global__ void step(long long *out) { out[2] = counter += my_rank(); out[3] = ++visits(); out[4] = limit<int> + managed++; }
void run_mid() { step<<<1, 1>>>(results()); }
