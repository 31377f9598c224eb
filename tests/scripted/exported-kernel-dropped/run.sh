# A library of .cu and .cpp objects exports a kernel (the default in CUDA 12).
. "$TOOLS/prelude.sh"
make_runtime

cat > k.cu <<'E'
extern "C" __global__ void inner(int*p){*p=1;}
extern "C" __attribute__((visibility("default"))) __global__ void exported(int*p){*p=7;}
void run(){inner<<<1,1>>>(nullptr);}
E
echo 'int plain(){return 1;}' > plain.cpp; g++ -fPIC -c plain.cpp; $NV -dc k.cu
$NV -shared k.o plain.o -o ref.so; cuobjdump -symbols ref.so | grep -qw exported
"$LINKER" --host-link g++ -shared k.o plain.o $RT -o lib.so; nm -D lib.so | grep -qw 'T exported'
cuobjdump -symbols lib.so | grep -qw exported || fault "lib.so exports the kernel 'exported', but --host-link dropped its code; nvcc -shared of the same objects keeps it"
