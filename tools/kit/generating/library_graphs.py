"""Random graphs of shared libraries over one set of CUDA objects, and the ways in which a process can load them.

Library N holds baseN, with a variable and a pure function. Its other modules each have one kernel:
codeN_M calls library M's pure function, and stateN_M reads its variable. All weakN count in one inline function.
callerN calls the objects of every makerN. userN reads the variable of a static library that it holds.
"""

from __future__ import annotations

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from kit.generating import jobs

LIBRARIES = 4
# The program's own modules have this number.
PROGRAM = LIBRARIES
START = """#include <cstdio>
#define API extern "C" __attribute__((visibility("default")))
extern "C" void enrol(void (*action)());
struct Shape { __device__ virtual int area(float) = 0; };
inline __device__ int &count() { static int value; return value; }
"""
# Each module enrols what it does. The program runs all that after its start, and after each dlopen.
ROSTER = """static void (*actions[256])(void); static int count;
void enrol(void (*action)(void)) { actions[count++] = action; }
void run_all(void) { for (int at = 0; at < count; at++) actions[at](); }"""
MAIN = r"""#include <dlfcn.h>
#include <stdio.h>
void run_all(void);
int main(int count, char **words) {
    run_all();
    for (int at = 1; at < count; at++) {
        if (!dlopen(words[at], RTLD_NOW)) return fprintf(stderr, "%s\n", dlerror()), 4;
        run_all();
    }
}"""


def module(name: str, declarations: str, body: str, before_launch: str = "") -> str:
    return f"""{START}{declarations}
extern "C" __global__ void {name}(int *p) {{ {body}; }}
API void run_{name}() {{ {before_launch}; {name}<<<1, 1>>>(0); }}
__attribute__((constructor)) static void start() {{ enrol(run_{name}); }}"""


def sources() -> dict[str, str]:
    made = {}
    for n in range(PROGRAM + 1):
        own = f"""__device__ int variable{n}; __device__ int get{n}() {{ return variable{n}; }}
__device__ int pure{n}(int x) {{ __shared__ int tile[8]; tile[x] = x; printf("%d", x); return tile[1] + sinf(x); }}"""
        made[f"base{n}"] = module(f"base{n}", own, f"*p = get{n}()", f"cudaMemcpyToSymbol(variable{n}, 0, 4)")
        for m in range(n):
            made[f"code{n}_{m}"] = module(f"code{n}_{m}", f"__device__ int pure{m}(int);", f"*p = pure{m}(*p)")
            made[f"state{n}_{m}"] = module(f"state{n}_{m}", f"__device__ int get{m}();", f"*p = get{m}()")
        made[f"weak{n}"] = module(f"weak{n}", "", "*p = ++count()")
        box = f"struct Box{n} : Shape {{ __device__ int area(float) {{ return {n}; }} }};"
        made[f"maker{n}"] = module(f"maker{n}", box, f"*(Shape **)p = new Box{n}")
        made[f"caller{n}"] = module(f"caller{n}", "", "*p = (*(Shape **)p)->area(1)")
        uses = "__device__ int get_common(); API void set_common();"
        made[f"user{n}"] = module(f"user{n}", uses, "*p = get_common()", "set_common()")
    made["common"] = f"""{START}__device__ int common; __device__ int get_common() {{ return common; }}
API void set_common() {{ cudaMemcpyToSymbol(common, 0, 4); }}"""
    return made


def build_parts(directory: Path) -> None:
    """Libraries with odd numbers have hidden visibility. Each base module has a twin with LTO IR alone."""

    def make(*command: str) -> None:
        jobs.make(list(command), directory, "13.0")

    def compile_module(name: str) -> None:
        hidden = ["-Xcompiler=-fvisibility=hidden"] * (name.split("_")[0][-1] in "13")
        make("nvcc", "-arch=sm_90", "-Xcompiler=-fPIC", *hidden, "-dc", f"{name}.cu")
        if name.startswith("base"):
            lto = "-gencode=arch=compute_90,code=lto_90"
            make("nvcc", lto, "-Xcompiler=-fPIC", *hidden, "-dc", f"{name}.cu", "-o", f"{name}.lto.o")

    for name, text in sources().items():
        (directory / f"{name}.cu").write_text(text)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compile_module, sources()))
    texts = {"roster": ROSTER, "main": MAIN}
    texts |= {f"want{n}": f"void run_base{n}(void); void *want{n} = run_base{n};" for n in range(LIBRARIES)}
    for name, text in texts.items():
        (directory / f"{name}.c").write_text(text)
        make("gcc", "-fPIC", "-c", f"{name}.c")
    runtime = ["gcc", "-Wall", "-Wextra", "-Werror", "-fPIC", str(jobs.TESTS / "host/watching-runtime.c")]
    make(*runtime, "-shared", "-o", "libruntime.so")
    make(*runtime, "-fvisibility=hidden", "-c", "-o", "private.o")
    make("gcc", "-shared", "roster.o", "-o", "libroster.so")
    make("ar", "rcs", "libprivate.a", "private.o")
    make("ar", "rcs", "libcommon.a", "common.o")
    (directory / "exports.map").write_text("{ global: run_*; set_*; local: *; };")
    (directory / "few.map").write_text("V1 { global: run_*; local: *; };")


@dataclass
class Node:
    """A library, or the program."""

    number: int
    modules: list[str]
    needs: list[int]
    # ours, deferred, slim, apart, or with a device link made beforehand: open, or sealed by hidden symbols.
    maker: str = "ours"
    has_lto: bool = False
    has_private_runtime: bool = False
    options: list[str] = field(default_factory=list)

    def has(self, kind: str) -> bool:
        return any(name.startswith(kind) for name in self.modules)

    def hides_or_binds(self) -> bool:
        return any("version-script" in option or "symbolic" in option for option in self.options)


@dataclass
class Graph:
    libraries: list[Node]
    program: Node
    # The program is linked with --host-link.
    is_served: bool
    # The libraries that it opens, in turn.
    plugins: list[int]

    def nodes(self) -> list[Node]:
        return [*self.libraries, self.program]

    def shares_state(self) -> bool:
        def count(*kinds: str) -> int:
            return sum(any(node.has(kind) for kind in kinds) for node in self.nodes())

        has_calls = count("maker") > 0 and count("caller") > 0 and count("maker", "caller") > 1
        return count("state") > 0 or count("weak") > 1 or count("user") > 1 or has_calls

    def may_be_refused(self) -> bool:
        """Whether it has anything that the manual lists as an obstacle."""
        makers = {node.maker for node in self.libraries}
        has_private_runtime = any(node.has_private_runtime for node in self.nodes())
        if "slim" in makers or "deferred" in makers and (has_private_runtime or self.plugins or not self.is_served):
            return True
        if not self.shares_state():
            return False
        hides = any(node.hides_or_binds() for node in self.libraries)
        keeps_copies = sum(node.has("user") for node in self.nodes()) > 1 and hides
        starts = len(self.plugins) + bool(self.program.needs or self.program.modules)
        return (
            has_private_runtime
            or bool(makers & {"sealed", "apart"})
            or any(node.maker == "open" and node.hides_or_binds() for node in self.libraries)
            or keeps_copies
            or starts > 1
            or (not self.is_served and len(self.program.needs) > 1)
        )


def random_node(rng: random.Random, number: int, earlier: int, state_rate: float) -> Node:
    node = Node(number, [f"base{number}"], [])
    for other in range(earlier):
        kinds = [kind for kind, rate in (("code", 0.4), ("state", state_rate)) if rng.random() < rate]
        node.modules += [f"{kind}{number}_{other}" for kind in kinds]
        node.needs += [other] * bool(kinds)
    extras = [kind for kind in ("weak", "maker", "caller", "user") if rng.random() < state_rate / 2]
    node.modules += [f"{kind}{number}" for kind in extras]
    rng.shuffle(node.modules)
    rng.shuffle(node.needs)
    node.has_lto = rng.random() < 0.06
    node.options = [f"-fuse-ld={rng.choice(['bfd', 'gold', 'lld', 'mold'])}"]
    node.options += [rng.choice(["-Wl,--as-needed", "-Wl,--no-as-needed"])]
    node.options += [option for option in ("-Wl,--gc-sections", "-s") if rng.random() < 0.3]
    return node


def generate(seed: int) -> Graph:
    rng = random.Random(seed)
    count, state_rate = rng.randint(2, LIBRARIES), rng.choice([0, 0.2, 0.45, 0.45])
    is_rough = rng.random() < 0.4
    libraries = [random_node(rng, number, number, state_rate) for number in range(count)]
    for node in libraries:
        makers = ["ours"] * 7 + ["deferred"] + ["slim", "apart"] * is_rough
        node.maker = rng.choice(makers + ["open", "open", *["sealed"] * is_rough] * (not node.needs))
        node.has_private_runtime = rng.random() < (0.15 * is_rough if state_rate else 0.4)
        node.options += rng.choice([[], [], ["-Wl,--version-script=exports.map"], ["-Wl,--version-script=few.map"]])
        node.options += ["-Wl,-Bsymbolic"] * (rng.random() < 0.2)
        node.options += [f"-Wl,-soname,lib{node.number}.so"] * (rng.random() < 0.5)
    way = rng.choice(["own kernels", "own kernels", "served", "plain", "plugins", "plugins", "both"])
    has_kernels = way in ("own kernels", "both")
    program = random_node(rng, PROGRAM, count, state_rate)
    if not has_kernels:
        program.modules, program.needs = [], []
    program.options += ["-no-pie"] * (rng.random() < 0.2)
    chosen = rng.sample(range(count), rng.randint(1, count))
    plugins = chosen if way in ("plugins", "both") else []
    program.needs += [number for number in chosen if not plugins and number not in program.needs]
    return Graph(libraries, program, way not in ("plain", "plugins"), plugins)
