__device__ int my_rank();
void set_rank(int, long long *);
__global__ void extra(long long *out) { out[0] = 3 * my_rank(); }
extern "C" void plugin(long long *out) {
    set_rank(5, out);
    extra<<<1, 1>>>(out);
}
