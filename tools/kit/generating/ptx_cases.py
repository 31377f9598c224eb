"""Small programs that between them use each directive, state space and initialiser of PTX, and each thing on which
two modules can disagree. A case is a list of modules; `{{` and `}}` enclose a body that has some registers."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

REGISTERS = ".reg .b64 a, b, c; .reg .b32 r, v<4>; .reg .f32 f<4>; .reg .pred p; mov.u64 a, 4096; mov.u32 r, %tid.x;"
STORE = "st.volatile.global.u32 [a], r;"
STORE_B = "st.volatile.global.u64 [a], b;"
SYSTEM = ".extern .func (.param .b32 z) vprintf(.param .b64 x, .param .b64 y); .extern .func free(.param .b64 x);"
PRINT = "{ .param .b64 x, y; .param .b32 z; call (z), vprintf, (x, y); } "
FREE = "{ .param .b64 x; call free, (x); } "


class Case(NamedTuple):
    modules: list[str]
    links: bool = True
    targets: str = ".*"
    mode: str = ""
    releases: str = ".*"

    def texts(self, arch: str, version: str) -> list[str]:
        texts = []
        for text in self.modules:
            mode = self.mode or INDEPENDENT * text.startswith(INDEPENDENT)
            body = text.removeprefix(INDEPENDENT).replace("{{", f"{{ {REGISTERS}").replace("}}", " ret; }")
            texts.append(f".version {version}\n.target {arch}{mode}\n.address_size 64\n{body}\n")
        return texts

    def is_for(self, arch: str, release: str) -> bool:
        return bool(re.fullmatch(self.targets, arch[3:]) and re.fullmatch(self.releases, release))


def kernel(body: str = "", name: str = "k", head: str = "()", linkage: str = ".visible") -> str:
    return f"{linkage} .entry {name}{head} {{{{ {body} }}}}\n"


def function(body: str = "", name: str = "f", head: str = "()", linkage: str = ".visible") -> str:
    return f"{linkage} .func {name}{head} {{{{ {body} }}}}\n"


def load(name: str, space: str = "global") -> str:
    return f"ld{'' if space == 'const' else '.volatile'}.{space}.u32 r, [{name}]; {STORE}"


def jumps(count: int) -> str:
    targets = "".join(f"L{at}: add.u32 r, r, {at + 7}; {STORE}" for at in range(count))
    return f"T: .branchtargets {', '.join(f'L{at}' for at in range(count))}; brx.idx r, T; {targets}"


def holding(count: int) -> str:
    loads = "".join(f"ld.volatile.global.u32 q{n}, [a];" for n in range(count))
    return f".reg .b32 q<{count}>;{loads}" + "".join(f"st.volatile.global.u32 [a], q{n};" for n in range(count))


def called(body: str, before: str = "", **options: Any) -> Case:
    """A kernel, an idle one, and in another module a function with this body."""
    return Case([EXTERN + kernel("call f;") + kernel(name="idle"), before + function(body)], **options)


def refused(*modules: str, **options: Any) -> Case:
    return Case(list(modules), links=False, **options)


def accepted(*modules: str, **options: Any) -> Case:
    return Case(list(modules), **options)


def reaching(count: int, kind: str, use: Callable[[str], str]) -> list[str]:
    """A kernel that reaches `count` references in each of two functions."""
    modules = [EXTERN + ".extern .func g();" + kernel("call f; call g;") + kernel(name="idle")]
    for name in "fg":
        names = [f"{name}_{number}" for number in range(count)]
        declarations = "".join(f".visible .global .{kind} {each};" for each in names)
        modules.append(
            SHARED_TEXTURE * (kind == "samplerref") + declarations + function("".join(map(use, names)), name)
        )
    return modules


def fetch(texture: str, sampler: str = "") -> str:
    return f"tex.1d.v4.u32.s32 {{r, v1, v2, v3}}, [{texture}, {sampler and sampler + ','} {{r}}]; {STORE}"


def surface_store(surface: str) -> str:
    return f"sust.b.1d.b32.trap [{surface}, {{r}}], {{r}};"


def tensor_memory(group: int) -> str:
    return (
        f"tcgen05.alloc.cta_group::{group}.sync.aligned.shared::cta.b32 [r], 32;"
        f"tcgen05.dealloc.cta_group::{group}.sync.aligned.b32 r, 32;"
    )


EXTERN = ".extern .func f();"
SHARED_TEXTURE = ".global .texref t;"
INDEPENDENT = ", texmode_independent"
FROM_70, FROM_80, FROM_90, FROM_100 = r"[7-9]\d.?|\d{3}.?", r"[89]\d.?|\d{3}.?", r"90a?|\d{3}.?", r"\d{3}.?"
BEFORE_100 = r"\d\da?"
CUDA_13, BEFORE_13_3, FROM_13_3 = r"13\..", r"12\..|13\.[0-2]", r"13\.[3-9]"
# Later ones crash on these cases, or put garbage in an addend.
SOUND_PTXAS = r"12\..|13\.0"
INDIRECT = "ld.volatile.global.u64 b, [a]; T: .callprototype _ (); call b, T;"
HUNGRY = holding(60)
EARLY_LAUNCH = "griddepcontrol.launch_dependents;"
FRAME = ".local .b8 frame[%d]; ld.volatile.global.u64 b, [a]; mov.u64 c, frame; add.u64 b, b, c; st.local.u8 [b], 1;"
FRAME += f"ld.local.u8 r, [c]; {STORE}"
ALIASED = function(f"bar.sync 3; {HUNGRY} {FRAME % 64}", "g") + ".visible .func f(); .alias f, g;"
MALLOC = ".extern .func (.param .b64 o) malloc(.param .b64 n);"
CALL_MALLOC = ".param .b64 x; .param .b64 y; call (y), malloc, (x);"

COMMON = ".common .global .u32 g[5];" + kernel(load("g"))
OTHER = ".visible .global .u32 h;"
CASES = {
    # The system calls of a program's only kernel.
    "system-calls-of-one-kernel": accepted(SYSTEM + kernel(PRINT + FREE)),
    "system-call-that-a-callee-repeats": accepted(SYSTEM + function(PRINT) + kernel(f"{PRINT} {FREE} call f;")),
    "system-call-that-a-callee-adds": accepted(SYSTEM + function(FREE) + kernel(f"{PRINT} call f;")),
    # Aliases.
    "alias": accepted(ALIASED, EXTERN + kernel("call f;") + kernel(name="idle")),
    "alias-after-its-user": accepted(EXTERN + kernel("call f;") + kernel(name="idle"), ALIASED),
    "alias-in-one-module": accepted(ALIASED + kernel("call f;") + kernel(name="idle")),
    "alias-unused": accepted(ALIASED, kernel()),
    "alias-beside-its-target": accepted(ALIASED, EXTERN + ".extern .func g();" + kernel("call f; call g;")),
    "alias-target-alone": accepted(ALIASED, ".extern .func g();" + kernel("call g;")),
    "alias-address": accepted(ALIASED, EXTERN + ".global .u64 v = f;" + kernel(INDIRECT) + kernel(name="idle")),
    "alias-weak": accepted(ALIASED.replace(".visible .func f", ".weak .func f"), EXTERN + kernel("call f;")),
    "alias-of-a-local": refused(ALIASED.replace(".visible .func g", ".func g"), EXTERN + kernel("call f;")),
    "alias-with-callees": accepted(
        ".extern .func h(); .shared .u32 s;"
        + function(f"call h; {load('s', 'shared')}", "g")
        + ".visible .func f(); .alias f, g;",
        EXTERN + function(HUNGRY, "h") + kernel("call f;") + kernel(name="idle"),
    ),
    "alias-defined-twice": refused(ALIASED, function() + kernel("call f;")),
    # The driver's functions.
    "own-malloc": accepted(
        MALLOC + kernel(CALL_MALLOC), function(name="(.param .b64 o) malloc", head="(.param .b64 n)")
    ),
    "own-malloc-first": accepted(
        function(name="(.param .b64 o) malloc", head="(.param .b64 n)"), MALLOC + kernel(CALL_MALLOC)
    ),
    "own-free": accepted(
        ".extern .func free(.param .b64 n);" + kernel(".param .b64 x; call free, (x);"),
        function(name="free", head="(.param .b64 n)"),
    ),
    # Variables and their initialisers.
    "managed": called(load("m"), ".visible .global .attribute(.managed) .u32 m = 3;"),
    "managed-extern": accepted(
        ".extern .global .attribute(.managed) .u32 m;" + kernel(load("m")),
        ".visible .global .attribute(.managed) .u32 m;",
    ),
    "managed-in-one-module": refused(
        ".extern .global .u32 m;" + kernel(load("m")), ".visible .global .attribute(.managed) .u32 m;"
    ),
    "unified-variable": called(
        f"ld.global.u32 r, [u].unified; {STORE}",
        ".visible .global .attribute(.unified(1, 2)) .u32 u;",
        links=False,
        targets=FROM_90,
    ),
    "unified-function": refused(
        ".visible .func .attribute(.unified(1, 2)) f() {{ }} .global .u64 v = f;"
        + kernel(f"mov.u64 b, f; {STORE_B} {INDIRECT}"),
        targets=FROM_90,
    ),
    "byte-masks": accepted(
        EXTERN + ".extern .global .u32 g; .extern .const .u32 n;"
        ".global .u8 v[] = {0xff(g), 0xff00(g+4), 0xff0000(generic(g)), 0xff000000(f), 0xff(n), 0xff00(generic(n))};"
        ".const .u8 w[] = {0xff(g), 0xff00000000000000(generic(g)), 0xff00(f), 0xff(n+1)};" + kernel(),
        ".visible .global .u32 g; .visible .const .u32 m, n = 3;" + function(),
    ),
    "narrow-pointers": accepted(
        ".extern .const .u32 n; .global .u32 v = n; .const .u32 w = n + 4;" + kernel(),
        ".visible .const .u32 m, n = 3;",
        releases=SOUND_PTXAS,
    ),
    "kernel-address": accepted(
        ".extern .entry other(); .global .u64 v = other; .const .u64 w = other;" + kernel() + kernel(name="idle"),
        kernel(name="other"),
    ),
    "vectors-and-matrices": called(
        load("m"),
        ".global .v4 .f32 v = {1.0, 2.0, 3.0, 4.0}; .global .u32 m[2][3] = { {1}, {2, 3} }; .const .v2 .f64 w;",
    ),
    "unsized-externs": accepted(
        ".extern .global .u32 g[]; .extern .const .u32 n[];" + kernel(load("g") + load("n+8", "const")),
        ".visible .global .u32 g[9]; .visible .const .u32 n[7];",
    ),
    "function-scope-variables": called(f".global .u32 g = 1; .const .u32 n = 2; {load('g')} {load('n', 'const')}"),
    "weak-extern-never-defined": accepted(
        ".weak .global .u32 w; .common .global .u32 m;" + kernel(load("w") + load("m"))
    ),
    "shared-address": called(f"mov.u32 r, s; {STORE} cvta.shared.u64 b, s; {STORE_B}", ".shared .u32 s;"),
    "generic-constant": called(f"cvta.const.u64 b, n; {STORE_B} ld.u32 r, [b]; {STORE}", ".const .u32 n = 1;"),
    # Parameters and calls.
    "large-parameters": accepted(
        kernel(f"ld.param.u32 r, [x+20000]; {STORE}", head="(.param .align 4 .b8 x[30000], .param .u32 y)"),
        targets=FROM_70,
    ),
    "parameter-address": accepted(
        kernel(
            f"mov.u64 b, x; ld.volatile.global.u64 c, [a]; add.u64 b, b, c; ld.param.u32 r, [b]; {STORE} cvta.param.u64 b, x; {STORE_B}",
            head="(.param .align 4 .b8 x[64])",
        ),
        targets=FROM_70,
    ),
    "pointer-parameters": accepted(
        kernel(
            head="(.param .u64 .ptr .global .align 16 x, .param .u32 .ptr .shared .align 4 y, .param .u64 .ptr .const z)"
        )
    ),
    "variadic": accepted(
        ".extern .func f(.param .b32 n, .param .align 4 .b8 rest[]);"
        + kernel(".param .b32 x; .param .align 4 .b8 y[8]; call f, (x, y);"),
        function(head="(.param .b32 n, .param .align 4 .b8 rest[])"),
    ),
    "register-parameters": accepted(
        ".extern .func (.reg .b32 o) f(.reg .b32 n);" + kernel(f"call (r), f, (r); {STORE}"),
        function("add.u32 o, n, 1;", "(.reg .b32 o) f", "(.reg .b32 n)"),
    ),
    "noreturn": accepted(".extern .func f() .noreturn;" + kernel("call f;"), ".visible .func f() .noreturn { trap; }"),
    "noreturn-in-one-module": accepted(EXTERN + kernel("call f;"), ".visible .func f() .noreturn { trap; }"),
    "call-targets": accepted(
        EXTERN
        + function(name="g")
        + kernel("ld.volatile.global.u64 b, [a]; T: .calltargets f, g; call b, T;")
        + kernel(name="idle"),
        function(HUNGRY),
    ),
    "call-table": accepted(
        EXTERN
        + function(name="g")
        + ".global .u64 table[2] = {f, g};"
        + kernel("ld.volatile.global.u64 b, [table]; call b, table;")
        + kernel(name="idle"),
        function(HUNGRY),
    ),
    "preserved-registers": accepted(
        ".extern .func f() .abi_preserve 8 .abi_preserve_control 2;" + kernel("call f;"),
        function(head="() .abi_preserve 8 .abi_preserve_control 2"),
        targets=FROM_80,
        releases=CUDA_13,
    ),
    "alloca": called(
        f"stacksave.u64 c; ld.volatile.global.u64 b, [a]; alloca.u64 b, b, 16; st.local.u32 [b], r; cvta.local.u64 b, b; {STORE_B} stackrestore.u64 c;"
    ),
    # Directives of kernels.
    "launch-bounds": accepted(
        kernel(head="() .maxntid 128 .minnctapersm 2"), kernel(name="other", head="() .reqntid 32, 2")
    ),
    "clusters": accepted(
        kernel(head="() .explicitcluster .reqnctapercluster 2"),
        kernel(name="other", head="() .maxclusterrank 4"),
        targets=FROM_90,
    ),
    "blocks-are-clusters": accepted(
        kernel(head="() .blocksareclusters .reqntid 32 .reqnctapercluster 2"), targets=FROM_90, releases=CUDA_13
    ),
    "pragmas": called('.pragma "nounroll"; .pragma "frequency 10";' + STORE),
    "lines": called(f".loc 1 3 0\n{STORE}", '.file 1 "a.cu"\n'),
    "dwarf": accepted(
        EXTERN
        + ".global .u32 g;"
        + kernel("L: call f;")
        + ".section .debug_info { .b64 g\n.b64 k\n.b32 .debug_abbrev\n.b64 L\n} .section .debug_abbrev { .b8 0\n}",
        function() + ".section .debug_info { .b32 .debug_abbrev+1\n.b64 f\n} .section .debug_abbrev { .b8 0, 0\n}",
    ),
    # Instructions that leave attributes.
    "special-registers": called(
        "".join(
            f"mov.u32 r, %{name}; {STORE}"
            for name in "envreg3 dynamic_smem_size total_smem_size ctaid.z nsmid clock".split()
        )
        + f"mov.u64 b, %gridid; {STORE_B}"
    ),
    "reserved-shared": called(
        "".join(f"mov.u32 r, %reserved_smem_offset_{name}; {STORE}" for name in "begin end cap 0 1".split()),
        targets=FROM_80,
    ),
    "graph": called(f"mov.u64 b, %current_graph_exec; {STORE_B}"),
    "traps": called("pmevent 1; brkpt; setp.eq.u32 p, r, 0; @p exit; trap;"),
    "device-fence": accepted(kernel(f"{STORE} membar.gl; {STORE}")),
    "atomics": called(f"atom.sys.global.add.u32 r, [a], 1; membar.sys; {STORE}", targets="[6-9].*|1.*"),
    "half-atomics": called(
        ".reg .b16 h; mov.b16 h, 0; atom.global.add.noftz.f16 h, [a], h; atom.global.cas.b16 h, [a], h, h; st.global.b16 [a], h;",
        targets=FROM_70,
        releases=SOUND_PTXAS,
    ),
    "warp": called(
        f"shfl.sync.idx.b32 r, r, 0, 31, r; bar.warp.sync r; match.any.sync.b32 r, r, r; nanosleep.u32 r; {STORE}",
        targets=FROM_70,
    ),
    "barrier-in-a-register": called("bar.sync r; barrier.arrive 2, 64;"),
    "mbarriers": called(
        "mbarrier.init.shared.b64 [m], 4; mbarrier.arrive.shared.b64 b, [m]; cp.async.ca.shared.global [m], [a], 8; cp.async.wait_all;",
        ".shared .align 8 .b64 m;",
        targets=FROM_80,
    ),
    "bulk-copies": called(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s], [a], 16, [m]; barrier.cluster.arrive; barrier.cluster.wait; griddepcontrol.launch_dependents; griddepcontrol.wait;",
        ".shared .align 16 .b8 s[16]; .shared .align 8 .b64 m;",
        targets=FROM_90,
    ),
    "early-launch-through-calls": accepted(
        EXTERN + function("call f;", "g") + kernel("call g;") + kernel(name="idle"),
        function(EARLY_LAUNCH),
        targets=FROM_90,
    ),
    "early-launch-through-a-pointer": accepted(
        EXTERN + ".global .u64 t = f;" + kernel(INDIRECT) + kernel(name="idle"), function(EARLY_LAUNCH), targets=FROM_90
    ),
    "early-launch-beside-a-sole-kernel": accepted(
        ".extern .func f(.param .b32 x); .global .u64 t = f;" + kernel(),
        function(EARLY_LAUNCH, head="(.param .b32 x)"),
        targets=FROM_90,
    ),
    "launch-control": called(
        "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [s], [m];",
        ".shared .align 16 .b8 s[16]; .shared .align 8 .b64 m;",
        targets=FROM_100,
    ),
    "register-reconfiguration": accepted(
        EXTERN + kernel("call f;", head="() .maxnreg 64") + kernel(name="idle"),
        function("setmaxnreg.dec.sync.aligned.u32 40;"),
        targets=r"\d+a",
    ),
    "tensor-memory": called(tensor_memory(1), targets="100a"),
    "tensor-memory-in-pairs": accepted(
        EXTERN + kernel(f"{tensor_memory(2)} call f;") + kernel(tensor_memory(1), "other"),
        function(tensor_memory(2)),
        targets="100a",
    ),
    "tensor-memory-mixed": refused(
        EXTERN + ".extern .func g();" + kernel("call f; call g;") + kernel(name="idle"),
        function(tensor_memory(1)),
        function(tensor_memory(2), "g"),
        targets="100a",
        releases=CUDA_13,
    ),
    "tensor-memory-mixed-in-dead-code": accepted(
        EXTERN + kernel("call f;") + kernel(name="idle"),
        function(tensor_memory(1)),
        function(tensor_memory(2), "g"),
        targets="100a",
    ),
    # Textures, samplers and surfaces.
    "texture-parameter": accepted(kernel(fetch("t"), head="(.param .texref t, .param .u64 x)")),
    "surface-parameter": accepted(kernel(surface_store("s"), head="(.param .u32 x, .param .surfref s)")),
    "sampler-parameter": accepted(
        kernel(fetch("t", "s"), head="(.param .texref t, .param .samplerref s)"), mode=INDEPENDENT
    ),
    "texture-parameter-beside-a-global": accepted(
        ".global .texref g;" + kernel(fetch("t") + fetch("g"), head="(.param .texref t)") + kernel(fetch("g"), "other")
    ),
    "texture-initialiser": called(
        fetch("t"), ".visible .global .texref t = {width = 4, filter_mode = linear, normalized_coords = 1};"
    ),
    "texture-extern": accepted(
        ".extern .global .texref t;" + kernel(fetch("t")), ".visible .global .texref t;" + kernel(fetch("t"), "other")
    ),
    "texture-never-defined": accepted(".extern .global .texref t;" + kernel(fetch("t"))),
    "texture-defined-twice": accepted(
        ".visible .global .texref t;" + kernel(fetch("t")), ".visible .global .texref t;" + kernel(fetch("t"), "other")
    ),
    "texture-handle": called(
        f"mov.u64 b, t; {STORE_B} txq.width.b32 r, [t]; {STORE} istypep.texref p, b; @p {STORE}", SHARED_TEXTURE
    ),
    "surface": called(
        surface_store("s") + f"suq.width.b32 r, [s]; {STORE} mov.u64 b, s; {STORE_B}", ".visible .global .surfref s;"
    ),
    "sampler": called(
        fetch("t", "s") + fetch("t", "u"),
        SHARED_TEXTURE
        + ".global .samplerref s; .visible .global .samplerref u = {addr_mode_0 = clamp_to_border, filter_mode = nearest};",
        mode=INDEPENDENT,
    ),
    "sampler-in-kernels": accepted(
        SHARED_TEXTURE
        + ".global .samplerref s = {force_unnormalized_coords = 1}; .global .surfref u;"
        + kernel(fetch("t", "s") + surface_store("u") + f"txq.filter_mode.b32 r, [s]; {STORE}"),
        SHARED_TEXTURE + ".global .samplerref s;" + kernel(fetch("t", "s"), "other"),
        mode=INDEPENDENT,
    ),
    # Declarations that disagree.
    "kernel-called": refused(kernel(name="f"), EXTERN + kernel("call f;")),
    "kernel-called-first": refused(EXTERN + kernel("call f;"), kernel(name="f")),
    "function-launched": refused(function(), ".extern .entry f();" + kernel(f"mov.u64 b, f; {STORE_B}")),
    "weak-kernel-and-weak-function": refused(kernel(name="f", linkage=".weak"), function(linkage=".weak")),
    "kernel-and-function": refused(kernel(name="f"), function()),
    "function-and-variable": refused(EXTERN + kernel("call f;"), ".visible .global .u32 f;"),
    "variable-and-function": refused(".extern .global .u32 f;" + kernel(load("f")), function()),
    "texture-and-variable": refused(
        ".extern .global .u32 t;" + kernel(load("t")), ".visible .global .texref t;" + function(fetch("t"))
    ),
    "texture-and-surface": refused(
        ".extern .global .surfref t;" + kernel(surface_store("t")),
        ".visible .global .texref t;" + kernel(fetch("t"), "other"),
    ),
    "spaces": refused(".extern .const .u32 g;" + kernel(load("g", "const")), ".visible .global .u32 g;"),
    "dynamic-and-static-shared": accepted(
        ".extern .shared .u32 s[];" + kernel(load("s", "shared")), ".visible .shared .u32 s[4];"
    ),
    "alignments": accepted(
        ".extern .global .align 16 .u32 g;" + kernel(load("g")),
        ".global .u32 h; .visible .global .align 4 .u32 g;" + function(load("h")),
    ),
    "weak-sizes": refused(".weak .global .u32 g[2];" + kernel(load("g")), ".weak .global .u32 g[3];"),
    "common-and-constant": refused(".common .global .u32 g;" + kernel(load("g")), ".visible .const .u32 g;"),
    "common-then-zeros": accepted(COMMON, OTHER + ".visible .global .u32 g[5];"),
    "common-then-values": accepted(COMMON, OTHER + ".visible .global .u32 g[25] = {1};"),
    "common-then-weak": accepted(COMMON, OTHER + ".weak .global .u32 g[5];"),
    "common-then-more-zeros": refused(COMMON, OTHER + ".visible .global .u32 g[25];"),
    "weak-then-common": accepted(OTHER + ".weak .global .u32 g[5];", COMMON),
    "values-then-common": accepted(OTHER + ".visible .global .u32 g[25] = {1};", COMMON),
    "zeros-then-common": refused(OTHER + ".visible .global .u32 g[5];", COMMON, releases=BEFORE_13_3),
    "zeros-then-common-accepted": accepted(OTHER + ".visible .global .u32 g[5];", COMMON, releases=FROM_13_3),
    "local-kernels-of-one-name": accepted(kernel(STORE, linkage=""), kernel(HUNGRY, linkage="")),
    "pointer-to-a-later-weak-copy": accepted(
        function(STORE, linkage=".weak") + kernel(), function(STORE, linkage=".weak") + ".visible .global .u64 v = f;"
    ),
    "replaced-copy-with-a-jump-table": accepted(
        kernel(jumps(3) + HUNGRY, linkage=".weak"), kernel(jumps(3), linkage=".weak")
    ),
    "weak-copies-with-other-jump-tables": accepted(
        function(jumps(3), linkage=".weak") + kernel("call f;"), function(jumps(5), linkage=".weak")
    ),
    "results": refused(EXTERN + kernel("call f;"), function(name="(.param .b32 o) f")),
    "parameter-alignments": accepted(
        ".extern .func f(.param .align 4 .b8 x[16]);" + kernel(".param .align 4 .b8 y[16]; call f, (y);"),
        function(head="(.param .align 16 .b8 x[16])"),
    ),
    "weak-function-parameters": refused(
        function(linkage=".weak") + kernel("call f;"), function(head="(.param .b32 x)", linkage=".weak")
    ),
    "kernel-declaration-parameters": accepted(
        ".extern .entry other(.param .u64 x);" + kernel(f"mov.u64 b, other; {STORE_B}"), kernel(name="other")
    ),
    "weak-kernel-banks": refused(
        kernel(linkage=".weak"), kernel(head="(.param .u64 x)", linkage=".weak"), targets=BEFORE_100
    ),
    "weak-kernel-banks-when-replaced": refused(
        kernel(HUNGRY, linkage=".weak"), kernel(head="(.param .u64 x)", linkage=".weak"), targets=BEFORE_100
    ),
    "weak-and-strong-kernel-banks": accepted(kernel(linkage=".weak"), kernel(head="(.param .u64 x)")),
    "strong-and-weak-kernel-banks": accepted(kernel(), kernel(head="(.param .u64 x)", linkage=".weak")),
    "weak-kernel-parameters-of-one-size": accepted(
        kernel(head="(.param .u32 x, .param .u32 y)", linkage=".weak"), kernel(head="(.param .u64 x)", linkage=".weak")
    ),
    "weak-kernel-bounds": accepted(
        kernel(head="() .maxntid 64", linkage=".weak"), kernel(head="() .reqntid 32", linkage=".weak")
    ),
    "preserved-registers-differ": refused(
        ".extern .func f() .abi_preserve 8;" + kernel("call f;"),
        function(head="() .abi_preserve 4"),
        targets=FROM_80,
        releases=CUDA_13,
    ),
    "texture-modes": accepted(
        SHARED_TEXTURE + kernel(fetch("t")),
        INDEPENDENT + SHARED_TEXTURE + ".global .samplerref s;" + kernel(fetch("t", "s"), "other"),
    ),
    "texture-modes-without-textures": accepted(INDEPENDENT + kernel(), kernel(name="other")),
    # Limits of a kernel.
    "most-textures": accepted(*reaching(128, "texref", fetch)),
    "too-many-textures": refused(*reaching(129, "texref", fetch)),
    "most-surfaces": accepted(*reaching(16, "surfref", surface_store), targets=FROM_70),
    "too-many-surfaces": refused(*reaching(17, "surfref", surface_store)),
    "most-samplers": accepted(*reaching(16, "samplerref", lambda name: fetch("t", name)), mode=INDEPENDENT),
    "too-many-samplers": refused(*reaching(17, "samplerref", lambda name: fetch("t", name)), mode=INDEPENDENT),
    "deep-stack": accepted(
        EXTERN + kernel(f"{FRAME % 400000} call f;") + kernel(name="idle"), function(FRAME % 400000)
    ),
    "registers-against-threads": refused(
        EXTERN + kernel("call f;", head="() .maxntid 1024 .minnctapersm 2"), function(HUNGRY)
    ),
    "registers-of-caller-and-callee": refused(
        EXTERN + kernel("call f;", head="() .maxnreg 32"),
        ".extern .func g();" + function(holding(40) + "call g;"),
        function(HUNGRY, name="g"),
    ),
    "registers-against-required-threads": refused(
        EXTERN + kernel("call f;", head="() .reqntid 1024 .minnctapersm 2"), function(HUNGRY)
    ),
    "parameters-and-slots": accepted(
        SHARED_TEXTURE + kernel(fetch("t"), head="(.param .align 4 .b8 x[32764])"), targets=FROM_70
    ),
}
