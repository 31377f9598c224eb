# nvcc -ewp compiles a whole program, and leaves only its calls into libcudadevrt for the link.
nvcc $NVCC_FLAGS -ewp -c main.cu
echo main.o > link.args
