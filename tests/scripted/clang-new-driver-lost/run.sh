# Right: --host-link links, refuses or warns of objects from clang's --offload-new-driver -fgpu-rdc, and --check does not call the result ok.
# Seen with clang 21; to need no clang, the object's two sections are written by hand.
set -eu
echo 'extern "C" __global__ void k(int *p) { *p = 1; }' > k.cu
nvcc -arch=sm_80 -dc -cubin k.cu -o k.cubin
cat > k.s <<'S'
    .section .llvm.offloading,"e",@0x6fff4c0b
    .balign 8
0:  .byte 0x10, 0xff, 0x10, 0xad
    .long 1
    .quad 9f - 0b, 1f - 0b, 40
1:  .short 3, 2                 # a cubin, for CUDA
    .long 0
    .quad 2f - 0b, 2, 7f - 0b, 8f - 7f
2:  .quad 3f - 0b, 4f - 0b, 5f - 0b, 6f - 0b
3:  .asciz "triple"
4:  .asciz "nvptx64-nvidia-cuda"
5:  .asciz "arch"
6:  .asciz "sm_80"
    .balign 8
7:  .incbin "k.cubin"
8:  .balign 8
9:
    .section .llvm.rodata.offloading,"a"
name: .asciz "k"
    .section llvm_offload_entries,"aw"
    .quad 0
    .short 1, 2
    .long 0
    .quad main, name, 0, 0, 0
    .text
    .globl main
main: xorl %eax, %eax
    ret
    .section .note.GNU-stack,"",@progbits
S
gcc -c k.s -o k.o
"$LINKER" --host-link g++ k.o -o app > log 2>&1 || { echo "ok: refused: $(head -1 log)"; exit; }
if [[ -s log ]]; then echo "ok: warned: $(head -1 log)"; exit; fi
verdict=$("$LINKER" --check app --gpu=sm_80 2>&1) || { echo "ok: --check objects"; exit; }
if [[ $verdict == "ok: 0 modules of device code" ]]; then echo "FAULT: --host-link drops the kernel in silence, and --check --gpu=sm_80 says: $verdict"; exit 1; fi
echo "ok: $verdict"
