#include "../../corpus/check.cuh"
struct Shape { __device__ virtual long long area(int) = 0; };
void make(Shape **), use(Shape **);
