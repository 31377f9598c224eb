# A host compiler with a name outside the list, such as that of Buildroot.
. "$TOOLS/prelude.sh"
make_objects

printf '#!/bin/sh\nexec g++ "$@"\n' > x86_64-linux-g++; chmod +x x86_64-linux-g++
$NV -ccbin ./x86_64-linux-g++ m.o k.o -o ref; "$LINKER" --shadow-toolkit "$PWD/shadow" --slim >/dev/null
shadow/bin/$NV -ccbin ./x86_64-linux-g++ m.o k.o -o app 2>err.txt || fault "the slim shadow fails where nvcc links: $(head -1 err.txt)"
