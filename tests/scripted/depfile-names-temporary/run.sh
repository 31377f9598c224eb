# The dependency file is asked for in a response file of the linker.
. "$TOOLS/prelude.sh"
make_runtime
make_objects

echo --dependency-file=app.d > ld.rsp
printf 'app: m.o k.o\n\t$(PRE) g++ m.o k.o $(DL) %s -Wl,@ld.rsp -o app\n-include app.d\n' $RT > Makefile
$NV -dlink k.o -o dl.o; rm -f app app.d; make -s DL=dl.o; make -q DL=dl.o
rm app app.d; make -s PRE="$LINKER --host-link"
make -q || fault "app.d names a removed temporary device-link.o, so make links again every time"
