# The trial fails. The wrapper acts as GNU ld before 2.35 does (seen with the real 2.34 too).
set -eE; trap 'echo "set-up or control failed at line $LINENO"; exit 2' ERR
fault() { echo "$*"; exit 1; }
NV="nvcc -arch=sm_90 -Xcompiler -fPIC"
g++ -shared -fPIC "$TOOLS/recording-runtime.cpp" -o libmockrt.so; RT=./libmockrt.so
echo '__global__ void k(int*p){*p=1;} extern "C" int run(){k<<<1,1>>>(nullptr);return 0;}' > k.cu; $NV -dc k.cu
echo 'extern "C" int run(); int main(){return run();}' > m.cpp; g++ -fPIC -c m.cpp

mkdir -p old; cat > old/ld <<E
#!/bin/sh
case "\$*" in *--dependency-file*) echo "ld: unrecognized option '--dependency-file'" >&2; exit 1;; esac
exec $(command -v ld) "\$@"
E
chmod +x old/ld; $NV -dlink k.o -o dl.o; g++ -Bold -shared k.o dl.o $RT -o ref.so; g++ m.o ./ref.so $RT -o ref; ./ref >/dev/null
"$LINKER" --host-link g++ -Bold -shared k.o $RT -o lib.so 2>err.txt || exit 0   # a refusal is fine
if nm -D lib.so | grep -q 'U __cudaRegisterLinkedBinary'; then fault "the trial failed, yet --host-link gave status 0 and a library with no device link ($(wc -c <err.txt) bytes of messages)"; fi
