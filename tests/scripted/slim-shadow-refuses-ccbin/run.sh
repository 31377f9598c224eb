# A host compiler with a name outside the list, such as that of Buildroot.
set -eE; trap 'echo "set-up or control failed at line $LINENO"; exit 2' ERR
fault() { echo "$*"; exit 1; }
NV="nvcc -arch=sm_90 -Xcompiler -fPIC"
echo '__global__ void k(int*p){*p=1;} extern "C" int run(){k<<<1,1>>>(nullptr);return 0;}' > k.cu; $NV -dc k.cu
echo 'extern "C" int run(); int main(){return run();}' > m.cpp; g++ -fPIC -c m.cpp

printf '#!/bin/sh\nexec g++ "$@"\n' > x86_64-linux-g++; chmod +x x86_64-linux-g++
$NV -ccbin ./x86_64-linux-g++ m.o k.o -o ref; "$LINKER" --shadow-toolkit "$PWD/shadow" --slim >/dev/null
shadow/bin/$NV -ccbin ./x86_64-linux-g++ m.o k.o -o app 2>err.txt || fault "the slim shadow fails where nvcc links: $(head -1 err.txt)"
