#include "state.cuh"
__global__ void last(long long *out) { out[5] = counter + visits() + managed; }
int main() {
    results();
    set_rank(3);
    run_mid();
    run_core();
    last<<<1, 1>>>(results());
    EXPECT(0, 104); EXPECT(1, 2); EXPECT(2, 103); EXPECT(3, 1); EXPECT(4, 10); EXPECT(5, 114);
    return pass();
}
