nvcc $NVCC_FLAGS -G -dc k.cu
echo k.o > link.args
