# --check must write nothing. mold's part needs mold 2.33 or later on PATH.
. "$TOOLS/prelude.sh"
echo 'int main(){}' > m.cpp; g++ -g -c m.cpp
if mold --help 2>/dev/null | grep -q separate-debug-file; then
  C="g++ -fuse-ld=mold m.o -Wl,--separate-debug-file=app.dbg,--no-detach -o app"; $C; readelf -S app.dbg 2>/dev/null | grep -q debug_info
  "$LINKER" --check $C >/dev/null; sleep 1
  readelf -S app.dbg 2>/dev/null | grep -q debug_info || fault "--check replaced app.dbg with a file that has no debug information"
fi
echo mine > imp; "$LINKER" --check g++ m.o -Xlinker --out-implib -Xlinker imp -o app >/dev/null
[ "$(head -c 4 imp 2>/dev/null)" = mine ] || fault "--check overwrote the file of '--out-implib FILE'"
