"""Kinds of input that the corpus lacks, and links that nvlink refuses."""

import re
import shutil
import struct
from pathlib import Path

import pytest
from conftest import (
    NVLINK,
    OURS,
    PTX_HEADER,
    ROOT,
    SOURCES,
    TOOLKIT,
    assert_links_like_nvlink,
    compile_cuda,
    defined_symbols,
    enter_case,
    link,
    run,
)

from kit.generating import jobs
from kit.judging import verdict, verify

LTO = ["-dlto", f"-nvvmpath={TOOLKIT}/nvvm", f"-L{TOOLKIT}/lib", "-lcudadevrt"]


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_fatbin_compression_and_choice_of_image(mode):
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 90, 100)]
    run("nvcc", *targets, "-dc", f"--compress-mode={mode}", *SOURCES)
    assert_links_like_nvlink("main.o", "scale.o")


def test_users_library_with_the_runtimes_name_is_linked(objects):
    run("ar", "rcs", "libwith_cudadevrt.a", "main.o")
    link("scale.o", "libwith_cudadevrt.a", "--register-link-binaries=out.c")
    assert "main_cu" in Path("out.c").read_text()


def test_objects_merged_by_the_host_linker(objects):
    run("ld", "-r", *objects, "-o", "both.o")
    link(*objects, linker=NVLINK)  # it would read only the first module of both.o
    Path("out.cubin").rename("reference.cubin")
    link("both.o")
    run(ROOT / "tools/cubin-diff", "reference.cubin", "out.cubin")


def test_covered_modules_are_linked_where_nothing_is_registered():
    arguments = enter_case("edges/device-linked-twice")
    run(NVLINK, *arguments, "-o", "reference.cubin")
    run(OURS, *arguments, "-o", "out.cubin")
    assert defined_symbols("out.cubin")
    run(ROOT / "tools/cubin-diff", "reference.cubin", "out.cubin")


def test_aarch64_objects(objects):
    for path in map(Path, objects):
        path.write_bytes(path.read_bytes()[:18] + struct.pack("<H", 183) + path.read_bytes()[20:])
    run("ar", "rcS", "libscale.a", "scale.o")
    assert_links_like_nvlink("-cpu-arch=AARCH64", "main.o", "-L.", "-lscale")


def test_thin_archive_found_through_library_path(objects, monkeypatch):
    link(*objects, linker=NVLINK)
    Path("out.cubin").rename("reference.cubin")
    Path("lib").mkdir()
    run("ar", "rcT", "lib/libscale.a", "scale.o")
    monkeypatch.setenv("LIBRARY_PATH", "lib")
    link("main.o", "-lscale")
    assert defined_symbols("out.cubin") == defined_symbols("reference.cubin")


def test_coff_is_refused_by_name():
    Path("a.obj").write_bytes(b"\x64\x86" + bytes(100))
    assert "COFF" in link("a.obj", status=1).stderr


def test_relocatable_output_links_again(objects):
    link("-r", "scale.o")
    Path("out.cubin").rename("part.cubin")
    assert_links_like_nvlink("main.o", "part.cubin")


def test_stored_relocatable_output_of_the_first_release(objects):
    assert_links_like_nvlink("main.o", ROOT / "tests/stored/scale-r-0.1.0.cubin")


def test_kernels_whose_addresses_are_taken_keep_their_shared_memory():
    source = """
        __global__ void taken(int* p) { __shared__ int s[64]; s[*p] = 1; __syncthreads(); *p = s[3]; }
        __global__ void unlaunched(void** p) { *p = (void*)taken; }
        __global__ void one() {}
        __global__ void two() {}
        void launch() { one<<<1, 1>>>(); two<<<1, 1>>>(); }"""
    assert_links_like_nvlink(compile_cuda("taken", source))


@pytest.mark.parametrize("case", sorted(path.name for path in (ROOT / "tests/extensions").iterdir()))
def test_extension(case):
    run(OURS, *enter_case(f"extensions/{case}"), "-o", "out.cubin")
    assert {"_Z5applyP", "_Z5scale"} <= {name[:-1] for name in defined_symbols("out.cubin")}
    assert "_Z5scale" in run("nvdisasm", "out.cubin").stdout


def test_mixed_toolkits_give_the_newest_releases_output():
    arguments = enter_case("extensions/newer-than-toolkit")
    newest = run(ROOT / "tools/cuda-toolkit", "13.5").stdout.strip()
    run(f"{newest}/bin/nvlink", *arguments, "-o", "reference.cubin")
    run(OURS, *arguments, "-o", "out.cubin")
    run(ROOT / "tools/cubin-diff", "reference.cubin", "out.cubin")


def test_unneeded_cubins_stay_in_their_archive(objects):
    compile_cuda("spare", "__global__ void spare() {}", "-arch=sm_90", "-rdc=true", "-cubin")
    run("ar", "rcS", "libspare.a", "spare.cubin")
    link(*objects, "libspare.a", "--ignore-host-info")
    assert "_Z5sparev" not in defined_symbols("out.cubin")


@pytest.mark.parametrize("flags", [[], ["-Ofc=max"], ["-maxrregcount=32", "-Xptxas=-O1"], ["-split-compile=2"]])
def test_lto(flags):
    run("nvcc", "-arch=sm_90", "-dlto", "-dc", *SOURCES)
    assert_links_like_nvlink(*LTO, "main.o", "scale.o", *flags)


def test_lto_mixed_with_machine_code(objects):
    run("nvcc", "-arch=sm_90", "-dlto", "-dc", SOURCES[0])
    last = compile_cuda("last", "__device__ int last;", "-arch=sm_90", "-dlto", "-dc")
    assert_links_like_nvlink(*LTO, *objects, last)


def test_machine_code_needs_no_toolkit(objects):
    shutil.copy(OURS, "nvlink-rs")
    link(*objects, linker="./nvlink-rs", env={})
    assert "_Z5scalei" in defined_symbols("out.cubin")


def test_blackwell_code_changes_only_at_relocations():
    def sections(path):
        data = Path(path).read_bytes()
        rows = re.findall(r"\] (\S+) +\S+ +\w{16} (\w+) (\w+)", run("readelf", "-SW", path).stdout)
        return {name: data[int(at, 16) :][: int(size, 16)] for name, at, size in rows}

    run(OURS, *enter_case("corpus/shared-memory", "sm_100"), "-o", "out.cubin")
    output, changed = sections("out.cubin"), 0
    for source in Path().glob("*.o"):
        run("cuobjdump", "-xelf", "all", source)
    for cubin in Path().glob("*.sm_100.cubin"):
        before = sections(cubin)
        for name in (name for name in before if name.startswith(".text.") and name in output):
            sites = {offset // 16 for offset, _, _ in struct.iter_unpack("<QQq", before.get(f".rela{name}", b""))}
            differing = {
                at // 16 for at, pair in enumerate(zip(before[name], output[name], strict=True)) if pair[0] != pair[1]
            }
            assert differing <= sites
            changed += len(differing)
    assert changed


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_register_ranges_go_to_the_first_local_function_of_a_name(flags):
    # Under -G, each module that calls fmaxf gets a local function of that name.
    sources = {"dead": "__device__ float dead(float x) { return fmaxf(x, 2); }"}
    sources |= {name: f"__global__ void {name}(float* p) {{ *p = fmaxf(*p, 2); }}" for name in ("one", "two")}
    objects = [compile_cuda(name, source, "-arch=sm_100", "-dc", "-G") for name, source in sources.items()]
    assert_links_like_nvlink(*objects, *flags, arch="sm_100")


@pytest.mark.parametrize(
    ("shape", "arch"),
    [("app", "sm_90"), pytest.param("debug", "sm_90", marks=pytest.mark.extended), ("debug", "sm_100")],
)
def test_output_of_many_parts_on_any_number_of_threads(shape, arch):
    """Debug images stay compressed until they are written, in batches; the example's objects do not."""
    run(ROOT / "tools/make-workload", shape, "0.1", ".", f"--arch={arch}")
    run("nvcc", f"-arch={arch}", "-dc", *(["-G"] if arch == "sm_100" else []), *SOURCES)
    arguments = [argument for argument in Path("link.args").read_text().split() if "arch" not in argument]
    arguments[8:8] = ["main.o", "scale.o"]
    assert_links_like_nvlink(*arguments, "--verbose-tkinfo=false", arch=arch)
    for threads in (1, 5):
        wanted = Path("out.cubin").read_bytes()
        link(*arguments, "--verbose-tkinfo=false", f"--threads={threads}", arch=arch)
        assert Path("out.cubin").read_bytes() == wanted


def test_image_too_large_for_the_reused_buffer():
    Path("a.ptx").write_text(f"{PTX_HEADER}.visible .global .b8 table[{65 << 20}] = {{1, 2, 3}};")
    run("ptxas", "-arch=sm_90", "-c", "a.ptx", "-o", "a.cubin")
    run("fatbinary", "--create=a.fatbin", "--compress-all", "--image3=kind=elf,sm=90,file=a.cubin")
    assert Path("a.fatbin").stat().st_size < 1 << 20 < Path("a.cubin").stat().st_size
    assert_links_like_nvlink("a.fatbin")


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("flags", [[], ["-G"]])
def test_modules_without_code_have_empty_debug_tables(arch, flags):
    data = [compile_cuda(name, f"__device__ int {name} = 1;", f"-arch={arch}", "-dc", *flags) for name in "ab"]
    kernel = compile_cuda("k", "__global__ void k() {}", f"-arch={arch}", "-dc")
    for objects in (data, [*data, kernel], [kernel, *data]):
        assert_links_like_nvlink(*objects, arch=arch)


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_note_whose_index_does_not_fit_in_the_header(arch):
    """Under -lineinfo each module has a section of its own before the notes."""
    compile_cuda("model", "__device__ int gQQQ = 1;", f"-arch={arch}", "-rdc=true", "-lineinfo", "-cubin")
    model = Path("model.cubin").read_bytes()
    section = re.search(rb"ptx_txt\.\d+", model)[0]
    for number in range(300):
        digits = b"%03d" % number
        Path(f"{number}.cubin").write_bytes(model.replace(b"QQQ", digits).replace(section, section[:-3] + digits))
    assert_links_like_nvlink(*(f"{number}.cubin" for number in range(300)), arch=arch)


def assert_relocatable_like_nvlink(cubin):
    job = jobs.Job("13.0 sm_90 -r", Path.cwd(), "13.0", ["-arch=sm_90", "-r", cubin], True, cubins=[Path(cubin)])
    assert verdict.judge(str(OURS), job).outcome == verdict.KNOWN


@pytest.mark.parametrize(("outside", "own"), [(4, 8), (16, 3), (128, 40)])
def test_shared_sections_of_a_relocatable_output(outside, own):
    store = "st.volatile.shared.u8"
    Path("a.ptx").write_text(f"""{PTX_HEADER}
        .extern .shared .align 4 .b8 dynamic[];
        .visible .shared .align {outside} .b8 outside[5];
        .visible .entry none() {{ ret; }}
        .visible .entry own() {{ .shared .align 4 .b8 a[{own}]; {store} [a], 1; }}
        .visible .entry only_dynamic() {{ {store} [dynamic], 1; }}
        .visible .entry both() {{ .shared .align 4 .b8 b[{own}]; {store} [b], 1; {store} [dynamic], 1; }}""")
    run("ptxas", "-arch=sm_90", "-c", "a.ptx", "-o", "a.cubin")
    assert_relocatable_like_nvlink("a.cubin")


@pytest.mark.parametrize("own", [4, 28, 40])
def test_dynamic_shared_memory_through_two_relocatable_links(own):
    store = "st.volatile.shared.u8"
    Path("a.ptx").write_text(f"""{PTX_HEADER}
        .extern .shared .align 16 .b8 dynamic[];
        .visible .entry none() {{ ret; }}
        .visible .entry both() {{ .shared .align 4 .b8 b[{own}]; {store} [b], 1; {store} [dynamic], 1; }}""")
    run("ptxas", "-arch=sm_90", "-c", "a.ptx", "-o", "a.cubin")
    shutil.copy("a.cubin", "first.cubin")
    for options in (["-r"], ["-r"], []):
        link("a.cubin", *options)
        Path("out.cubin").rename("a.cubin")
    assert verify.faults(Path("a.cubin").read_bytes(), [Path("first.cubin").read_bytes()]) == []
