# A toolkit is upgraded in place, with ccache's default settings. Needs ccache, and another release's toolkit in $OTHER_CUDA.
. "$TOOLS/prelude.sh"
OLD=$(dirname "$(command -v nvcc)")/..; NEW=${OTHER_CUDA:-$("$PROJECT/tools/cuda-toolkit" 13.5)}
put() { rm -rf tk; mkdir tk; cp -rL "$1/bin" tk/; ln -s "$1/nvvm" "$OLD/include" "$OLD/lib" tk/; }   # only the compilers change
export CCACHE_DIR=$PWD/cache; echo 'int minor_release=__CUDACC_VER_MINOR__;' > v.cu
put "$OLD"; "$LINKER" --shadow-toolkit "$PWD/shadow" --cuda-home "$PWD/tk" >/dev/null; sleep 2
ccache tk/bin/nvcc -c v.cu -o ref1.o; ccache shadow/bin/nvcc -c v.cu -o our1.o
put "$NEW"; ccache tk/bin/nvcc -c v.cu -o ref2.o; if cmp -s ref1.o ref2.o; then false; fi
ccache shadow/bin/nvcc -c v.cu -o our2.o 2>/dev/null || exit 0
if cmp -s our1.o our2.o; then echo "after an upgrade in place, ccache gives the old toolkit's object through the shadow, with status 0"; exit 1; fi
