"$(cuda-toolkit 12.9)/bin/nvcc" -arch=sm_100 -dc wait.cu
echo wait.o > link.args
nvcc $NVCC_FLAGS -dc native.cu
echo native.o >> link.args
