# The dependency file is asked for in a response file of the linker.
set -eE; trap 'echo "set-up or control failed at line $LINENO"; exit 2' ERR
fault() { echo "$*"; exit 1; }
NV="nvcc -arch=sm_90 -Xcompiler -fPIC"
g++ -shared -fPIC "$TOOLS/recording-runtime.cpp" -o libmockrt.so; RT=./libmockrt.so
echo '__global__ void k(int*p){*p=1;} extern "C" int run(){k<<<1,1>>>(nullptr);return 0;}' > k.cu; $NV -dc k.cu
echo 'extern "C" int run(); int main(){return run();}' > m.cpp; g++ -fPIC -c m.cpp

echo --dependency-file=app.d > ld.rsp
printf 'app: m.o k.o\n\t$(PRE) g++ m.o k.o $(DL) %s -Wl,@ld.rsp -o app\n-include app.d\n' $RT > Makefile
$NV -dlink k.o -o dl.o; rm -f app app.d; make -s DL=dl.o; make -q DL=dl.o
rm app app.d; make -s PRE="$LINKER --host-link"
make -q || fault "app.d names a removed temporary device-link.o, so make links again every time"
