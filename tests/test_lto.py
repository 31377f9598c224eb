"""The two modes of LTO: the bytes of the default, what thin LTO keeps apart or joins, and what an edit costs."""

import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import (
    LTO,
    NVLINK,
    OURS,
    ROOT,
    TOOLKIT,
    assert_links_like_nvlink,
    cases,
    compile_cuda,
    counts,
    enter_case,
    link,
    run,
)

from kit.benchmarking.benchmark import resources
from kit.generating.random_state import APART, BULK, JOINING, StateProgram
from kit.judging import thin_check, verify

RUNTIME = [f"-L{TOOLKIT}/lib", "-lcudadevrt"]
THIN = [*LTO, "--thin-lto"]
PROGRAM = """#include <stdio.h>
static __device__ float own[9] = {0, 0, 3};
static __constant__ float steps[3] = {1, 2, 3};
__device__ float NAME_table[9];
__constant__ double NAME_factor = 2;
static __shared__ float tile[9];
extern __shared__ __align__(64) float dynamic[];
extern "C" __noinline__ __device__ float z_NAME(float x) { return own[(int)x]++; }
static __noinline__ __device__ float a(float x) { return x / steps[(int)x]; }
template <int N> static __global__ void k(float* p) {
#pragma unroll
    for (int i = 0; i < 9 + N % 4 * 9; i++) *p /= expf(p[i + N]) + (N == 2 ? VALUE : 1);
    if (N % 2) *p = z_NAME(*p) + a(*p);
    if (N % 3 == 1) tile[threadIdx.x] = dynamic[N], *p = tile[1];
    if (N == 4) *p = NAME_table[N]++ * NAME_factor;
    if (N == 6) printf("NAME %f", *p);
    if (N == 8) free(p);
}
template <int... N> void go(float* p) { (k<N><<<1, 1>>>(p), ...); }
void FIRST(float* p) {
    go<0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11>(p);
    cudaMemcpyToSymbol(NAME_table, p, 4), cudaMemcpyToSymbol(NAME_factor, p, 4), cudaMemcpyToSymbol(steps, p, 4);
}
"""
# In a whole program, each of these makes one kernel's code depend on another kernel.
ENTANGLED = """__constant__ int early[4], table[100];
__device__ const int* slot;
__global__ void window(int* p) { *p = __isConstant(*p ? early : slot); }
__global__ void query(cudaTextureObject_t t, int* p) { asm("txq.width.b32 %0, [%1];" : "=r"(*p) : "l"(t)); }
__global__ void k(int* p) {
    asm volatile(".reg .b32 t1; mov.b32 t1, 111;");
    asm volatile("{ .reg .b32 t<2>; mov.b32 t1, 222; mov.b32 %0, t1; }" : "=r"(p[0]));
    asm volatile("mov.b32 %0, t1;" : "=r"(p[1]));
    p[2] = __fns(p[3], table[p[4]], 1);
}
void use() { window<<<1, 1>>>(0), query<<<1, 1>>>(0, 0), cudaMemcpyToSymbol(slot, "", 1); }
"""


def module(name, value=5, *flags, sm=90, before=""):
    source = before + PROGRAM.replace("FIRST", f"go_{name}").replace("NAME", name).replace("VALUE", str(value))
    return compile_cuda(name, source, f"-arch=lto_{sm}", "-dc", *flags)


def small(name, source, *flags):
    return compile_cuda(name, f"{source}\nvoid go_{name}() {{ {name}<<<1, 1>>>(0); }}", "-arch=lto_90", "-dc", *flags)


def notes(*arguments, **options):
    return re.findall(r"note +: (.*)", link(*arguments, "-v", **options).stderr)


@pytest.fixture(scope="session")
def built_pair(tmp_path_factory):
    directory, before = tmp_path_factory.mktemp("pair"), os.getcwd()
    os.chdir(directory)
    os.rename(module("one", "(N + 7.0f)", before="void first_function() {}\n"), "edited.o")
    module("one"), module("two")
    os.chdir(before)
    return directory


@pytest.fixture
def pair(built_pair):
    shutil.copytree(built_pair, ".", dirs_exist_ok=True)
    return ["one.o", "two.o", *RUNTIME]


def assert_has_nvlinks_bytes(*arguments, **options):
    for stale in Path().glob("*.c"):
        stale.unlink()
    assert_links_like_nvlink(*arguments, **options)
    run(ROOT / "tools/same-bytes", "reference.cubin", "out.cubin")


@pytest.mark.parametrize("sm", cases([120], [80]))
def test_default_has_nvlinks_bytes(sm):
    assert_has_nvlinks_bytes(*LTO, module("one", sm=sm), module("two", sm=sm), *RUNTIME, arch=f"sm_{sm}")


def test_default_has_nvlinks_bytes_with_any_options(pair):
    entangled = small("k", ENTANGLED)
    assert_has_nvlinks_bytes(*LTO, entangled, *RUNTIME, "--force-partial-lto")
    for options in ([], ["-Xptxas=-O0"], ["-split-compile=2"]):
        assert_has_nvlinks_bytes(*LTO, entangled, *pair, *options)


def test_default_gives_ptxas_the_optimisers_ptx_once(pair):
    run(OURS, "-arch=sm_90", *LTO, *pair, "--emit-ptx", "-o", "whole.ptx")
    given = thin_check.recorded_pieces([str(OURS), "-arch=sm_90", *LTO, *pair, "-o", "out.cubin"], Path.cwd())
    assert given == [Path("whole.ptx").read_text()]


def test_thin_leaves_function_bodies_as_they_are():
    """With one module, its job's PTX is the default's."""
    kernels = "".join(f'extern "C" __global__ void k{n}(float* p) {{ {BULK} *p = f(p) + n++; }}' for n in range(3))
    source = "__device__ int n; __noinline__ __device__ float f(float* p) { return *p ? p[1] / p[2] : 0; }" + kernels
    arguments = ["-arch=sm_90", *LTO, compile_cuda("k", source, "-arch=lto_90", "-dc"), "--ignore-host-info"]
    run(OURS, *arguments, "--emit-ptx", "-o", "whole.ptx")
    pieces = thin_check.recorded_pieces([str(OURS), *arguments, "--thin-lto", "-o", "out.cubin"], Path.cwd())
    bodies = [re.findall(r"(?ms)^\{$.*?^\}$", text) for text in (Path("whole.ptx").read_text(), *pieces)]
    assert [len(each) for each in bodies[1:]].count(2) == 3 and set(bodies[0]) == {
        it for each in bodies[1:] for it in each
    }
    assert not any(re.search(r"\.(visible|weak) \.func", piece) for piece in pieces)


@pytest.mark.parametrize("mode", [LTO, THIN], ids=["default", "thin"])
def test_output_follows_from_the_inputs_alone(pair, mode):
    outputs = set()
    for options in (["--threads=1"], ["--threads=5"], ["--cache-dir=cache"], ["--cache-dir=cache"]):
        link(*mode, *pair, *options)
        outputs.add(Path("out.cubin").read_bytes())
    assert len(outputs) == 1


def test_default_caches_both_results(pair):
    assert counts(*LTO, *pair)["whole PTX"] == (0, 1)
    found = counts(*LTO, *pair, "-Xptxas=-O1")
    assert (found["whole program"], found["whole PTX"]) == ((1, 0), (0, 1))
    assert_has_nvlinks_bytes(*LTO, "edited.o", *pair[1:], env=os.environ | {"NVLINK_RS_CACHE_DIR": "cache"})


def test_thin_edit_compiles_one_module(pair):
    before = counts(*THIN, *pair)
    found = counts(*THIN, "edited.o", *pair[1:])
    assert before["thin job"] == (0, 2) and found["survey of a module"] == found["thin job"] == (1, 1)
    assert all(found["piece of a thin job"])


def test_a_random_seed_keeps_an_unchanged_file_in_the_cache():
    """Without it nvcc puts its process number into the static names of a file that defines no global symbol."""
    source = "static __global__ void k(int* p) { *p = 1; } static struct Go { Go() { k<<<1, 1>>>(0); } } go;"
    for flags, is_hit in [([], False), (["-frandom-seed=1"], True)]:
        for _ in range(2):
            found = counts(*THIN, compile_cuda("k", source, "-arch=lto_90", "-dc", *flags))
        assert (found == {"LTO result": (1, 0)}) == is_hit


def test_whole_step_compiles_its_targets_side_by_side():
    """Each ptxas waits until it has seen the other start."""
    warns = (
        "__global__ void k(int* p) { int a[64]; a[p[0]] = 1; a[p[1]] = 2; *p = a[p[2]]; } void go() { k<<<1, 1>>>(0); }"
    )
    inputs = [compile_cuda("k", warns, "-arch=lto_80", "-dc"), "--targets=sm_80,sm_90", "--fatbin=out", "-Xptxas=-v"]
    Path("meeting").write_text(
        '#!/bin/bash\ntouch "started$1"\nfor _ in $(seq $PATIENCE); do [[ $(echo started*) == *" "* ]] && break; sleep 0.05; done\n'
        'echo started* >> seen\nptxas "$@"\nrm -f "started$LEAVES$1"\n'
    )
    Path("meeting").chmod(0o755)
    outputs = []
    for threads, environment, most in [
        (1, {"PATIENCE": "4", "LEAVES": ""}, 1),
        (2, {"PATIENCE": "900", "LEAVES": "x"}, 2),
    ]:
        Path("seen").write_text("")
        done = run(OURS, *LTO, *inputs, "--ptxas=./meeting", f"--threads={threads}", env=os.environ | environment)
        assert [len(line.split()) for line in Path("seen").read_text().splitlines()] == [most, most]
        outputs.append((Path("out").read_bytes(), re.sub(r"Compile time.*", "", done.stderr)))
    assert outputs[0] == outputs[1] and re.findall(r"for '(sm_\d+)'", outputs[0][1]) == ["sm_80", "sm_90"]


def test_ways_to_ask_for_thin(pair):
    def is_thin(*arguments, **options):
        return "thin job" in link(*LTO, *pair, "--time-phases", *arguments, **options).stderr

    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, "--thin-lto")
    assert not is_thin() and is_thin(env=os.environ | {"NVLINK_RS_THIN_LTO": "1"}) and is_thin(linker="cuda/bin/nvlink")
    assert not is_thin(linker="cuda/bin/nvlink", env=os.environ | {"NVLINK_RS_THIN_LTO": "0"})


def test_edges_with_a_cache():
    for _ in range(2):
        run(
            ROOT / "tools/link-check",
            OURS,
            *ROOT.glob("tests/edges/lto-*"),
            env=os.environ | {"NVLINK_RS_CACHE_DIR": os.path.abspath("cache")},
        )


def test_last_resort_is_the_default_and_gives_its_reason():
    unknown = small(
        "k",
        '__global__ void k(int* p) { asm volatile("{ k2: .reg .b32 q; }"); } __device__ int k2; void use() { cudaMemcpyToSymbol(k2, "", 1); }',
    )
    plain, machine_code = (
        small("j", "__global__ void j(int* p) { *p = 1; }"),
        compile_cuda("other", "__device__ int n;"),
    )
    for more, reason in [(unknown, "does not know 'k2'"), (machine_code, "only a part of the program")]:
        for _ in range(2):
            (note,) = notes(*THIN, more, plain, "--cache-dir=cache")
            assert thin_check.LAST_RESORT in note and reason in note
        assert_has_nvlinks_bytes(*LTO, more, plain, *RUNTIME, env=os.environ | {"NVLINK_RS_THIN_LTO": "1"})
    assert "note" not in link(*THIN, unknown, plain).stderr


def test_thin_gives_way_where_only_the_whole_program_fits():
    """Each job has its own copy of a read-only table that names other items, and two do not fit in the constant bank."""
    header = (
        'struct Row { const char* name; int v[9000]; }; inline __device__ int look(int i) { static __constant__ Row t = {"a", {1, 2}};'
        " return t.v[i] + t.name[i]; }"
    )
    objects = [small(name, f"{header} __global__ void {name}(int* p) {{ *p = look(*p); }}") for name in ("one", "two")]
    (note,) = notes(*THIN, *objects)
    assert thin_check.LAST_RESORT in note and "too much global constant data" in note


@pytest.mark.parametrize("part", [0, 1])
def test_thin_keeps_one_copy_without_joining(part):
    found, said = thin_check.check(str(OURS), "13.0", "sm_90", StateProgram(1, [*APART.values()][part::2]), Path.cwd())
    assert found == [] and "note" not in said


def test_local_virtual_calls_stay_apart_beside_real_function_pointers():
    local = "struct Op {{ __device__ virtual int f(int x) {{ return x + 1; }} }}; __global__ void {0}(int* p) {{ Op op; *p = op.f(*p); }}"
    base = "struct Base { __device__ virtual int f() { return 1; } };"
    objects = [small(name, local.format(name)) for name in ("one", "two")]
    objects += [small("makes", f"{base} __global__ void makes(Base** p) {{ *p = new Base; }}")]
    objects += [small("calls", f"{base} __global__ void calls(Base* p) {{ Base own; *(int*)p = p->f() + own.f(); }}")]
    (note,) = notes(*THIN, *objects)
    assert "joins 'makes.o' and 'calls.o'" in note and counts(*THIN, *objects)["thin job"][1] == 5


@pytest.mark.parametrize(
    "case", cases(["child-kernels", "indirect"], sorted(it.name for it in (ROOT / "tests/corpus").glob("*/")))
)
def test_thin_links_the_corpus_without_the_last_resort(case):
    arguments = enter_case(f"corpus/{case}", "sm_90 -dlto")
    run(NVLINK, *arguments, "-o", "reference.cubin")
    said = run(OURS, *arguments, "--thin-lto", "-v", "-o", "out.cubin").stderr
    want, got = (resources(Path(name)).keys() for name in ("reference.cubin", "out.cubin"))
    assert (
        thin_check.LAST_RESORT not in said and want == got and verify.faults(Path("out.cubin").read_bytes(), []) == []
    )


@pytest.mark.parametrize("count", cases([1], [20]))
@pytest.mark.parametrize("sm", cases([90], [120]))
def test_thin_on_random_programs_that_share_state(sm, count):
    run(ROOT / "tools/thin-check", OURS, "-c", f"sm_{sm}", f"--count={count}")


def test_thin_with_line_information():
    run(ROOT / "tools/thin-check", OURS, "-c", "sm_90 -lineinfo", "--first=34007", "--count=1")


@pytest.mark.parametrize(
    "way",
    [
        "local of a forced one",
        *(pytest.param(way, marks=pytest.mark.extended) for way in JOINING if "forced" not in way),
    ],
)
def test_thin_joins_what_cannot_be_pinned(way):
    found, said = thin_check.check(str(OURS), "13.0", "sm_90", StateProgram(2, [JOINING[way]]), Path.cwd())
    assert found == [] and re.search(r"joins 'm\d.o' and 'm\d.o' into one job: .*(cell|k\d)", said)


def test_machine_sees_state_that_is_not_shared():
    program = StateProgram(2, [APART["external"]])
    for index in range(program.count):
        compile_cuda(
            f"m{index}",
            program.file(index)
            .replace("extern __device__", "static __device__")
            .replace("\n__device__ int cell", "\n//"),
            "-arch=lto_90",
            "-dc",
        )
    command = [str(OURS), "-arch=sm_90", *THIN, *map(str, Path().glob("m?.o")), "-o", "out.cubin"]
    assert list(thin_check.wrong_outputs(program, thin_check.recorded_pieces(command, Path.cwd())))


@pytest.mark.extended
def test_thin_divides_cub_with_line_information():
    source = (
        "#include <cub/block/block_reduce.cuh>\n__global__ void {0}(int* p) {{ cub::KeyValuePair<int, int> made[2]; "
    )
    source += "made[*p].key = 3; *p = cub::BlockReduce<int, 64>().Sum(made[threadIdx.x].key); }}\n"
    objects = [small(name, source.format(name), "-lineinfo") for name in ("one", "two")]
    assert notes(*THIN, *objects) == [] and counts(*THIN, *objects)["thin job"] == (0, 2)
    lines = run("nvdisasm", "-gi", "out.cubin").stdout
    assert all(re.search(rf'inlined at "[^"]*{name}.cu", line 2', lines) for name in ("one", "two"))


def test_thin_reports_what_the_default_reports():
    uses = "extern __device__ int n; __device__ int f(); __global__ void {0}(int* p) {{ *p = f() + n; }}"
    user, definitions = small("one", uses.format("one")), "__device__ int n; __device__ int f() { return 1; }"
    first, second = (small(name, f"{definitions} __global__ void {name}(int*) {{}}") for name in ("two", "three"))
    for objects, status in [([user, first, second], 1), ([user, small("four", uses.format("four"))], 255)]:
        said = [link(*mode, *objects, "--no-notes", status=status).stderr for mode in (LTO, THIN)]
        assert sorted(said[0].splitlines()) == sorted(said[1].splitlines())
