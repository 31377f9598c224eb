# 'A link without relocatable device code runs unchanged.'
. "$TOOLS/prelude.sh"
echo 'int main(){}' > m.c; echo 'int z;' > z.c; gcc -c m.c z.c; cp z.o gone.o; rm -f libt.a; ar rcsT libt.a z.o gone.o; rm gone.o
gcc m.o libt.a -o ref; TMPDIR=/nonexistent gcc m.o -o ref; bad=
"$LINKER" --host-link gcc m.o libt.a -o app 2>/dev/null || bad="an unneeded thin member that is gone;"
TMPDIR=/nonexistent "$LINKER" --host-link gcc m.o -o app 2>/dev/null || bad="$bad a TMPDIR that does not exist;"
[ -z "$bad" ] || fault "gcc links, but --host-link fails for: $bad"
