nvcc -arch=lto_90 -dc k.cu
printf '%s\n' -arch=sm_90 -dlto "-nvvmpath=$(dirname "$(command -v nvcc)")/../nvvm" k.o > link.args
