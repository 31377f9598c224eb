#include "../../corpus/check.cuh"
extern __device__ int counter;
extern __managed__ int managed;
__device__ int my_rank();
inline __device__ int &visits() { static int count; return count; }
template <class T> __device__ T limit;
void set_rank(int), run_core(), run_mid();
