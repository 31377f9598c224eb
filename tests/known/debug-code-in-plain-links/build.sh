nvcc $NVCC_FLAGS -G -dc k.cu
nvcc $NVCC_FLAGS -dc optimised.cu
printf "%s\n" k.o optimised.o > link.args
