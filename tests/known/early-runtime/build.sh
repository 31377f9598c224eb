nvcc $NVCC_FLAGS -dc k.cu
printf '%s\n' -arch=sm_90 "$(dirname "$(command -v nvcc)")/../lib/libcudadevrt.a" k.o > link.args
