# A member's name holds a terminal escape. --size neutralises it.
. "$TOOLS/prelude.sh"
make_objects

cp k.o $'k\e[2J.o'; rm -f libk.a; ar rcs libk.a $'k\e[2J.o'; "$LINKER" --size libk.a > size.txt; [ "$(grep -c $'\e' size.txt || true)" = 0 ]
"$LINKER" --check -v libk.a > out.txt 2>&1 || true
if grep -q $'\e' out.txt; then fault "--check prints a member's escape sequence raw"; fi
