# What the scripts of tests/scripted share. They end with 1 for a fault of ours, and with 2 if their set-up fails.
set -eE; trap 'echo "set-up or control failed at line $LINENO"; exit 2' ERR
fault() { echo "$*"; exit 1; }
NV="nvcc -arch=sm_90 -Xcompiler -fPIC"

# Makes $RT, a CUDA runtime that records what a program registers.
make_runtime() {
    g++ -shared -fPIC "$TOOLS/recording-runtime.cpp" -o libmockrt.so; RT=./libmockrt.so
}

# Makes k.o with a kernel, and m.o with a main function that launches it.
make_objects() {
    echo '__global__ void k(int*p){*p=1;} extern "C" int run(){k<<<1,1>>>(nullptr);return 0;}' > k.cu; $NV -dc k.cu
    echo 'extern "C" int run(); int main(){return run();}' > m.cpp; g++ -fPIC -c m.cpp
}
