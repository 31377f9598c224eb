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


def by_identity(header: str, definition: str, address: str) -> Way:
    """The cell holds one of four addresses, and its value is found by comparing. In `address`, `%` says which."""
    found = " + ".join(f"{n} * (@ == {address.replace('%', str(n))})" for n in (1, 2, 3))
    write = f"{{{{ volatile int n = {{}}; @ = {address.replace('%', 'n')}; }}}}"
    return Way(
        f"{header} extern __device__ const void* @;",
        f"{definition} __device__ const void* @;",
        f"(@ ? {found} : #)",
        write,
    )


STRINGS = '{"@ a", "@ b", "@ c", "@ d"}'
CHOSEN_STRING = '{ return i == 0 ? "@ a" : i == 1 ? "@ b" : i == 2 ? "@ c" : "@ d"; }'
NAMED = " ".join(f"inline __device__ const char* @_{n}() {{ return __func__; }}" for n in range(4))
CHOSEN_NAME = "{ return i == 0 ? @_0() : i == 1 ? @_1() : i == 2 ? @_2() : @_3(); }"
ADDRESS_OF = "__device__ const void* @_at(int i)"
INDEXED = "struct @_row { int v[4]; __device__ const int& operator[](int i) const { return v[i]; } };"
AT_RUN_TIME = "[] { volatile int i = #; return (int)i; }()"
# These leave the jobs apart: the optimiser can be told to leave them alone, or equal copies do no harm.
APART = {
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
    "table of strings": by_identity(
        f"{ADDRESS_OF};",
        f"__device__ const char* const @_all[] = {STRINGS}; {ADDRESS_OF} {{ return @_all[i]; }}",
        "@_at(%)",
    ),
    "strings of a function": by_identity(f"{ADDRESS_OF};", f"{ADDRESS_OF} {CHOSEN_STRING}", "@_at(%)"),
    "strings of an inline function": by_identity(f"inline {ADDRESS_OF} {CHOSEN_STRING}", "", "@_at(%)"),
    "local table of strings": by_identity(
        f"inline {ADDRESS_OF} {{ static const char* const all[] = {STRINGS}; return all[i]; }}", "", "@_at(%)"
    ),
    "names of functions": by_identity(f"{ADDRESS_OF};", f"{NAMED} {ADDRESS_OF} {CHOSEN_NAME}", "@_at(%)"),
    "addresses in a constant table": by_identity(
        f"{ADDRESS_OF};", f"__device__ const int @_all[4] = {{1}}; {ADDRESS_OF} {{ return @_all + i; }}", "@_at(%)"
    ),
    "table of addresses": by_identity(
        f"{ADDRESS_OF};",
        "static __device__ int @_0, @_1, @_2, @_3; __device__ int* const @_all[] = {&@_0, &@_1, &@_2, &@_3}; "
        f"{ADDRESS_OF} {{ return @_all[i]; }}",
        "@_at(%)",
    ),
    "read-only table": Way(
        "inline __device__ int @(int i) { static constexpr int all[] = {0, 1, 2, 3}; return all[i]; }",
        "",
        f"@({AT_RUN_TIME})",
        None,
    ),
    "read-only table behind an operator": Way(
        f"{INDEXED} __device__ int @(int i);",
        "__device__ int @(int i) { static const @_row all = {{0, 1, 2, 3}}; return all[i]; }",
        f"@({AT_RUN_TIME})",
        None,
    ),
    "local virtual call": Way(SHAPES, "", "[] { @_is<#> it; @_base& base = it; return base.f(); }()", None),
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
    "addresses in a local table": by_identity(
        f"inline {ADDRESS_OF} {{ static const int all[4] = {{1}}; return all + i; }}", "", "@_at(%)"
    ),
    "local behind a local table": Way(
        "inline __device__ int& @() { static int n = #; static int* const at[] = {&n}; return *at[0]; }",
        "",
        *BY_REFERENCE,
    ),
    "temporary of a reference": Way("inline __device__ int& @() { static int&& n = #; return n; }", "", *BY_REFERENCE),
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
# Enough PTX for a job to be cut after this kernel.
BULK = 'asm volatile("//' + "." * (128 << 10) + '");'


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
        ways = ways or [*rng.sample([*APART.values()], 5), *rng.sample([*JOINING.values()], rng.choice([0, 1, 1, 2]))]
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
            bulk = BULK if name.endswith("_0") and index % 2 == 0 else ""
            lines += [
                f'extern "C" __global__ void {name}(int* out) {{ {bulk} {" ".join(statements)} }}',
                f"void go_{name}() {{ {name}<<<1, 1>>>(0); }}",
            ]
        return "\n".join(lines) + "\n"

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
