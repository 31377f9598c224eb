# Two archives define a device function. The first must win, as for a host symbol, or the link must fail, as with nvcc.
. "$TOOLS/prelude.sh"
make_runtime

echo 'extern __device__ int hook(); void other(); __global__ void k(int*p){*p=hook();} int main(){other(); k<<<1,1>>>(nullptr);}' > p.cu
echo '__device__ int hook(){return 1;}' > override.cu; echo '__device__ int hook(){return 2;}' > fallback.cu; echo 'void other(){}' > other.cpp
$NV -dc p.cu override.cu fallback.cu; g++ -c other.cpp; rm -f lib*.a; ar rcs libfirst.a override.o; ar rcs libsecond.a fallback.o other.o
"$LINKER" --host-link g++ -fuse-ld=bfd p.o libfirst.a libsecond.a $RT -o ref 2>/dev/null || exit 0
"$LINKER" --check -v ref | grep -q override.cu
"$LINKER" --host-link g++ -fuse-ld=gold p.o libfirst.a libsecond.a $RT -o app
"$LINKER" --check -v app | grep -q override.cu || fault "with gold (and lld) hook() comes from the second archive, with GNU ld (and mold) from the first"
