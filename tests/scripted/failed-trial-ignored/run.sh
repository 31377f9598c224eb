# The trial fails. The wrapper acts as GNU ld before 2.35 does (seen with the real 2.34 too).
. "$TOOLS/prelude.sh"
make_runtime
make_objects

mkdir -p old; cat > old/ld <<E
#!/bin/sh
case "\$*" in *--dependency-file*) echo "ld: unrecognized option '--dependency-file'" >&2; exit 1;; esac
exec $(command -v ld) "\$@"
E
chmod +x old/ld; $NV -dlink k.o -o dl.o; g++ -Bold -shared k.o dl.o $RT -o ref.so; g++ m.o ./ref.so $RT -o ref; ./ref >/dev/null
"$LINKER" --host-link g++ -Bold -shared k.o $RT -o lib.so 2>err.txt || exit 0   # a refusal is fine
if nm -D lib.so | grep -q 'U __cudaRegisterLinkedBinary'; then fault "the trial failed, yet --host-link gave status 0 and a library with no device link ($(wc -c <err.txt) bytes of messages)"; fi
