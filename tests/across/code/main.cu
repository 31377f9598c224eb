#include <cmath>
#include "../../corpus/check.cuh"
void run_core(), run_mid();
int main() {
    run_core();
    run_mid();
    int blended = 33 + 'c' + int(1000 * std::sin(2e12));
    EXPECT(0, blended + 5);
    EXPECT(32, blended);
    return pass();
}
