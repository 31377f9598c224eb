"$(cuda-toolkit 12.9)/bin/nvcc" -arch=sm_101 -dc wait.cu
nvcc -arch=sm_110 -dc native.cu
printf '%s\n' native.o wait.o > link.args
