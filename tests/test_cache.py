"""The cache of compile results: what its key covers, and that trouble with it costs only time."""

import base64
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import OURS, PTX_HEADER, ROOT, SOURCES, TOOLKIT, assert_links_like_nvlink, compile_cuda, link, run

from kit.generating import jobs

LTO = ["-dlto", f"-nvvmpath={TOOLKIT}/nvvm"]
KERNEL = ".visible .entry k(.param .u64 p) {{ .reg .u64 a; ld.param.u64 a, [p]; st.u32 [a], {}; }}"


def counts(*arguments, cache=("--cache-dir=cache",), **options):
    """For each kind of job, how many were reused and how many compiled. The output is checked against a link without a cache."""
    plain = link(*arguments, "--cache-dir=", **options)
    os.rename("out.cubin", "plain.cubin")
    done = link(*arguments, *cache, "-v", **options)
    run(ROOT / "tools/cubin-diff", "plain.cubin", "out.cubin")
    assert set(plain.stderr.splitlines()) <= set(done.stderr.splitlines())
    rows = re.findall(r"cache: (.*): (\d+) reused, (\d+) compiled", done.stderr)
    return {purpose: (int(reused), int(compiled)) for purpose, reused, compiled in rows}


def is_hit(*arguments, **options):
    found = counts(*arguments, **options)
    assert found
    return not any(compiled for _, compiled in found.values())


def entries():
    return list(Path("cache/v1").iterdir())


@pytest.fixture
def ptx():
    Path("a.ptx").write_text(PTX_HEADER + KERNEL.format(1))
    assert not is_hit("a.ptx") and is_hit("a.ptx")


@pytest.fixture(scope="session")
def built_lto(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lto")
    for name, factor in [("other", 2), ("edited", 3)]:
        (directory / "other.cu").write_text(f"__global__ void other(float* p) {{ *p /= p[{factor}]; }}\nvoid go() {{ other<<<1, 1>>>(0); }}")
        run("nvcc", "-arch=lto_90", "-dc", "other.cu", "-o", f"{name}.o", cwd=directory)
    run("nvcc", "-arch=lto_90", "-dc", *SOURCES, cwd=directory)
    return directory


@pytest.fixture
def lto(built_lto):
    shutil.copytree(built_lto, ".", dirs_exist_ok=True)
    arguments = [*LTO, "main.o", "scale.o", "other.o"]
    assert counts(*arguments)["partition"] == (0, 2) and counts(*arguments) == {"LTO result": (1, 0)}
    return arguments


def test_key_covers_the_content_but_not_the_name(ptx):
    shutil.copy("a.ptx", "b.ptx")
    assert is_hit("b.ptx")
    Path("a.ptx").write_text(PTX_HEADER + KERNEL.format(2))
    assert not is_hit("a.ptx")


def test_key_covers_options_and_target(ptx):
    for option in ["-Xptxas=-O0", "-maxrregcount=24", "-g", "-device-stack-protector=true"]:
        assert not is_hit("a.ptx", option), option
    assert not is_hit("a.ptx", arch="sm_90a")


def test_key_covers_the_assembler(ptx):
    Path("ptxas").touch(0o755)
    for level in (0, 3):
        Path("ptxas").write_text(f'#!/bin/sh\nexec {TOOLKIT}/bin/ptxas -O{level} "$@"\n')
        assert not is_hit("a.ptx", "--ptxas=./ptxas") and is_hit("a.ptx", "--ptxas=./ptxas")


def test_lto_key_covers_each_part(lto):
    newer = jobs.toolkit("13.5")
    changes = [["-Xnvvm=-ftz=1"], ["-Xptxas=-O1"], ["-maxrregcount=24"], ["--kernels-used=other"], ["--ignore-host-info"]]
    changes += [["--force-partial-lto"], [f"--ptxas={newer}/bin/ptxas"], [f"--cuda-home={newer}"]]
    for change in changes:
        assert not is_hit(*lto, *change), change
    assert not is_hit(*lto, arch="sm_100")


def test_edit_compiles_one_partition(lto):
    os.rename("edited.o", "other.o")
    assert counts(*lto)["partition"] == (1, 1)


def test_edit_of_a_module_that_lends_only_a_name(lto):
    """The first module with `powf` keeps that name, so the optimiser must see it before the second."""

    def module(name, value):
        source = f"__global__ void {name}(float* p) {{ *p = {value}; }}\nvoid go_{name}() {{ {name}<<<1, 1>>>(0); }}"
        return compile_cuda(name, source, "-arch=lto_90", "-dc")

    arguments = [*lto, module("first", "powf(p[1], p[2])"), module("second", "powf(p[3], p[4])")]
    counts(*arguments)
    module("first", "powf(p[1], p[5])")
    assert counts(*arguments)["partition"] == (3, 1)
    module("first", "p[1]")
    assert counts(*arguments)["partition"] == (2, 2)


def test_weak_copy_in_a_module_that_lends_a_name_is_part_of_the_key(lto):
    """At first one object is older than the header that both include."""

    def module(name, factor):
        header = f"static __device__ float f() {{ return {factor}; }}\ninline __device__ float g() {{ return f(); }}\n"
        source = f"__global__ void {name}(float* p) {{ *p = powf(p[1], p[2]) * g(); }}\nvoid go_{name}() {{ {name}<<<1, 1>>>(0); }}"
        return compile_cuda(name, header + source, "-arch=lto_90", "-dc")

    arguments = [*lto, module("first", 3), module("second", 5)]
    counts(*arguments)
    module("first", 5)
    assert counts(*arguments)["partition"] == (2, 2)


INLINE_BODIES = [("x = expf(x + N * 0.07f);", 0), ("x = tanhf(x + N * 0.07f);", 0), ("for (int i = 0; i < n; i++) y = y * y + x + N;", 0)]
INLINE_BODIES += [("float few[3] = {x, y, N}; y = few[n & 1];", 0)]
INLINE_BODIES += [("for (int i = 0; i < 5; i++) y = y * y + x + N;", 2), ("y = n > 2 ? y * x + N : y / x;", 2)]


@pytest.mark.parametrize(("body", "partitions"), INLINE_BODIES)
def test_inline_function_that_one_partition_would_call_with_constants(body, partitions):
    """Alone, the second module would have them put in before the inlining, which gives the first three other code.

    The fourth keeps an array in memory, whose place depends on when it is inlined.
    """

    def module(name, arguments):
        calls = "".join(f"p[{at}] = f<{at}>({arguments}); " for at in range(24))
        source = f"template <int N> __device__ float f(float x, float y, int n) {{ {body} return x + y; }}\n"
        source += f"__global__ void {name}(float* p) {{ {calls} }}\nvoid go_{name}() {{ {name}<<<1, 1>>>(0); }}"
        return compile_cuda(name, source, "-arch=lto_90", "-dc")

    found = counts(*LTO, module("varying", "p[90], p[91], p[92]"), module("constant", "0.3f, p[91], 3"))
    assert found.get("partition", (0, 0)) == (0, partitions)


HEADERS_WITH_PRIVATE_ITEMS = {
    "function": ("inline __noinline__ __device__ float f(float x) { return expf(x) - 42; }", "expf(*p)", "f(3)"),
    "variable": ("static __device__ float own;\ninline __device__ float f(float x) { return own = x; }", "own", "f(*p)"),
    "forced": ("static __device__ float own;\n__forceinline__ __device__ float f(float x) { return own = x; }", "own", "f(*p)"),
}


@pytest.mark.parametrize("sm", [90, 120])
@pytest.mark.parametrize("kind", HEADERS_WITH_PRIVATE_ITEMS)
def test_inline_function_brings_the_private_items_of_its_first_module(kind, sm):
    """The first module's copy of `f` is taken although only dead code calls it there, so both kernels use one `expf` or `own`."""
    header, first, second = HEADERS_WITH_PRIVATE_ITEMS[kind]

    def module(name, value, rest=""):
        source = f"{header}\n__global__ void {name}(float* p) {{ *p = {value}; }}\nvoid go_{name}() {{ {name}<<<1, 1>>>(0); }}\n"
        return compile_cuda(name, source + rest, f"-arch=lto_{sm}", "-dc")

    modules = [module("first", first, "__device__ float dead(float x) { return f(x); }"), module("second", second), module("apart", "1")]
    assert counts(*LTO, *modules, arch=f"sm_{sm}")["partition"] == (0, 2)


NEVER_INLINED = ["inline __noinline__ __device__ float f(float x) { return x * 2; }"]
NEVER_INLINED += ["static __noinline__ __device__ float g(float x) { return x * 2; }\ninline __device__ float f(float x) { return g(x); }"]


@pytest.mark.parametrize("sm", [90, 120])
@pytest.mark.parametrize("header", NEVER_INLINED, ids=["itself", "callee"])
def test_function_that_stays_in_the_program_although_each_partition_folds_it(header, sm):
    """The optimisers of these targets word their remarks differently."""
    source = "\n__global__ void k{0}(float* p) {{ *p = f({0}); }}\nvoid go{0}() {{ k{0}<<<1, 1>>>(0); }}"
    for text, is_whole in [(header, True), (header.replace("__noinline__", ""), False)]:
        modules = [compile_cuda(f"m{at}", text + source.format(at), f"-arch=lto_{sm}", "-dc") for at in (1, 2)]
        assert ("whole program" in counts(*LTO, *modules, arch=f"sm_{sm}")) == is_whole


@pytest.mark.parametrize("sm", [90, 120])
def test_copies_of_a_function_are_compared_despite_the_alignment_of_a_struct(sm):
    """For sm_120, the whole program aligns `Trio` in another way than a module does."""

    def module(name, value):
        source = "struct Trio { float a, b, c; };\ninline __device__ float pick(Trio t) { return t.a / t.b + t.c; }\n"
        source += f"inline __device__ float f(float x) {{ return pick({{2, {value}, x}}); }}\n"
        source += f"__global__ void {name}(float* p) {{ *p = f(*p); }}\nvoid go_{name}() {{ {name}<<<1, 1>>>(0); }}"
        return compile_cuda(name, source, f"-arch=lto_{sm}", "-dc")

    first = module("first", 3)
    assert "whole program" not in counts(*LTO, first, module("same", 3), arch=f"sm_{sm}")
    assert "whole program" in counts(*LTO, first, module("other", 5), arch=f"sm_{sm}")


def family(name, body, header, sm=90):
    """Eight static kernels. Where a module has nothing else, nvcc puts its process number into the names."""
    launches = "".join(f"{name}<{at}><<<1, 1>>>(0);" for at in (5, 2, 7, 0, 3, 6, 1, 4))
    source = f"template <int N> static __global__ void {name}(float* p) {{ {body} }}\nvoid go_{name}() {{ {launches} }}"
    return compile_cuda(name, header + source, f"-arch=lto_{sm}", "-dc")


def said_of_jobs(*arguments):
    """The counts, and the command of each job that was started."""
    environment = os.environ | {"NVLINK_RS_INTERNAL": "1", "TMPDIR": "."}
    return link(*arguments, "--cache-dir=cache", "-v", "--verbose-keep", env=environment).stderr


def test_edit_leaves_the_other_partitions_and_their_batches_alone(lto):
    """The second module takes `g` from the first, and with it a static function whose name the edit changes."""
    header = "static __device__ float f(float x) { return x + 1; }\ninline __device__ float g(float x) { return f(x); }\n"
    header += "extern __shared__ float dynamic[];\n"
    body = "*p = g(expf(p[N])) + dynamic[{}];"
    arguments = [*lto, family("first", body.format(1), header), family("second", body.format(2), header)]
    counts(*arguments)
    family("first", body.format(3), header)
    said = said_of_jobs(*arguments)
    assert "partition: 3 reused, 1 compiled" in said
    compiled = "".join(Path(path).read_text() for path in re.findall(r"^ptxas .* (\S+)$", said, re.M))
    kernels = re.findall(r"\.entry \w+_Z\d+([a-z]+)", compiled)
    assert kernels == ["first"] * 8


def stamped(name, value):
    """Its static names end in a hash of the name of its first external function, which `value` changes."""
    source = "static __device__ float table[9];\nstatic __shared__ float tile[9];\n"
    source += "static __noinline__ __device__ float f(float x) { return table[(int)x]++; }\n"
    source += "static __global__ void shares(float* p) { tile[threadIdx.x] = *p; *p = tile[1]; }\n"
    source += "template <int N> static __global__ void k(float* p) { for (int i = 0; i < 30; i++) *p /= f(expf(p[i + N])); }\n"
    launches = "".join(f"k<{at}><<<1, 1>>>(0);" for at in range(8))
    source += f"void launch_all_of_{value}() {{ {launches} shares<<<1, 1>>>(0); }}"
    compile_cuda(name, source, "-arch=lto_90", "-dc", "-o", f"{value}.o")
    return f"{value}.o"


def test_batches_are_reused_when_only_the_stamp_in_static_names_changes():
    others = [*LTO, stamped("one", "first"), f"-L{TOOLKIT}/lib", "-lcudadevrt"]
    batches = counts(*others, stamped("two", "before"))["batch of kernels"][1]
    assert counts(*others, stamped("two", "after"))["batch of kernels"] == (batches, 0) and batches > 2
    assert_links_like_nvlink(*others, "after.o", env=os.environ | {"NVLINK_RS_CACHE_DIR": "cache"})
    # Two compiles of one file differ only in their stamps.
    assert "whole PTX" not in counts(*others, "before.o", "after.o")


def test_rehearsal_of_a_heavy_edit_leaves_the_output_alone(lto):
    """The slice gets a constant that the whole partition does not: only its kernels pass `scale` a 3."""
    header = "static __noinline__ __device__ float scale(float x, int n) { return x * n; }\n"
    steps = "".join(f"p[{at}] = p[{at} + 1] * p[N] + {at}; " for at in range(250))
    arguments = [*lto, family("heavy", f"{steps} *p = scale(*p, N == 1 || N == 4 ? 3 : N);", header)]
    counts(*arguments)
    family("heavy", f"{steps} *p = scale(*p + 1, N == 1 || N == 4 ? 3 : N);", header)
    said = said_of_jobs(*arguments, "--threads=3")
    assert "partition: 2 reused, 1 compiled" in said and "whole program" not in said
    optimised = [line for line in said.splitlines() if line.startswith("nvJitLink") and "-O0" not in line]
    assert len(optimised) == 2 and is_hit(*arguments)


@pytest.mark.parametrize("sm", [80, 90, 120])
def test_kernels_and_tables_that_the_pieces_leave_out_come_back(sm):
    """The survey of the program skips most of a family, and a batch skips the values of the tables that it does not read."""
    table = "__device__ int {}_table[64] = {{0, 0, 300, 4, 5, 6, 7, 8}};\n"
    body = 'for (int i = 0; i < 9; i++) *p /= expf(p[i + N]); *p += {}_table[(int)*p]++; if (N == 3) printf("%f", *p);'
    sources = [family(name, body.format(name), "#include <stdio.h>\n" + table.format(name), sm) for name in ("one", "two", "three")]
    arguments = [*LTO, *sources, f"-L{TOOLKIT}/lib", "-lcudadevrt"]
    found = counts(*arguments, arch=f"sm_{sm}")
    assert found["partition"] == (0, 3) and not {"whole program", "whole PTX"} & set(found)
    assert_links_like_nvlink(*arguments, arch=f"sm_{sm}", env=os.environ | {"NVLINK_RS_CACHE_DIR": "cache"})


def test_survey_after_an_edit_skips_what_the_other_partitions_have_inlined():
    """Each kernel has a `step` of its own. Through it, some reach a function that stays, and a string that every module has."""
    header = "#include <stdio.h>\ntemplate <int N> static __noinline__ __device__ float stays(float x) { return x * N + 1; }\n"
    header += "template <int N> static __device__ float step(float x) {\n"
    header += 'if constexpr (N == 3) x = stays<N>(x); if constexpr (N % 2) printf("%f", x); return x + N; }\n'
    modules = [family(name, "*p = step<N>(*p);", header) for name in ("one", "two", "three")]
    arguments = [*LTO, *modules, f"-L{TOOLKIT}/lib", "-lcudadevrt"]
    before = said_of_jobs(*arguments)
    family("two", "*p = step<N>(p[1]);", header)
    after = said_of_jobs(*arguments)
    assert "partition: 2 reused, 1 compiled" in after and "whole" not in after
    # A prefix takes in the whole family at first. Then its two ends are enough, and the one that calls `stays`.
    surveys = [re.search(r"-host-ref-ik=(\S+).* -O0", said)[1] for said in (before, after)]
    assert [re.findall(r"threeILi(\d)", survey) for survey in surveys] == [[], ["3", "4", "5"]]
    assert_links_like_nvlink(*arguments, env=os.environ | {"NVLINK_RS_CACHE_DIR": "cache"})


def test_hit_repeats_warnings_under_the_new_name():
    for name in ("a.ptx", "b.ptx"):
        Path(name).write_text(PTX_HEADER + ".visible .entry k() .minnctapersm 2 { ret; }")
        assert "minnctapersm" in link(name, "--cache-dir=cache").stderr
    assert is_hit("b.ptx")


@pytest.mark.parametrize("damage", ["cut", "flip", "empty", "swap", "writable", "pipe"])
def test_damaged_entry_is_compiled_again(ptx, damage):
    stored = {path: path.read_bytes() for path in entries()}
    for (path, data), other in zip(stored.items(), reversed(stored.values()), strict=True):
        flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
        path.write_bytes({"cut": data[:-1], "flip": flipped, "empty": b"", "swap": other}.get(damage, data))
        if damage == "writable":
            path.chmod(0o666)
        elif damage == "pipe":
            path.unlink()
            os.mkfifo(path)
    assert not is_hit("a.ptx") and is_hit("a.ptx")


def test_entries_are_private(ptx):
    assert {path.stat().st_mode & 0o077 for path in [Path("cache"), Path("cache/v1"), *entries()]} == {0}


@pytest.mark.parametrize("directory", ["/proc/self/cache", "a.ptx"])
def test_unusable_directory(ptx, directory):
    assert counts("a.ptx", cache=[f"--cache-dir={directory}"]) == {"PTX module": (0, 1)}


def test_no_room_for_an_entry():
    """The cubin and the messages each fit under the limit on files, and the entry with both does not."""
    noise = random.Random(1).randbytes(40000)
    Path("a.ptx").write_text(f"{PTX_HEADER}.visible .global .b8 noise[] = {{{','.join(map(str, noise[:20000]))}}};")
    Path("said").write_bytes(base64.b64encode(noise[20000:]))
    Path("ptxas").write_text(f'#!/bin/sh\n{TOOLKIT}/bin/ptxas "$@"\ncat said >&2\nprlimit --pid $PPID --fsize=30000\n')
    Path("ptxas").chmod(0o755)
    for _ in range(2):
        assert not is_hit("a.ptx", "--ptxas=./ptxas") and not [*Path("cache/v1").glob("new-*")]


def test_parallel_and_killed_links_share_it(lto):
    shutil.rmtree("cache")
    links = [subprocess.Popen([OURS, "-arch=sm_90", *lto, "--cache-dir=cache", "-o", f"{at}.cubin"]) for at in range(5)]
    while not Path("cache/v1").exists():
        assert any(each.poll() is None for each in links)
    links[4].kill()
    assert [each.wait() for each in links][:4] == [0] * 4
    assert {Path(f"{at}.cubin").read_bytes() for at in range(4)} == {Path("out.cubin").read_bytes()}
    assert is_hit(*lto)


def test_oldest_entries_are_pruned(ptx):
    old, stray = Path("cache/v1", "0" * 64), Path("cache/v1/notes.txt")
    for path in (old, stray):
        path.write_bytes(bytes(1 << 20))
        os.utime(path, (1, 1))
    link("a.ptx", "-g", "--cache-dir=cache", "--cache-size=1")
    assert not old.exists() and stray.exists() and is_hit("a.ptx")


def test_ways_to_switch_it_on(ptx):
    assert counts("a.ptx", cache=[]) == {}
    assert is_hit("a.ptx", cache=[], env=os.environ | {"NVLINK_RS_CACHE_DIR": "cache"})
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, "--cache-dir=cache")
    assert is_hit("a.ptx", cache=[], linker="cuda/bin/nvlink")
    assert "ptxas (cached)" in link("a.ptx", "--cache-dir=cache", "--time=-").stdout


def test_lto_output_does_not_depend_on_threads(lto):
    outputs = set()
    for threads in (1, 2, 5):
        link(*lto, f"--threads={threads}", f"--cache-dir=cache{threads}")
        outputs.add(Path("out.cubin").read_bytes())
    assert len(outputs) == 1


@pytest.mark.parametrize("sm", [80, 90, 120])
def test_batches_of_a_program_without_variables_are_joined(sm):
    """On sm_90 such a program has an empty writable segment."""
    kernels = (f"__global__ void k{at}(float* p) {{ for (int i = 0; i < 9; i++) *p /= expf(p[i + {at}]); }}\n" for at in range(24))
    source = compile_cuda("a", "".join(kernels), f"-arch=lto_{sm}", "-dc")
    arguments = [*LTO, "--ignore-host-info", source, f"-L{TOOLKIT}/lib", "-lcudadevrt"]
    found = counts(*arguments, arch=f"sm_{sm}")
    assert found["batch of kernels"][1] > 1 and "whole PTX" not in found
    assert_links_like_nvlink(*arguments, arch=f"sm_{sm}")
