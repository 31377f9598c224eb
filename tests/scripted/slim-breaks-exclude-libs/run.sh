# --exclude-libs names an archive that lies in the current directory.
set -eE; trap 'echo "set-up or control failed at line $LINENO"; exit 2' ERR
fault() { echo "$*"; exit 1; }
NV="nvcc -arch=sm_90 -Xcompiler -fPIC"
g++ -shared -fPIC "$TOOLS/recording-runtime.cpp" -o libmockrt.so; RT=./libmockrt.so
echo '__global__ void k(int*p){*p=1;} extern "C" int run(){k<<<1,1>>>(nullptr);return 0;}' > k.cu; $NV -dc k.cu
echo 'extern "C" int run(); int main(){return run();}' > m.cpp; g++ -fPIC -c m.cpp

rm -f libk.a; ar rcs libk.a k.o; L="g++ -shared m.o libk.a -Wl,--exclude-libs,libk.a $RT"
$NV -shared m.o libk.a -Xlinker --exclude-libs,libk.a -o ref.so; [ -z "$(nm -D ref.so | grep -w run || true)" ]
"$LINKER" --slim --host-link $L -o lib.so
if nm -D lib.so | grep -qw run; then fault "--slim rewrote the value of --exclude-libs, so the library exports the archive's symbols"; fi
