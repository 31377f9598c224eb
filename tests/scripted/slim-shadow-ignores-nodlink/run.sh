# nvcc -nodlink leaves the device link of a library to the program.
. "$TOOLS/prelude.sh"
echo 'extern __device__ int hook(); __global__ void k(int*p){*p=hook();} void run(){k<<<1,1>>>(nullptr);}' > k.cu; $NV -dc k.cu
$NV -shared -nodlink k.o -o ref.so; "$LINKER" --shadow-toolkit "$PWD/shadow" --slim >/dev/null
shadow/bin/$NV -shared -nodlink k.o -o lib.so 2>err.txt || fault "the slim shadow's nvcc makes a device link in spite of -nodlink, and fails: $(head -1 err.txt)"
