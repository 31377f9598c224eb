# A member's name holds a terminal escape. --size neutralises it.
set -eE; trap 'echo "set-up or control failed at line $LINENO"; exit 2' ERR
fault() { echo "$*"; exit 1; }
NV="nvcc -arch=sm_90 -Xcompiler -fPIC"
echo '__global__ void k(int*p){*p=1;} extern "C" int run(){k<<<1,1>>>(nullptr);return 0;}' > k.cu; $NV -dc k.cu
echo 'extern "C" int run(); int main(){return run();}' > m.cpp; g++ -fPIC -c m.cpp

cp k.o $'k\e[2J.o'; rm -f libk.a; ar rcs libk.a $'k\e[2J.o'; "$LINKER" --size libk.a > size.txt; [ "$(grep -c $'\e' size.txt || true)" = 0 ]
"$LINKER" --check -v libk.a > out.txt 2>&1 || true
if grep -q $'\e' out.txt; then fault "--check prints a member's escape sequence raw"; fi
