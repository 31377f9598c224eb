"""--check on make and CMake projects that are broken in each way, and then cured by its advice."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import OURS, ROOT, SOURCES, TOOLKIT, cases, compile_cuda, needs, run

from kit.generating import jobs

RUNTIME = f"-L{TOOLKIT}/lib -lcudart_static"
MAKEFILE = f"""
ARCH = -arch=sm_90
DLINK = main.o scale.o
HOST = main.o scale.o device.o
LINK = g++ $(HOST) {RUNTIME} -o app
app: $(filter %.o %.a %.so,$(HOST)) ; $(LINK)
check: $(filter %.o %.a %.so,$(HOST)) ; -@{shlex.quote(str(OURS))} --check --json $(LINK) > report.json
%.o: %.cu ; nvcc $(ARCH) $($*_FLAGS) -Xcompiler -fPIC -dc $<
device.o: $(DLINK) ; nvcc $(ARCH) -dlink $^ -o $@
early.o: scale.o ; nvcc $(ARCH) -dlink $^ -o $@
lib%.a: %.o ; ar rcs $@ $^
lib%.so: %.o ; nvcc $(ARCH) -shared $^ -o $@
"""


@pytest.fixture(autouse=True)
def sources(empty_directory):
    for source in SOURCES:
        shutil.copy(source, ".")
    Path("extra.cu").write_text("__global__ void extra() {}\nvoid launch() { extra<<<1, 1>>>(); }")
    Path("Makefile").write_text(MAKEFILE)


def check(*arguments, status=0):
    report = json.loads(run(OURS, "--check", "--json", *arguments, status=status).stdout)
    assert (report["format"], report["version"], report["ok"]) == ("nvlink-rs-check", 1, status == 0)
    return report


def finding(report, code):
    return next(found for found in report["findings"] if found["code"] == code)


def make_report(*settings):
    run("make", "check", *settings)
    return json.loads(Path("report.json").read_text())


ALL_THREE = "main.o scale.o extra.o"
ARCHIVED = "DLINK=main.o libscale.a"
# The finding, its source, what breaks the link, words of the advice, and the settings that follow it.
MAKE_CASES = {
    "left out": ("not-device-linked", "main.cu", ["HOST=main.o scale.o"], "run nvcc -arch=sm_90 -Xcompiler -fPIC -dlink on all", []),
    "missed": ("not-device-linked", "extra.cu", [f"HOST={ALL_THREE} device.o"], "add its object", [f"HOST={ALL_THREE} device.o", f"DLINK={ALL_THREE}"]),
    "twice": ("device-linked-twice", "scale.cu", ["HOST=main.o scale.o early.o device.o"], "one device link", []),
    "stale": ("stale-device-link", "extra.cu", [f"DLINK={ALL_THREE}"], "the very objects", [f"DLINK={ALL_THREE}", f"HOST={ALL_THREE} device.o"]),
    "order": ("device-link-too-early", "main.cu", ["HOST=libdevice.a main.o scale.o"], "after the others", ["HOST=main.o scale.o libdevice.a"]),
    "boundary": ("shared-library-boundary", "main.cu", ["HOST=main.o ./libscale.so"], "static library", [ARCHIVED, "HOST=main.o device.o libscale.a"]),
    "flto": ("host-lto", "extra.cu", [f"DLINK={ALL_THREE}", f"HOST={ALL_THREE} device.o", "extra_FLAGS=-Xcompiler -flto"], "-fno-lto",
             [f"DLINK={ALL_THREE}", f"HOST={ALL_THREE} device.o", "extra_FLAGS=-Xcompiler -flto -Xcompiler -fno-lto"]),
}  # fmt: skip


@pytest.mark.parametrize("case", cases(["left out", "twice", "order", "boundary"], MAKE_CASES))
def test_make_project(case):
    code, source, broken, advice, cured = MAKE_CASES[case]
    found = finding(make_report(*broken), code)
    assert source in str(found["modules"]) and advice in found["nvcc"]
    assert "ld returned" in run("make", *broken, status=2).stderr
    run("make", "-B", "--old-file=main.o", "--old-file=scale.o", *cured)
    assert make_report(*cured)["ok"] and check("app")["ok"]


def cmake(body, is_broken=False):
    """Builds the project, and checks the command that links the program."""
    opening = "cmake_minimum_required(VERSION 3.25)\nproject(p CXX CUDA)\nset(CMAKE_CUDA_SEPARABLE_COMPILATION ON)\n"
    Path("CMakeLists.txt").write_text(f"{opening}set(CMAKE_POSITION_INDEPENDENT_CODE ON)\n{body}")
    run("cmake", "-GNinja", "-B.", "-DCMAKE_CUDA_ARCHITECTURES=90")
    assert bool(subprocess.run(["ninja", "-k0"]).returncode) == is_broken
    return shlex.split(run("ninja", "-t", "commands", "app").stdout.splitlines()[-1])


LIBRARY = "add_library(k STATIC main.cu scale.cu)\nadd_executable(app empty.cpp)\ntarget_link_libraries(app k)\n"
PROGRAM = "add_executable(app main.cu)\ntarget_link_libraries(app scale)\n"
RESOLVE = "set_property(TARGET {} PROPERTY CUDA_RESOLVE_DEVICE_SYMBOLS {})\n"
SIBLINGS = """add_library(scale STATIC scale.cu)\nadd_library(k STATIC main.cu)\nadd_library(extra STATIC extra.cu)
target_link_libraries(k scale)\ntarget_link_libraries(extra scale)
add_executable(app caller.cpp)\ntarget_link_libraries(app k extra)\n"""


def test_cmake_program_without_a_device_link():
    Path("empty.cpp").touch()
    found = finding(
        check(*cmake(LIBRARY + RESOLVE.format("app", "OFF"), is_broken=True), status=255), "not-device-linked"
    )
    assert "CUDA_RESOLVE_DEVICE_SYMBOLS ON" in found["cmake"] and "main.cu in 'libk.a:main.cu.o'" in found["modules"]
    check(*cmake(LIBRARY + RESOLVE.format("app", "ON")))


@pytest.mark.extended
def test_cmake_libraries_that_each_link_a_third():
    Path("caller.cpp").write_text("void launch(); void (*keep)() = launch;")
    broken = SIBLINGS + RESOLVE.format("k extra", "ON") + RESOLVE.format("app", "OFF")
    found = finding(check(*cmake(broken, is_broken=True), status=255), "device-linked-twice")
    assert found["modules"] == ["scale.cu"] and "OFF for static libraries" in found["cmake"]
    check(*cmake(SIBLINGS + RESOLVE.format("app", "ON")))


@pytest.mark.extended
def test_cmake_shared_library():
    cmake("add_library(scale SHARED scale.cu)\n" + PROGRAM, is_broken=True)
    found = finding(check("CMakeFiles/app.dir/main.cu.o", "libscale.so", status=255), "shared-library-boundary")
    assert "scale(int)" in found["message"] and "STATIC" in found["cmake"]
    check(*cmake("add_library(scale STATIC scale.cu)\n" + PROGRAM))


@pytest.mark.extended
def test_cmake_library_for_another_gpu():
    body = "add_executable(app main.cu scale.cu $<TARGET_OBJECTS:extra>)\nadd_library(extra OBJECT extra.cu)\n"
    command = cmake(body + "set_property(TARGET extra PROPERTY CUDA_ARCHITECTURES 120)")
    found = finding(check(*command, status=255), "left-out-of-device-link")
    assert "extra.cu" in found["message"] and "have 90 in CUDA_ARCHITECTURES" in found["cmake"]
    check(*cmake(body + "set_property(TARGET extra PROPERTY CUDA_ARCHITECTURES 90 120)"))


@pytest.mark.parametrize("flags", cases([["extra.cu", "-shared", "-Xcompiler=-fPIC"]], [["-rdc=true", *SOURCES]]))
def test_named_gpu(flags):
    run("nvcc", "-gencode=arch=compute_80,code=sm_80", *flags, "-o", "app")
    assert run(OURS, "--check", "app", "--gpu=sm_86").stdout.endswith("it runs on sm_86\n")
    option = "-gencode arch=compute_90,code=sm_90"
    assert option in finding(check("app", "--gpu=sm_90", status=255), "no-code-for-gpu")["nvcc"]
    run("nvcc", *option.split(), *flags, "-o", "app")
    assert all(module["runs"] for module in check("app", "--gpu=sm_90")["modules"])


def test_toolkits_that_do_not_mix(objects):
    run(jobs.toolkit("12.9") / "bin/nvcc", "-arch=sm_90", "-dc", "scale.cu")
    found = finding(check("nvcc", "-arch=sm_90", *objects, status=255), "mixed-toolkits")
    assert found["message"] == "scale.cu in 'scale.o' is from CUDA 12.9, and main.cu in 'main.o' from CUDA 13.0"
    run("nvcc", "-arch=sm_90", "-dc", "scale.cu")
    check("nvcc", "-arch=sm_90", *objects)


def test_two_shared_libraries_with_one_module():
    run("make", "libscale.so")
    shutil.copy("libscale.so", "libother.so")
    assert (
        "-fvisibility=hidden" in finding(check("libscale.so", "libother.so", status=255), "device-linked-twice")["nvcc"]
    )
    run("nvcc", "-arch=sm_90", "-Xcompiler", "-fvisibility=hidden", "-shared", "scale.o", "-o", "libother.so")
    check("libscale.so", "libother.so")


@pytest.mark.parametrize("flags", [[], ["-Xfatbin=-compress-all"], ["--keep", "-Xfatbin=-compress-all"]])
def test_verdict_names_the_linker(objects, flags):
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT)
    for nvcc, linker in [("nvcc", "nvlink"), ("cuda/bin/nvcc", "nvlink-rs")]:
        run(nvcc, "-arch=sm_90", *flags, *objects, "-o", "app")
        run("strip", "app")
        done = run(OURS, "--check", "app")
        assert (done.stdout, done.stderr) == (
            f"ok: 2 modules of device code (sm_90, compute_90), device-linked for sm_90 by {linker}\n",
            "",
        )


def test_text_has_both_cures(objects):
    done = run(OURS, "--check", "-v", *objects, status=255)
    assert all(
        words in done.stderr for words in ["No device link covers main.cu in 'main.o'", "with nvcc:", "with CMake:"]
    )
    assert "scale.cu in 'scale.o': sm_90, compute_90" in done.stdout


def test_shared_library_is_found_as_the_loader_finds_it():
    os.mkdir("lib")
    run(
        "nvcc",
        "-gencode=arch=compute_80,code=sm_80",
        "-shared",
        "-Xcompiler=-fPIC",
        "extra.cu",
        "-o",
        "lib/libextra.so",
    )
    host = compile_cuda("host", "void launch(); int main() { launch(); }", "-c", "-x", "c++")
    run("g++", host, "-Llib", "-lextra", "-Wl,-rpath,$ORIGIN/lib", "-o", "app")
    assert "libextra.so" in finding(check("app", "--gpu=sm_90", status=255), "no-code-for-gpu")["message"]


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("absent.o", "absent.o"),
        ("main.cu", "main.cu"),
        ("--gpu=sm_1", "--gpu"),
        ("cut.o", "cut.o"),
        ("@loop", "each other"),
    ],
)
def test_bad_input(objects, argument, cause):
    Path("cut.o").write_bytes(Path("main.o").read_bytes()[:3000])
    Path("loop").write_text("@loop")
    assert cause in run(OURS, "--check", "scale.o", argument, status=1).stderr


@pytest.mark.parametrize("count", cases([15], [300]))
def test_random_host_links(count):
    needs("clang++", "ld.gold", "ld.lld", "mold")
    run(ROOT / "tools/host-check", OURS, f"--count={count}")


@pytest.mark.parametrize("seed", [891, 931, 932, 581])
def test_generated_link_that_once_failed(seed):
    needs("clang++", "mold")
    # One link cannot show all the outcomes that the tool asks for.
    said = run(ROOT / "tools/host-check", OURS, f"--seed={seed}", "--count=1", status=1).stdout
    assert said.endswith(", 0 failed\n")


@pytest.fixture
def runtime():
    run("gcc", "-shared", "-fPIC", ROOT / "tests/host/runtime.c", "-o", "libruntime.so")
    return ["-L.", "-lruntime", "-Wl,-rpath,$ORIGIN"]


def words_of(cure, pattern):
    return re.search(pattern, cure)[0].split()


@pytest.mark.parametrize(
    "flags",
    [
        ["-arch=sm_86"],
        ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"],
        ["-arch=sm_80", "-dlto"],
    ],
)
def test_cure_for_a_missing_device_link_as_printed(runtime, flags):
    run("nvcc", *flags, "-dc", "extra.cu")
    host = compile_cuda("host", "int main() {}", "-c", "-x", "c++")
    found = finding(check("g++", host, "extra.o", *runtime, status=255), "not-device-linked")
    run(*words_of(found["nvcc"], "nvcc .* -dlink"), "extra.o", "-o", "device.o")
    for command in (["g++", "device.o"], [OURS, *words_of(found["host_link"], "--host-link"), "g++"]):
        run(*command, host, "extra.o", *runtime)
        assert "kernel _Z5extrav" in run("./a.out").stdout
        check("a.out", "--gpu=sm_86")


def test_device_link_from_before_an_edit():
    objects = [compile_cuda(name, Path(f"{name}.cu").read_text()) for name in ("main", "scale")]
    run("nvcc", "-arch=sm_90", "-dlink", *objects, "-o", "device.o")
    check(*objects, "device.o")
    compile_cuda("scale", re.sub(r"return ", "return 7 + ", Path("scale.cu").read_text()))
    run("ar", "rcs", "libboth.a", "scale.o", "device.o")
    run("g++", "main.o", "libboth.a", *RUNTIME.split(), "-o", "app")
    for subject in (["app"], ["g++", "main.o", "libboth.a", *RUNTIME.split()]):
        assert "scale.cu" in finding(check(*subject, status=255), "stale-device-link")["message"]


EDITABLE = """#include <cstdio>
__constant__ int first = 1, second = 2;
__device__ int values[2] = {3, 4}, *chosen = &values[0];
__device__ __noinline__ int up(int x) { return x + 1; }
__device__ __noinline__ int down(int x) { return x - 1; }
static __device__ __noinline__ int hidden(int x) { return x * 5; }
template <class T> __global__ void generic(T* p) { *p = 6; }
__global__ void __launch_bounds__(128) run(int* p, double* d) {
    p[0] = up(first), p[1] = down(p[1]), p[2] = hidden(*chosen), *d *= 0.123;
    printf("one");
}
int main() { run<<<1, 1>>>(0, 0); generic<<<1, 1>>>((int*)0); }
"""
EDITS = {
    "constant": ("second = 2", "second = 7"),
    "initial value": ("{3, 4}", "{3, 7}"),
    "pointer": ("&values[0]", "&values[1]"),
    "other constant": ("up(first)", "up(second)"),
    "callee": ("p[1] = down(", "p[1] = up("),
    "static function": ("x * 5", "x * 7"),
    "template": ("*p = 6", "*p = 7"),
    "string": ('"one"', '"two"'),
    "literal": ("0.123", "0.789"),
    "managed": ("__device__ int values[2] = {3, 4}, *chosen", "__device__ int values[2] = {3, 4}; __managed__ int *chosen"),
    "alignment": ("__constant__ int first = 1,", "__constant__ __align__(64) int first = 1; __constant__ int"),
    "launch bounds": ("(128)", "(256)"),
    "new variable": ("int main() {", "__device__ int fresh;\nint main() { cudaMemcpyToSymbol(fresh, 0, 4);"),
}


@pytest.mark.parametrize("arch", cases(["sm_80"], ["sm_90", "sm_120"]))
def test_each_kind_of_edit_outdates_nvccs_device_link(arch):
    run("nvcc", f"-arch={arch}", "-dlink", compile_cuda("k", EDITABLE, f"-arch={arch}", "-dc"), "-o", "device.o")
    check("k.o", "device.o")
    for kind, (old, new) in EDITS.items():
        compile_cuda("k", EDITABLE.replace(old, new), f"-arch={arch}", "-dc")
        assert "has other code" in run(OURS, "--check", "k.o", "device.o", status=255).stderr, kind


def test_code_that_nvlink_compiles_again_is_not_called_outdated():
    run("nvcc", "-arch=sm_120", "-dc", "main.cu", "scale.cu")
    run("nvcc", "-arch=sm_120", "-dc", "-G", "extra.cu")
    for arguments in (["extra.o"], ["-Xnvlink", "-g"]):
        run("nvcc", "-arch=sm_120", "-dlink", "main.o", "scale.o", *arguments, "-o", "device.o")
        check("main.o", "scale.o", *(word for word in arguments if word.endswith(".o")), "device.o")


def test_kernel_that_a_device_link_has_dropped():
    compile_cuda("k", "__global__ void idle() {}\n" + Path("extra.cu").read_text())
    Path("user.cpp").write_text("void idle(); void (*kept)() = idle; int main() {}")
    run("g++", "-c", "user.cpp")
    link = ["g++", "user.o", "k.o", "device.o", *RUNTIME.split(), "-o", "app"]
    run("nvcc", "-arch=sm_90", "-dlink", "k.o", "-o", "device.o")
    assert finding(check(*link, status=255), "left-out-of-device-link")["modules"] == ["idle()"]
    assert "has dropped idle()" in run(OURS, "--host-link", *link, status=255).stderr
    for cure in (["user.o"], ["-Xnvlink", "--ignore-host-info"]):
        run("nvcc", "-arch=sm_90", "-dlink", "k.o", *cure, "-o", "device.o")
        check(*link)
    run(*link)
    run("objcopy", "-R", ".nv_fatbin", "app")
    assert "is not found" in finding(check("app", status=255), "left-out-of-device-link")["message"]


def test_what_a_device_link_with_lto_lacks():
    source = """__device__ int level; __global__ void idle() {}
template <int N> __global__ void generic() {} static __global__ void hidden() {}
int main() { generic<1><<<1, 1>>>(); hidden<<<1, 1>>>(); }"""
    Path("user.cpp").write_text("extern int level; void idle(); void *kept[] = {&level, (void *)idle};")
    run("g++", "-c", "user.cpp")
    run("nvcc", "-arch=sm_90", "-dlto", "-dlink", compile_cuda("k", source, "-arch=lto_90", "-dc"), "-o", "device.o")
    check("k.o", "device.o")
    dropped = finding(check("user.o", "k.o", "device.o", status=255), "left-out-of-device-link")["modules"]
    assert sorted(dropped) == ["idle()", "level"]
    for old, new in (("generic<1>", "generic<2>"), ("hidden", "renamed")):
        compile_cuda("k", source.replace(old, new), "-arch=lto_90", "-dc")
        assert "has other code" in run(OURS, "--check", "k.o", "device.o", status=255).stderr


def test_inline_variable_in_two_device_links_of_one_program():
    for name, rest in (("one", "int main() {}"), ("two", "")):
        launch = f"void launch_{name}() {{ {name}<<<1, 1>>>(); }}"
        compile_cuda(name, f"inline __device__ int count; __global__ void {name}() {{ count++; }} {launch} {rest}")
        run("nvcc", "-arch=sm_90", "-dlink", f"{name}.o", "-o", f"{name}-link.o")
    link = ["g++", "one.o", "two.o", "one-link.o", "two-link.o", *RUNTIME.split(), "-o", "app"]
    assert "each have the device variable count" in run(OURS, "--host-link", *link, status=255).stderr
    run(*link)
    assert finding(check("app", status=255), "split-state")
    run(OURS, "--keep-apart=app", "--host-link", *link)
    check("app")


def test_module_that_the_host_linker_takes_twice():
    run("nvcc", "-arch=sm_90", "-dc", "main.cu", "scale.cu")
    link = ["g++", "scale.o", "scale.o", "main.o", "-Wl,-z,muldefs", *RUNTIME.split(), "-o", "app"]
    assert "'app' holds scale.cu twice" in run(OURS, "--host-link", *link, status=255).stderr
    run("nvcc", "-arch=sm_90", "-dlink", "main.o", "scale.o", "-o", "device.o")
    run(*link, "device.o", *RUNTIME.split())
    for subject in (["app"], [*link, "device.o", *RUNTIME.split()]):
        assert finding(check(*subject, status=255), "module-linked-twice")["modules"] == ["scale.cu"]


def test_two_members_with_one_name_and_one_module():
    run("nvcc", "-arch=sm_90", "-dc", "main.cu", "scale.cu")
    run("ar", "qc", "libtwice.a", "main.o", "main.o", "scale.o")
    run(OURS, "--host-link", "g++", "libtwice.a", *RUNTIME.split(), "-o", "app")
    assert len(check("app")["modules"]) == 2


def test_kernel_that_two_libraries_export(runtime):
    for name, arch in (("old", "80"), ("new", "90")):
        run(
            "nvcc",
            f"-gencode=arch=compute_{arch},code=sm_{arch}",
            "-c",
            "-Xcompiler=-fPIC",
            "-device-entity-has-hidden-visibility=false",
            "extra.cu",
            "-o",
            f"{name}.o",
        )
        run("g++", "-shared", f"{name}.o", "-o", f"lib{name}.so")
    found = finding(check("libold.so", "libnew.so", status=255), "kernel-exported-twice")
    assert found["modules"] == ["extra()"]
    run("g++", "-shared", "new.o", *words_of(found["nvcc"], r"-Xlinker \S+(?=,)"), "-o", "libnew.so")
    check("libold.so", "libnew.so")


def test_cures_for_the_hosts_side_as_printed(runtime):
    template = "template <class T> __global__ void fill(T *p)"
    sources = {
        "fill": f"{template} {{}}\ntemplate __global__ void fill(int *);",
        "user": f"{template};\nint main() {{ fill<<<1, 1>>>((int *)0); }}",
    }
    sources["large"] = "__device__ char cost[2300000000]; __device__ int last; __global__ void k() { cost[last] = 1; }"
    command = ["g++", "user.o", "fill.o", "large.o", *runtime]

    def build(*flags):
        return [compile_cuda(name, source, "-arch=sm_90", "-c", "-w", *flags) for name, source in sources.items()]

    build()
    report = check(*command, status=255)
    build(
        *words_of(finding(report, "local-template-stub")["nvcc"], r"-static\S+(?=,)"),
        *words_of(finding(report, "host-link-too-large")["nvcc"], r"-Xcompiler \S+(?=,)"),
    )
    check(*command)
    run(*command)
    assert run("./a.out").stdout.count("kernel ") == 2


def test_findings_beside_another_failure(objects):
    for linker in ("bfd", "gold", "lld", "mold"):
        needs(f"ld.{linker}")
        report = check("g++", f"-fuse-ld={linker}", *objects, "-labsent", *RUNTIME.split(), status=255)
        assert len(finding(report, "not-device-linked")["modules"]) == 2 and report["not_examined"] == ["-labsent"]


def test_verdict_states_what_was_not_examined(runtime):
    run("nvcc", "-arch=sm_90", "-c", "extra.cu")
    run("g++", "extra.o", compile_cuda("host", "int main() {}", "-c", "-x", "c++"), *runtime, "-o", "app.so")
    assert run(OURS, "--check", "app.so", "--gpu=sm_90").stdout.endswith("it runs on sm_90\n")
    os.remove("libruntime.so")
    assert run(OURS, "--check", "app.so", "--gpu=sm_90").stdout.endswith("; not examined: libruntime.so\n")


def test_checked_file_is_never_run(objects):
    Path("mark.cu").write_text('#include <cstdio>\n__global__ void k() {}\nint main() { fopen("ran", "w"); }')
    run("nvcc", "-arch=sm_90", "mark.cu", "-o", "cc")
    check("./cc", "./cc")
    assert "Unknown option" in run(OURS, "--check", "touch", "-c", "ran", status=1).stderr and not Path("ran").exists()
