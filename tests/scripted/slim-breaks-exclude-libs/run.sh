# --exclude-libs names an archive that lies in the current directory.
. "$TOOLS/prelude.sh"
make_runtime
make_objects

rm -f libk.a; ar rcs libk.a k.o; L="g++ -shared m.o libk.a -Wl,--exclude-libs,libk.a $RT"
$NV -shared m.o libk.a -Xlinker --exclude-libs,libk.a -o ref.so; [ -z "$(nm -D ref.so | grep -w run || true)" ]
"$LINKER" --slim --host-link $L -o lib.so
if nm -D lib.so | grep -qw run; then fault "--slim rewrote the value of --exclude-libs, so the library exports the archive's symbols"; fi
