# A .cpp file names a __constant__ variable, as for cudaMemcpyToSymbol. Its module has both LTO IR and machine code.
. "$TOOLS/prelude.sh"
make_runtime

echo '__constant__ int gain=0x4321; __global__ void k(int*p){*p=gain;} void run(){k<<<1,1>>>(nullptr);}' > v.cu
echo '__device__ int helper(){return 1;}' > h.cu
echo 'extern int gain; void run(); void *volatile symbol=&gain; int main(){run();}' > m.cpp; g++ -c m.cpp
nvcc -gencode 'arch=compute_90,code=[lto_90,sm_90]' -dc v.cu; nvcc -arch=lto_90 -dc h.cu
$NV -dlto m.o v.o h.o -o ref; cuobjdump -symbols ref | grep -qw gain
"$LINKER" --host-link g++ m.o v.o h.o $RT -o app
cuobjdump -symbols app | grep -qw gain || fault "--host-link's LTO removed 'gain' and folded its initial value, though m.o names it; nvcc -dlto keeps it"
