# What the optimiser says is an info line.
nvcc -std=c++17 -w -arch=lto_90 -dc *.cu
cuda=$(dirname "$(command -v nvcc)")/..
printf '%s\n' -arch=sm_90 -dlto "-nvvmpath=$cuda/nvvm" "-L$cuda/lib" *.o -lcudadevrt > link.args
