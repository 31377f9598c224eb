# A program and its shared library both use a device function of one static library, in the order that CMake gives.
. "$TOOLS/prelude.sh"
make_runtime

echo '__device__ int scale(int x){return 3*x;}' > scale.cu
echo 'extern __device__ int scale(int); __global__ void pk(int*p){*p=scale(*p);} void plugin(){pk<<<1,1>>>(nullptr);}' > plugin.cu
echo 'extern __device__ int scale(int); void plugin(); __global__ void mk(int*p){*p=scale(*p);} int main(){plugin(); mk<<<1,1>>>(nullptr);}' > main.cu
$NV -dc scale.cu plugin.cu main.cu; rm -f libscale.a; ar rcs libscale.a scale.o
"$LINKER" --host-link g++ -shared plugin.o libscale.a $RT -o libplugin.so
# Control: NVIDIA's device link, with the member really in the program. (nvcc's one-line link of this layout is broken too.)
$NV -Xcompiler -fvisibility=hidden -dlink main.o scale.o -o dl.o; g++ dl.o main.o scale.o ./libplugin.so $RT -o ref; ./ref >/dev/null
"$LINKER" --host-link g++ main.o ./libplugin.so libscale.a $RT -o app
./app >/dev/null || fault "--host-link gave status 0, but the program registers none of its kernels: __fatbinwrap of scale.o was bound to libplugin.so"
