"""Generate a deterministic, realistic device-link job.

A few CUDA sources are compiled once with `nvcc -dc`. Each object of the job is a clone
of one of them: its namespace, the namespaces it calls into and its module id are renamed
to names of the same length, and `fatbinary` compresses the renamed cubin and PTX again.

DIR/link.args holds the linker's arguments, one per line, relative to DIR, without -o:
    cd DIR && xargs -a link.args nvlink -o out.cubin
nvcc, ptxas, fatbinary and ar come from PATH.
"""

import argparse
import random
import re
import shlex
import struct
import subprocess
import sys
import tempfile
import zlib
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from kit.elf import NOBITS, SECTION_HEADER, Elf

OBJECTS = {"app": 400, "templates": 200, "dispatch": 100, "archive": 640, "debug": 160}  # at scale 1
MAX_SCALE = 50  # keeps the constants within their 64 KiB bank
LIBRARIES = 4
# Placeholders for a unit's namespace, the two it calls and its module hash: 8 bytes each.
SELF, LEFT, RIGHT, HASH = "QxSELFxQ", "QxLEFTxQ", "QxRGHTxQ", "QxHASHxQ"
DEVICE = "__device__ __noinline__"


def unit_name(index: int) -> str:
    return f"mod{index:05d}"


def arithmetic(rng: random.Random) -> str:
    """Statements of varying length that update the float `x` from the array `p`."""
    forms = (
        "x = x * {c}f + p[{i}];",
        "if (x > {c}f) p[{i}] = x; else x -= p[{i} + 1];",
        "x = fmaxf(x, p[(int)x & {i}]) * {c}f;",
        "x += p[threadIdx.x + {i}] * p[{i}];",
    )
    return " ".join(
        rng.choice(forms).format(c=f"{rng.uniform(0.5, 9):.3f}", i=rng.randrange(64))
        for _ in range(rng.choice((3, 5, 8, 12, 24)))
    )


def function(rng: random.Random, name: str, result: str, prefix: str = "") -> str:
    return f"{prefix}{DEVICE} float {name}(float* p, float x) {{ {arithmetic(rng)} return {result}; }}"


def kernel(rng: random.Random, name: str, value: str, prefix: str = "") -> str:
    return (
        f"{prefix}__global__ void {name}(float* p, int n) {{ __shared__ float tile[128]; "
        f"float x = p[n]; {arithmetic(rng)} tile[threadIdx.x] = {value}; __syncthreads(); "
        "p[threadIdx.x] = tile[127 - threadIdx.x]; }"
    )


def launcher(kernels: list[str]) -> str:
    return "void run(float* p) { " + " ".join(f"{k}<<<1, 128>>>(p, 1);" for k in kernels) + " }"


def app_source(rng: random.Random, variant: int, kernels: int = 3) -> list[str]:
    """Ordinary code. Variant 0 calls no other unit; the `unused` functions are dead."""
    left, right = (f"{LEFT}::solve(p, x)", f"{RIGHT}::sample(p, x)") if variant else ("x", "x")
    lines = [
        f"namespace {LEFT} {{ __device__ float solve(float*, float); extern __device__ int steps; }}",
        f"namespace {RIGHT} {{ __device__ float sample(float*, float); }}",
        f"namespace {SELF} {{",
        "__device__ int steps = 7; __device__ float history[256]; __device__ float spare[64];",
        "__device__ float weights[16] = {1, 2, 3, 4}; __device__ float* cursor = history;",
        f"{'__constant__' if variant == 1 else '__device__'} float gain[2] = {{0.5f, 2}};",
        "__shared__ float scratch[8];" if variant == 2 else "__device__ float scratch[8];",
        function(rng, "clip", "x * gain[steps & 1]", "static "),
        function(rng, "weigh", "clip(p, x) * weights[(int)x & 15]"),
        function(rng, "stash", "(scratch[threadIdx.x & 7] = x) + scratch[steps & 7]"),
        function(rng, "report", 'x < 0 ? printf("negative value %f\\n", x) : x'),
        function(rng, "sample", "weigh(p, x) + cursor[steps]"),
        function(rng, "refine", f"stash(p, x) + {right}"),
        function(rng, "solve", f"refine(p, x) + report(p, x) + sample(p, x) + {left}"),
        function(rng, "unused0", "x + spare[steps]"),
    ]
    lines += [function(rng, f"unused{i}", f"unused{i - 1}(p, x) + {right}") for i in (1, 2, 3)]
    values = ("solve(p, x)", f"sample(p, x) + {LEFT if variant else SELF}::steps", "x")
    lines += [kernel(rng, f"step{i}", values[i]) for i in range(kernels)]
    return [*lines, launcher([f"step{i}" for i in range(kernels)]), "}"]


def library_source(rng: random.Random, variant: int) -> list[str]:
    """Variants 0 to 3 are members of a device library, without kernels; 4 is its user."""
    return app_source(rng, variant, kernels=3 if variant == 4 else 0)


def templates_source(rng: random.Random, variant: int) -> list[str]:
    """A header-only library, instantiated for a range of tags that overlaps other units'."""
    header = random.Random("header")
    generic = "template <class Policy> "
    lines = [
        "namespace toolbox { namespace detail {",
        "template <class Value, int Items> struct block_policy {};",
        "template <class Inner, class Compare> struct sorted_policy {}; struct less_than {};",
        function(header, "stage0", "x", generic),
        *(function(header, f"stage{i}", f"x + stage{i - 1}<Policy>(p, x)", generic) for i in range(1, 6)),
        kernel(header, "for_each", "stage5<Policy>(p, x)", generic),
        f"}} }} namespace {SELF} {{ using namespace toolbox::detail; struct functor {{}};",
        kernel(rng, "step", "stage1<functor>(p, x)"),
    ]
    tags = range(2 * variant, 2 * variant + 8)
    shared = [f"for_each<sorted_policy<block_policy<float, {t}>, less_than>>" for t in tags]
    return [*lines, launcher(["step", *shared]), "}"]


def dispatch_source(rng: random.Random, variant: int) -> list[str]:
    """Virtual methods and a table of function pointers over a chain of calls across units."""
    below = f"{LEFT}::level5(p, x)" if variant else "x"
    lines = [
        "struct Model { __device__ virtual float rate(float*, float) = 0;",
        "  __device__ virtual void update(float*, float) = 0; };",
        f"namespace {LEFT} {{ __device__ float level5(float*, float); }}",
        f"namespace {SELF} {{",
        function(rng, "level0", f"x + {below}"),
        *(function(rng, f"level{i}", f"x * level{i - 1}(p, x)") for i in range(1, 6)),
    ]
    for i in range(3):
        lines += [
            f"struct Model{i} : Model {{",
            function(rng, "rate", f"x + level{2 * i + 1}(p, x)"),
            f"{DEVICE} void update(float* p, float x) {{ {arithmetic(rng)} *p = x; }} }};",
            f"{DEVICE} int handler{i}(float* p) {{ float x = *p; {arithmetic(rng)} return x; }}",
        ]
    return [
        *lines,
        "__device__ int (*handlers[3])(float*) = {handler0, handler1, handler2};",
        "__device__ Model* models[3];",
        "__global__ void create(float*, int) {",
        "  models[0] = new Model0; models[1] = new Model1; models[2] = new Model2; }",
        kernel(rng, "step", "(models[n]->update(p, x), models[n]->rate(p, x)) + handlers[n](p)"),
        launcher(["create", "step"]),
        "}",
    ]


SOURCES = {"templates": templates_source, "dispatch": dispatch_source, "archive": library_source}


class Prototype(NamedTuple):
    """What nvcc made of one source, and the arguments that it gave fatbinary."""

    host: bytes
    images: dict[str, bytes]
    pack: list[str]


def run(command: list[str], cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"make-workload: {command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stderr


def rename(data: bytes, names: dict[str, str], ptx: bool = False) -> bytes:
    """Replace names; PTX also spells them as wrapped lists of bytes in its debug sections."""
    for old, new in names.items():
        data = data.replace(old.encode(), new.encode())
        if ptx:
            pattern = rb"(,|\n\.b8 )".join(b"%d" % c for c in old.encode())
            spelled = b"".join(rb"\g<%d>%d" % pair for pair in enumerate(new.encode()))
            data = re.sub(pattern, spelled.removeprefix(rb"\g<0>"), data)
    return data


def compile_prototype(shape: str, variant: int, arch: str, scratch: Path) -> Prototype:
    lines = SOURCES.get(shape, app_source)(random.Random(f"source {variant}"), variant)
    (scratch / f"{SELF}.cu").write_text("\n".join(["#include <cstdio>", *lines, ""]))
    debug = ["-G"] if shape == "debug" else []
    log = run(["nvcc", f"-arch={arch}", "-dc", "-v", "--keep", *debug, f"{SELF}.cu"], scratch)
    steps = {tool: shlex.split(rest) for tool, rest in re.findall(r"#\$ (ptxas|fatbinary) (.*)", log)}
    files = [word.rpartition("file=")[2] for word in steps["fatbinary"] if word.startswith("--image")]
    # The directory and a hash of it are in the PTX: take both out and assemble again.
    path_hash = (scratch / f"{SELF}.module_id").read_text().split("_")[1]
    names = {str(scratch): "/src".ljust(len(str(scratch)), "_"), path_hash: HASH}
    for ptx in (scratch / file for file in files if file.endswith(".ptx")):
        ptx.write_bytes(rename(ptx.read_bytes(), names, ptx=True))
    run(["ptxas", *steps["ptxas"]], scratch)
    return Prototype(
        host=rename((scratch / f"{SELF}.o").read_bytes(), names),
        images={file: (scratch / file).read_bytes() for file in files},
        pack=[word for word in steps["fatbinary"] if not word.startswith("--embedded-fatbin")],
    )


def replace_fatbin(host: bytes, fatbin: bytes) -> bytes:
    """Swap the contents of __nv_relfatbin in an ELF64 object and lay the file out again."""
    sections, result = Elf(host).sections, bytearray(host[:0x40])
    for section in sorted(sections[1:], key=lambda section: section.offset):
        data = fatbin if section.name == "__nv_relfatbin" else section.data
        result += bytes(-len(result) % max(section.align, 1))
        section.offset, section.size = len(result), section.size if section.type == NOBITS else len(data)
        result += data
    result += bytes(-len(result) % 8)
    struct.pack_into("<Q", result, 0x28, len(result))
    return bytes(result) + b"".join(SECTION_HEADER.pack(*astuple(section)[:10]) for section in sections)


def clone(prototype: Prototype, index: int, callees: tuple[int, int], scratch: Path) -> bytes:
    names = {SELF: unit_name(index), LEFT: unit_name(callees[0]), RIGHT: unit_name(callees[1])}
    names[HASH] = f"{zlib.crc32(names[SELF].encode()):08x}"
    for file, data in prototype.images.items():
        # With -G a section is named after a hash of the PTX, which differs between units.
        data = re.sub(rb"(\.nv_debug_ptx_txt\.\d+)\d{5}", rb"\g<1>%05d" % index, data)
        (scratch / file).write_bytes(rename(data, names, ptx=file.endswith(".ptx")))
    pack = [w.replace(SELF, names[SELF]) if w.startswith("--ident") else w for w in prototype.pack]
    run(["fatbinary", *pack], scratch)
    return replace_fatbin(rename(prototype.host, names), (scratch / f"{SELF}.fatbin").read_bytes())


def plan(shape: str, count: int, users: int) -> list[tuple[int, tuple[int, int]]]:
    """Each unit's variant and callees. Units call lower numbers only, so none is recursive."""
    rng = random.Random("graph")
    units = [(0, (0, 0))]
    for index in range(1, count):
        variant = 4 if index >= count - users else index % 4
        lowest = 0
        if shape == "dispatch":  # chains of 25 units, 150 calls deep
            variant, lowest = (1 + index % 3 if index % 25 else 0), index - 1
        highest = min(index, count - users)
        units.append((variant, (rng.randrange(lowest, highest), rng.randrange(highest))))
    return units


def generate(shape: str, scale: float, out: Path, arch: str, scratch: Path) -> list[str]:
    """Write the job's files into `out` and return the linker's arguments."""
    count = max(2 * LIBRARIES, round(OBJECTS[shape] * scale))
    users = max(1, count // 80) if shape == "archive" else 0
    units = plan(shape, count, users)
    prototypes = {v: compile_prototype(shape, v, arch, scratch) for v in sorted({v for v, _ in units})}
    files = [f"{unit_name(index)}.o" for index in range(count)]
    members = files[: count - users] if users else []
    for index, (variant, callees) in enumerate(units):
        folder = scratch if index < len(members) else out
        (folder / files[index]).write_bytes(clone(prototypes[variant], index, callees, scratch))
    arguments = ["-m64", f"--arch={arch}", *(["-g"] if shape == "debug" else []), *files[len(members) :]]
    if members:
        arguments.append("-L.")
        for part in reversed(range(LIBRARIES)):  # callers before callees
            library = out / f"libpart{part}.a"
            library.unlink(missing_ok=True)
            chosen = members[part * len(members) // LIBRARIES : (part + 1) * len(members) // LIBRARIES]
            run(["ar", "rcsD", str(library), *chosen], scratch)
            arguments.append(f"-lpart{part}")
    return arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=OBJECTS, metavar="SHAPE", help=", ".join(OBJECTS))
    parser.add_argument("scale", type=float, metavar="SCALE", help="1 is a mid-size project")
    parser.add_argument("dir", type=Path, metavar="DIR", help="created if missing")
    parser.add_argument("--arch", default="sm_90", help="default: %(default)s")
    args = parser.parse_args()
    if not 0 < args.scale <= MAX_SCALE:
        parser.error(f"SCALE must be above 0 and at most {MAX_SCALE}")
    if not re.fullmatch(r"sm_\d+[af]?", args.arch):
        parser.error("--arch must look like sm_90")
    out = args.dir.resolve()
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "link.args").unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(prefix="workload-") as temporary:
            scratch = Path(f"{Path(temporary).resolve()}/_".ljust(96, "_"))  # -G records its length
            scratch.mkdir()
            arguments = generate(args.shape, args.scale, out, args.arch, scratch)
        (out / "link.args").write_text("".join(f"{argument}\n" for argument in arguments))
    except OSError as error:
        sys.exit(f"make-workload: {error}")
