#include "../../corpus/check.cuh"
void set_total(int), run_report(long long *), run_core(), run_mid();
int main() {
    results();
    set_total(300);
    run_core();
    run_mid();
    run_report(results());
    EXPECT(0, 321);
    return pass();
}
