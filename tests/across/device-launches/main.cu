#include "../../corpus/check.cuh"
void run_core(long long *), run_mid(long long *);
int main() {
    run_core(results());
    run_mid(results() + 1);
    EXPECT(0, 1); EXPECT(1, 2);
    return pass();
}
