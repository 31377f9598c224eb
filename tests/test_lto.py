"""The two modes of LTO: what each divides, what an edit costs, and why some work stays whole."""

import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import LTO, OURS, ROOT, TOOLKIT, assert_links_like_nvlink, cases, compile_cuda, counts, link, run

from kit.elf import Elf
from kit.generating.random_state import BULK, JOINING, PINNED, StateProgram
from kit.judging import thin_check

RUNTIME = [f"-L{TOOLKIT}/lib", "-lcudadevrt"]
THIN = [*LTO, "--thin-lto"]
# The functions sort around ptxas's own routine for a division. Private variables are declared before visible ones.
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
# ptxas's code for this kernel changes with whether the program has a division before its first root.
SWAYED = """#include <assert.h>
#include <stdio.h>
extern __shared__ float dynamic[];
__device__ float once(float x, float y) {
    x = sqrtf(x * x + 85); dynamic[(int)x & 7] = y; assert(x != y);
    return x + y;
}
__device__ float twice(float x, float y) { y = once(x, y); y = once(x, 3); return x + y; }
__global__ void swayed(float* p) {
    float x = p[0], y = p[1];
    y = once(x, 3); x = fmaxf(x, y * 43); printf("y %f", x); x = sqrtf(x * x + 96);
    x = expf(y) - 33; x = (float)((double)x / (y + 89.25)); x = fmaxf(x, y * 28); y = twice(x, y);
    x = fmaxf(x, y * 11); y = twice(x, y); x = fmaxf(x, y * 42); y = twice(x, y);
    x = powf(x, y + 28); y = once(x, y); y = once(x, 3); y = twice(x, y);
    x = x / (y + 54); x = sinf(x + 29); y = once(x, 3); y = twice(x, y);
    *p = x + y;
}"""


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
    # The edit also renumbers the optimiser's labels and calls, and changes the stamp in the module's static names.
    os.rename(module("one", "(N + 7.0f)", before="void first_function() {}\n"), "edited.o")
    module("one"), module("two")
    os.chdir(before)
    return directory


@pytest.fixture
def pair(built_pair):
    shutil.copytree(built_pair, ".", dirs_exist_ok=True)
    return ["one.o", "two.o", *RUNTIME]


@pytest.mark.parametrize("sm", [80, 120])
def test_batches_give_the_code_of_one_run(sm):
    arguments = [*LTO, module("one", sm=sm), module("two", sm=sm), *RUNTIME]
    assert_links_like_nvlink(*arguments, arch=f"sm_{sm}")
    assert notes(*arguments, arch=f"sm_{sm}") == []


def test_batches_keep_the_order_of_first_divisions_and_roots():
    divides = small("divides", "__global__ void divides(float* p) { *p /= p[1]; }\n" + BULK)
    swayed = small("swayed", SWAYED)
    assert_links_like_nvlink(*LTO, divides, swayed, *RUNTIME)
    assert notes(*LTO, divides, swayed, *RUNTIME) == []


@pytest.mark.parametrize("mode", [LTO, THIN], ids=["default", "thin"])
def test_output_follows_from_the_inputs_alone(pair, mode):
    outputs = set()
    for options in (["--threads=1"], ["--threads=5"], ["--cache-dir=cache"], ["--cache-dir=cache"]):
        link(*mode, *pair, *options)
        outputs.add(Path("out.cubin").read_bytes())
    assert len(outputs) == 1


def test_edit_of_one_kernel_compiles_one_batch(pair):
    batches = sum(counts(*LTO, *pair)["batch of kernels"])
    assert batches > 4 and counts(*LTO, "edited.o", *pair[1:])["batch of kernels"] == (batches - 1, 1)
    assert_links_like_nvlink(*LTO, "edited.o", *pair[1:], env=os.environ | {"NVLINK_RS_CACHE_DIR": "cache"})


def test_thin_edit_optimises_one_module(pair):
    assert counts(*THIN, *pair)["thin job"] == (0, 2)
    found = counts(*THIN, "edited.o", *pair[1:])
    assert found["survey of a module"] == found["thin job"] == (1, 1) and found["batch of kernels"][1] == 1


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


def test_reasons_for_one_piece(pair):
    unknown = small(
        "k",
        '__global__ void k(int* p) { asm volatile("{ k2: .reg .b32 q; }"); } __device__ int k2; void use() { cudaMemcpyToSymbol(k2, "", 1); }',
    )
    own = small(
        "j",
        '__global__ void j(int* p) { asm volatile("{ .global .u32 n; atom.global.inc.u32 %0, [n], 9; }" : "=r"(*p)); }',
    )
    for more, reason in [
        (unknown, "does not know 'k2'"),
        (own, "j(int*) declares a variable"),
        ("-Xptxas=-v", "the option '-v'"),
    ]:
        for _ in range(2):
            (note,) = notes(*LTO, more, *pair, "--cache-dir=cache")
            assert reason in note
    assert "note" not in link(*LTO, own, *pair).stderr


def test_thin_keeps_pinned_variables_without_joining():
    found, said = thin_check.check(str(OURS), "13.0", "sm_90", StateProgram(1, [*PINNED.values()]), Path.cwd())
    assert found == [] and "note" not in said


@pytest.mark.parametrize("count", cases([1], [20]))
@pytest.mark.parametrize("sm", cases([90], [120]))
def test_thin_on_random_programs_that_share_state(sm, count):
    run(ROOT / "tools/thin-check", OURS, "-c", f"sm_{sm}", f"--count={count}")


def test_thin_joins_line_tables_without_kernels_or_inlined_code():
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
    program = StateProgram(2, [PINNED["external"]])
    for index in range(program.count):
        compile_cuda(
            f"m{index}",
            program.file(index)
            .replace("extern __device__", "static __device__")
            .replace("\n__device__ int cell", "\n//"),
            "-arch=lto_90",
            "-dc",
        )
    run(OURS, "-arch=sm_90", *THIN, *Path().glob("m?.o"), "--emit-ptx", "-o", "out.ptx")
    assert list(thin_check.wrong_outputs(program, Path("out.ptx").read_text()))


@pytest.mark.extended
def test_thin_divides_cub_with_line_information():
    """nvdisasm must find the same source lines, inlined functions and PTX as after one run of ptxas."""
    source = (
        "#include <cub/block/block_reduce.cuh>\n__global__ void {0}(int* p) {{ cub::KeyValuePair<int, int> made[2]; "
    )
    source += "made[*p].key = 3; *p = cub::BlockReduce<int, 64>().Sum(made[threadIdx.x].key); }}\n"
    objects = [small("one", source.format("one"), "-lineinfo"), small("two", BULK + source.format("two"), "-lineinfo")]
    assert notes(*THIN, *objects) == [] and counts(*THIN, *objects)["thin job"] == (0, 2)
    run(OURS, "-arch=sm_90", *THIN, *objects, "--emit-ptx", "-o", "whole.ptx")
    run("ptxas", "-arch=sm_90", "whole.ptx", "-o", "whole.cubin")

    def places(cubin):
        ptx = Elf(Path(cubin).read_bytes()).named(".nv_debug_ptx_txt").split(b"\0")
        numbers = re.findall(r"line (\d+)", run("nvdisasm", "-gp", cubin).stdout)
        source_lines = re.findall(r"//## File.*", run("nvdisasm", "-gi", cubin).stdout)
        return sorted(source_lines), sorted(ptx[int(number) - 1].strip() for number in numbers)

    assert places("out.cubin") == places("whole.cubin") and "inlined at" in "".join(places("out.cubin")[0])


def test_thin_reports_what_the_default_reports():
    uses = "extern __device__ int n; __device__ int f(); __global__ void {0}(int* p) {{ *p = f() + n; }}"
    user, definitions = small("one", uses.format("one")), "__device__ int n; __device__ int f() { return 1; }"
    first, second = (small(name, f"{definitions} __global__ void {name}(int*) {{}}") for name in ("two", "three"))
    for objects, status in [([user, first, second], 1), ([user, small("four", uses.format("four"))], 255)]:
        said = [link(*mode, *objects, "--no-notes", status=status).stderr for mode in (LTO, THIN)]
        assert sorted(said[0].splitlines()) == sorted(said[1].splitlines())
