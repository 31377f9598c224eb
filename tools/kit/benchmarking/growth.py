"""Time LINKER on shapes that could make a linker quadratic, at a quarter of their size and at full size.

Each job is one PTX module, assembled once and cloned under new names, and a module that closes it.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kit.places import toolkit

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
# Placeholders for a clone's number and the next one's.
SELF, NEXT = "QxSELF", "QxNEXT"
LONG = "n" * 50_000


def function(name: str, body: str, kind: str = ".visible .func") -> str:
    return f"{kind} {name}() {{ .reg .b64 a; .reg .b32 v; {body} ret; }}\n"


def chain(length: int, body: str = "") -> str:
    """`f<SELF>_0` calls through `length` functions to the next clone's."""
    callees = [f"f{SELF}_{n}" for n in range(1, length)] + [f"f{NEXT}_0"]
    functions = [function(f"f{SELF}_{n}", f"{body} call.uni {callees[n]};") for n in reversed(range(length))]
    return f".extern .func f{NEXT}_0();\n" + "".join(functions)


def kernels(count: int, callee: str) -> str:
    return "".join(function(f"k{SELF}_{n}", f"call.uni {callee};", ".visible .entry") for n in range(count))


INDIRECT = "ld.global.u64 a, [pointer]; p: .callprototype _ (); call a, p;"
SHARED = ".shared .b32 s; mov.u32 v, %tid.x; st.volatile.shared.u32 [s], v;"
TAKEN = "".join(function(f"t{SELF}_{n}", INDIRECT) + f".global .u64 p{SELF}_{n} = t{SELF}_{n};\n" for n in range(100))
# Each shape's clones at full size, and its module.
SHAPES = {
    "a chain of 100,000 calls": (400, chain(250)),
    "4,000 kernels on 4,000 shared variables": (
        100,
        ".extern .func start();\n" + chain(40, SHARED) + kernels(40, "start"),
    ),
    "8,000 indirect calls of one signature": (80, ".extern .global .u64 pointer;\n" + chain(1, INDIRECT) + TAKEN),
    "10,000 copies of a weak function": (10_000, function("weak", "", ".weak .func") + chain(1, "call.uni weak;")),
    "400 names of 50,000 bytes": (400, function(f"{LONG}{SELF}", "") + chain(1, f"call.uni {LONG}{SELF};")),
}
CLOSING = (
    f".extern .func f{SELF}_0();\n.visible .global .u64 pointer;\n"
    + function(f"f{NEXT}_0", "")
    + function("start", f"call.uni f{SELF}_0;")
    + function("main", "call.uni start;", ".visible .entry")
)


def assemble(ptxas: str, text: str, work: Path) -> bytes:
    subprocess.run([ptxas, "-arch=sm_90", "-c", "-", "-o", work / "model"], input=(HEADER + text).encode(), check=True)
    return (work / "model").read_bytes()


def seconds(linker: str, module: bytes, closing: bytes, count: int, work: Path) -> float:
    clones = [(module, number, number + 1) for number in range(count)] + [(closing, 0, count)]
    for index, (cubin, own, following) in enumerate(clones):
        renamed = cubin.replace(SELF.encode(), b"%06d" % own).replace(NEXT.encode(), b"%06d" % following)
        (work / f"{index}.cubin").write_bytes(renamed)
    command = [linker, "-arch=sm_90", "-o", "out", "--suppress-stack-size-warning"]
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(command + [f"{index}.cubin" for index in range(count + 1)], cwd=work, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(f"{__doc__}\nUsage: growth LINKER")
    linker = str(Path(sys.argv[1]).resolve())
    ptxas = str(toolkit() / "bin/ptxas")
    print("| Shape | A quarter, ms | All, ms | Growth |\n|---|--:|--:|--:|")
    for name, (count, text) in SHAPES.items():
        with tempfile.TemporaryDirectory() as directory:
            work = Path(directory)
            cubins = assemble(ptxas, text, work), assemble(ptxas, CLOSING, work)
            small, large = (seconds(linker, *cubins, clones, work) for clones in (count // 4, count))
        print(f"| {name} | {small * 1e3:.0f} | {large * 1e3:.0f} | {large / small:.1f} |", flush=True)
