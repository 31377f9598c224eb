nvcc -arch=sm_100 -dc k.cu
nvcc -arch=sm_103 -dc native.cu
printf '%s\n' k.o native.o > link.args
