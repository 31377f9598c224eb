__device__ void add(float *q) { atomicAdd(q, 1); }
