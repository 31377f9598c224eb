for at in $(seq 0 15); do
    nvcc $NVCC_FLAGS -dc -DSELF=$at -DNEXT=$(((at + 1) % 16)) unit.cu -o unit$at.o
    echo unit$at.o >> link.args
done
