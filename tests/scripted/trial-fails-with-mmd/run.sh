# A link command that also compiles a source, with -MMD among its flags.
set -eE; trap 'echo "set-up or control failed at line $LINENO"; exit 2' ERR
fault() { echo "$*"; exit 1; }
NV="nvcc -arch=sm_90 -Xcompiler -fPIC"
g++ -shared -fPIC "$TOOLS/recording-runtime.cpp" -o libmockrt.so; RT=./libmockrt.so
echo '__global__ void k(int*p){*p=1;} extern "C" int run(){k<<<1,1>>>(nullptr);return 0;}' > k.cu; $NV -dc k.cu
echo 'extern "C" int run(); int main(){return run();}' > m.cpp; g++ -fPIC -c m.cpp

$NV -dlink k.o -o dl.o; g++ -MMD m.cpp k.o dl.o $RT -o ref; ./ref >/dev/null
"$LINKER" --host-link g++ -MMD m.cpp k.o $RT -o app 2>err.txt || fault "with -MMD and a source on the line, --host-link makes no device link (its trial dies of a second -o)"
"$LINKER" --check g++ -MMD m.cpp k.o dl.o $RT -o app >/dev/null 2>&1 || fault "--check refuses a working command with -MMD"
