# The device link covers core.cu, but only a device-only copy reaches the program, and --as-needed drops the shared
# library that would register it. The stub waits for that module for ever, so no kernel is registered.
g++ -shared -fPIC "$TOOLS/recording-runtime.cpp" -o libmockrt.so; MOCK="-L. -lmockrt -Wl,-rpath,$PWD"
nvcc -arch=sm_90 -Xcompiler -fPIC -dc core.cu t.cu
objcopy -j '.nv*' -j '__nv*' core.o core_nv.o; rm -f libcore_nv.a; ar rcs libcore_nv.a core_nv.o
nvcc -arch=sm_90 -Xcompiler -fPIC -dlink core.o -o c.o; g++ -shared core.o c.o -o libcore.so $MOCK
nvcc -arch=sm_90 -dlink t.o -L. -lcore_nv -o t_dl.o
bad=0
for mode in as-needed no-as-needed; do
  g++ t.o t_dl.o -Wl,-z,noexecstack,--$mode -L. -lcore_nv -lcore $MOCK -o app
  ./app >/dev/null && runs=yes || runs=no; "$LINKER" --check app >check.txt 2>&1 && ok=yes || ok=no
  echo "--$mode: kernels registered: $runs; --check passes: $ok"
  [ $runs = $ok ] || bad=1
done
exit $bad
