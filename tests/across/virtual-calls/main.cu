#include "shape.cuh"
int main() {
    Shape **shape = (Shape **)(results() + 8);
    make(shape);
    use(shape);
    EXPECT(0, 19900 + 780);
    return pass();
}
