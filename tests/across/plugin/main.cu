// The plugin brings its library in, after the program has used the GPU. In the control it is part of the program.
#include <dlfcn.h>
#include "../../corpus/check.cuh"
extern "C" __attribute__((weak)) void plugin(long long *);
int main() {
    long long *out = results();
    void *library = plugin ? nullptr : dlopen("libplugin.so", RTLD_NOW);
    if (!plugin && !library) return std::printf("FAIL: %s\n", dlerror()), 1;
    (plugin ? plugin : (void (*)(long long *))dlsym(library, "plugin"))(out);
    EXPECT(0, 15); EXPECT(1, 5);
    return pass();
}
