# A link command that also compiles a source, with -MMD among its flags.
. "$TOOLS/prelude.sh"
make_runtime
make_objects

$NV -dlink k.o -o dl.o; g++ -MMD m.cpp k.o dl.o $RT -o ref; ./ref >/dev/null
"$LINKER" --host-link g++ -MMD m.cpp k.o $RT -o app 2>err.txt || fault "with -MMD and a source on the line, --host-link makes no device link (its trial dies of a second -o)"
"$LINKER" --check g++ -MMD m.cpp k.o dl.o $RT -o app >/dev/null 2>&1 || fault "--check refuses a working command with -MMD"
