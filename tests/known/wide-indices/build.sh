# 22,500 kernels, with three sections each.
{ printf '.version 8.0\n.target sm_90\n.address_size 64\n'; seq -f '.visible .entry nameless_%g() { ret; }' 500; } > a.ptx
ptxas "${NVCC_FLAGS%% *}" -c a.ptx -o first
for at in $(seq 1000 1044); do
    LC_ALL=C sed "s/nameless/name$at/g" first > "$at.cubin"
    echo "$at.cubin" >> link.args
done
