"""Random CUDA programs whose files share state in each way that C++ allows, with the values that they must compute.

A cell is one integer. Most files only read it or only write it, which is what tempts an optimiser that sees one file.
"""

from __future__ import annotations

import random
from typing import NamedTuple

from kit.generating.random_cuda import Files


class Way(NamedTuple):
    """`@` stands for the cell's name and `#` for its first value."""

    header: str
    # In the one file that defines it.
    definition: str = ""
    read: str = "@"
    write: str | None = "@ = {};"


ACCESSORS = "__device__ int get_@(); __device__ void set_@(int);"
BY_CALL = ("get_@()", "set_@({});")
BY_REFERENCE = ("@()", "@() = {};")


def behind_accessors(definition: str, place: str) -> Way:
    return Way(
        ACCESSORS,
        f"{definition} __device__ int get_@() {{ return {place}; }} __device__ void set_@(int v) {{ {place} = v; }}",
        *BY_CALL,
    )


CHOICES = " ".join(f"inline __device__ int @_{n}() {{ return {n}; }}" for n in range(4))
SHAPES = "struct @_base { __device__ virtual int f() { return 0; } }; template <int N> struct @_is : @_base { __device__ int f() override { return N; } };"
OWN_VARIABLE = r'asm volatile("{ .global .u32 kept = #; .reg .pred p; setp.ge.s32 p, %1, 0; @p st.global.u32 [kept], %1; ld.global.u32 %0, [kept]; }" : "=r"(r) : "r"(v));'
# The optimiser can be told to leave these alone.
PINNED = {
    "external": Way("extern __device__ int @;", "__device__ int @ = #;"),
    "managed": Way("extern __managed__ int @;", "__managed__ int @ = #;"),
    "constant": Way("extern __constant__ int @[2];", "__constant__ int @[2] = {1, #};", "@[1]", None),
    "array": Way("extern __device__ int @[4];", "__device__ int @[4] = {0, 0, #};", "@[2]", "@[2] = {};"),
    "inline": Way("inline __device__ int @ = #;"),
    "template": Way("template <int N> __device__ int @ = N;", "", "@<#>", "@<#> = {};"),
    "static": behind_accessors("static __device__ int @ = #;", "@"),
    "anonymous": behind_accessors("namespace { __device__ int @ = #; }", "@"),
    "pointer": Way(
        "extern __device__ int* @;", "static __device__ int @_own = #; __device__ int* @ = &@_own;", "*@", "*@ = {};"
    ),
    "pointer to inline": Way(
        "inline __device__ int @ = #; extern __device__ int* @_at;", "__device__ int* @_at = &@;", "@", "*@_at = {};"
    ),
    "weak": Way("extern __device__ int @;", "__attribute__((weak)) __device__ int @ = #;"),
}
# These join the jobs that reach them.
JOINING = {
    "local of an inline function": Way("inline __device__ int& @() { static int n = #; return n; }", "", *BY_REFERENCE),
    "local of a forced one": Way(
        "__forceinline__ __device__ int& @() { static int n = #; return n; }", "", *BY_REFERENCE
    ),
    "local of a template": Way(
        "template <int N = #> __device__ int& @() { static int n = N; return n; }", "", *BY_REFERENCE
    ),
    "local of a member": Way(
        "struct @ { static __device__ int& f() { static int n = #; return n; } };", "", "@::f()", "@::f() = {};"
    ),
    "local of an external function": Way(
        "__device__ int& @();", "__device__ int& @() { static int n = #; return n; }", *BY_REFERENCE
    ),
    "local of a static function": behind_accessors("static __device__ int& @() { static int n = #; return n; }", "@()"),
    "function pointer": Way(
        f"{CHOICES} extern __device__ int (*@)();", "__device__ int (*@)() = @_#;", "@()", "@ = @_{};"
    ),
    "function's identity": Way(
        f"{CHOICES} extern __device__ int (*@)();",
        "__device__ int (*@)() = @_#;",
        "(@ == @_1) + 2 * (@ == @_2) + 3 * (@ == @_3)",
        "@ = @_{};",
    ),
    "pointer set by code": Way(
        f"{CHOICES} extern __device__ int (*@)();", "__device__ int (*@)();", "(@ ? @() : #)", "@ = @_{};"
    ),
    "virtual call": Way(
        f"{SHAPES} extern __device__ long @;",
        "__device__ long @;",
        "(@ ? ((@_base*)&@)->f() : #)",
        "new (&@) @_is<{}>;",
    ),
    "inline assembly": Way(
        "__device__ int @(int);",
        f"__noinline__ __device__ int @(int v) {{ int r; {OWN_VARIABLE} return r; }}",
        "@(-1)",
        "@({});",
    ),
}
# Enough PTX for ptxas to be divided.
BULK = "__global__ void bulk(volatile int* p) {\n#pragma unroll\nfor (int i = 0; i < 1800; i++) p[i] = threadIdx.x; }\nvoid go() { bulk<<<1, 1>>>(0); }\n"


class Cell(NamedTuple):
    name: str
    way: Way
    first: int
    home: int

    def fill(self, text: str) -> str:
        return text.replace("@p ", "\0").replace("@", self.name).replace("#", str(self.first)).replace("\0", "@p ")


class Access(NamedTuple):
    cell: Cell
    # None for a read, whose value goes to the kernel's output.
    written: int | None


class StateProgram(Files):
    def __init__(self, seed: int, ways: list[Way] | None = None) -> None:
        self.rng = rng = random.Random(f"state {seed}")
        self.count = rng.randint(3, 4)
        ways = ways or [*rng.sample([*PINNED.values()], 4), *rng.sample([*JOINING.values()], rng.choice([0, 1, 1, 2]))]
        self.cells = [
            Cell(f"cell{at}", way, rng.randrange(4), rng.randrange(self.count)) for at, way in enumerate(ways)
        ]
        self.seeds = [rng.random() for _ in range(self.count)]

    def kernels(self, index: int) -> dict[str, list[Access]]:
        rng = random.Random(self.seeds[index])
        accesses = []
        for cell in self.cells:
            role = rng.choice(["", "r", "r", "w", "w", "rw"]).replace("w", "w" if cell.way.write else "r")
            accesses += [Access(cell, None if kind == "r" else rng.randrange(4)) for kind in role]
        rng.shuffle(accesses)
        return {f"k{index}_{half}": accesses[half::2] for half in (0, 1)}

    def file(self, index: int) -> str:
        lines = ["#include <new>", *(cell.fill(cell.way.header) for cell in self.cells)]
        lines += [cell.fill(cell.way.definition) for cell in self.cells if cell.home == index]
        for name, accesses in self.kernels(index).items():
            statements = (
                cell.fill(f"*out++ = {cell.way.read};" if value is None else (cell.way.write or "").format(value))
                for cell, value in accesses
            )
            lines += [
                f'extern "C" __global__ void {name}(int* out) {{ {" ".join(statements)} }}',
                f"void go_{name}() {{ {name}<<<1, 1>>>(0); }}",
            ]
        return "\n".join([*lines, BULK * (index == 0)])

    def launches(self) -> list[tuple[str, list[int]]]:
        """Each kernel twice, in a random order, with its output."""
        kernels = [kernel for index in range(self.count) for kernel in self.kernels(index).items()] * 2
        self.rng.shuffle(kernels)
        values, launches = {cell.name: cell.first for cell in self.cells}, []
        for name, accesses in kernels:
            output = []
            for cell, written in accesses:
                if written is None:
                    output.append(values[cell.name])
                else:
                    values[cell.name] = written
            launches.append((name, output))
        return launches
