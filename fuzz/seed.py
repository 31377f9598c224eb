"""Assemble random programs as the first inputs of the cubin and link targets, and COFF objects for theirs."""

import subprocess
from pathlib import Path

from kit.generating import coff
from kit.generating.random_program import program

for seed in range(36):
    arch = ("sm_80", "sm_90", "sm_100")[seed % 3]
    cubins = []
    for index, text in enumerate(program(seed, arch)):
        path = Path(f"corpus/cubin/seed-{seed}-{index}")
        command = ["ptxas", f"-arch={arch}", "-c", *["-g"] * (seed % 4 == 0), "-", "-o", str(path)]
        if subprocess.run(command, input=text.encode(), capture_output=True, check=False).returncode == 0:
            cubins.append(path.read_bytes() + b"--next--")
    Path(f"corpus/link/seed-{seed}").write_bytes(bytes([seed * 7]) + b"".join(cubins))

for name, is_big in (("ordinary.obj", False), ("big.obj", True)):
    coff.convert(Path("corpus/host/size"), Path("corpus/coff", name), is_big)
coff.library(Path("corpus/coff/both.lib"), sorted(Path("corpus/coff").glob("*.obj")))
