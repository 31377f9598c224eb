"$(cuda-toolkit 12.9)/bin/nvcc" -arch=sm_101 -dc wait.cu
echo wait.o > link.args
