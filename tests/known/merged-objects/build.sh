nvcc $NVCC_FLAGS -dc caller.cu scale.cu
ld -r caller.o scale.o -o both.o
echo both.o > link.args
