#include "shape.cuh"
__global__ void call(Shape **shape, long long *out) { out[0] = (*shape)->area(1); }
void use(Shape **shape) { call<<<1, 1>>>(shape, results()); }
