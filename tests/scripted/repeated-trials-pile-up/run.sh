# Device code needs a member whose host code needs a member whose device code needs ..., 30 deep.
. "$TOOLS/prelude.sh"
make_runtime

echo 'void hQQQQ(); __device__ int dQQQQ(){return 1;} void gQQQQ(){hQQQQ();}' > dQQQQ.cu; echo '__device__ int dQQQQ(){return 1;}' > eQQQQ.cu
echo 'extern __device__ int dZZZZ(); __global__ void kQQQQ(int*p){*p=dZZZZ();} void hQQQQ(){kQQQQ<<<1,1>>>(nullptr);}' > hQQQQ.cu
nvcc -gencode arch=compute_90,code=sm_90 -Xfatbin -compress=false -dc ?QQQQ.cu
echo 'void h0000(); int main(){h0000();}' > m.cpp; g++ -c m.cpp
chain() { rm -rf o lib.a; mkdir o; python3 -c "
n=$1
for k,r in ('h',range(n)),('d',range(1,n)),('e',[n]):
    t=open(k+'QQQQ.o','rb').read()
    for i in r: open(f'o/{k}{i}.o','wb').write(t.replace(b'QQQQ',b'%04d'%i).replace(b'ZZZZ',b'%04d'%(i+1)))"; ar qcs lib.a o/*.o; rm -r o; }
cost() { python3 -c "
import os,subprocess as s,sys
_,c,u=os.wait4(s.Popen(sys.argv[1:],stdout=s.DEVNULL).pid,0); assert c==0; print(int(1000*(u.ru_utime+u.ru_stime)),u.ru_maxrss>>10)" "$@"; }

chain 30; ref=($(cost nvcc -arch=sm_90 m.o lib.a -o ref)); our=($(cost "$LINKER" --host-link g++ m.o lib.a $RT -o app))
[ ${our[1]} -lt $((2 * ref[1])) ] || fault "--host-link takes ${our[0]} ms and ${our[1]} MB, nvcc ${ref[0]} ms and ${ref[1]} MB: every trial's files stay mapped"
