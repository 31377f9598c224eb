"""--host-link in the linker's place: which linker runs, under which drivers, and what happens to a wrong output."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import OURS, ROOT, TOOLKIT, compile_cuda, needs, run

from kit.generating import host_links
from kit.generating.jobs import toolkit

RUNTIME = ["-L.", "-lruntime", "-Wl,-rpath,$ORIGIN", "-lstdc++"]
INPUTS = ["main.o", "-learly", "-llate", *RUNTIME, "-o", "app"]


@pytest.fixture(autouse=True)
def parts(empty_directory, host_parts):
    shutil.copytree(host_parts, ".", dirs_exist_ok=True)


def script(path, body):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)
    return os.path.abspath(path)


def logging_linker(path):
    return script(path, f'echo "$@" >> {os.getcwd()}/calls\nexec {shutil.which("ld")} "$@"')


def calls():
    """Without the names that change from run to run."""
    text = Path("calls").read_text()
    os.remove("calls")
    return re.sub(r"cc\w{6}\.res", "", text).splitlines()


def kernels(program="./app"):
    return run(program).stdout.count("kernel ")


def moved_gcc():
    """It finds its own collect2 before those of COMPILER_PATH, as conda's does."""
    home = Path(run("gcc", "-print-libgcc-file-name").stdout.strip()).parents[3]
    os.makedirs("moved/bin")
    for directory in (home, home.with_name("libexec")):
        Path("moved", directory.name).symlink_to(directory)
    return os.path.abspath(shutil.copy(shutil.which("gcc"), "moved/bin"))


@pytest.mark.parametrize(
    "driver", ["gcc -Bown", "moved -Bown", "clang -Bown", "clang --ld-path=own/ld", "gcc", "clang"]
)
def test_the_drivers_own_linker_runs(driver):
    name, *options = driver.split()
    needs(name.replace("moved", "gcc"))
    start = [moved_gcc() if name == "moved" else name, *options]
    logging_linker("own/ld")
    environment = os.environ | ({} if options else {"COMPILER_PATH": os.path.abspath("own")})
    Path("plain.c").write_text("int main() {}")
    run("gcc", "-c", "plain.c")
    run(*start, "plain.o", env=environment)
    usual = calls()
    run(OURS, "--host-link", *start, "plain.o", env=environment)
    assert calls() == usual and len(usual) == 1
    run(OURS, "--host-link", *start, *INPUTS, env=environment)
    assert "device-link.o" in calls()[-1] and kernels() == 5


def test_clang_takes_the_linker_with_its_targets_prefix():
    needs("clang")
    logging_linker(f"bin/{run('clang', '-dumpmachine').stdout.strip()}-ld")
    Path("plain.c").write_text("int main() {}")
    run(OURS, "--host-link", "clang", "plain.c", env=os.environ | {"PATH": f"{os.getcwd()}/bin:{os.environ['PATH']}"})
    assert len(calls()) == 1


def test_cross_compiler():
    needs("aarch64-linux-gnu-gcc")
    Path("plain.c").write_text("int main() {}")
    run(OURS, "--host-link", "aarch64-linux-gnu-gcc", "plain.c")
    assert "AArch64" in run("readelf", "-h", "a.out").stdout


def test_driver_that_passes_the_stand_in_by():
    driver = script("fixed/gcc", f'unset COMPILER_PATH\nexec {shutil.which("gcc")} "$@"')
    for output in (["-shared"], []):
        said = run(
            OURS, "--host-link", driver, *output, "m2.o", "m6.o", "-o", "out", status=255 if output else 1
        ).stderr
        assert "has not run the stand-in" in said and not Path("out").exists()


def test_stand_ins_keep_their_path_and_work_alone():
    paths = [run(OURS, "--host-link", "sh", "-c", 'echo "$COMPILER_PATH"').stdout.strip() for _ in range(2)]
    assert paths[0] == paths[1] and run(f"{paths[0]}/ld", "--version").stdout == run("ld", "--version").stdout
    assert run(OURS, "--host-link", "sh", "-c", "cat; exit 7", input="text", status=7).stdout == "text"


@pytest.mark.parametrize("is_library", [False, True])
def test_whole_build_in_another_directory(is_library):
    ours = OURS
    if is_library:
        library = OURS.parent / "libnvlink_rs.a"
        run("gcc", ROOT / "examples/c/minimal.c", f"-I{ROOT}/include", library, "-lm", "-o", ours := "./driver")
    shutil.copytree(".", "sub dir", ignore=shutil.ignore_patterns("driver"))
    rule = " ".join(["gcc", *INPUTS[:-1]]).replace("$ORIGIN", "'$$ORIGIN'")
    Path("sub dir/Makefile").write_text(f"all: one two\none two: ; {rule} $@\nbad: ; gcc main.o -llate -L. -o $@")
    run(ours, "--slim", "--map=device.map", "--host-link", "make", "-j2", "-C", "sub dir")
    assert kernels("sub dir/one") == kernels("sub dir/two") == 5 and Path("device.map").exists()
    assert "4 slimmed" in run(OURS, "--check", "sub dir/two").stdout
    assert "Undefined reference" in run(ours, "--host-link", "make", "-C", "sub dir", "bad", status=2).stderr


def test_code_that_only_the_linker_finds():
    """The quick look at the command line misses it, and the output shows it."""
    Path("inputs.ld").write_text("SEARCH_DIR(hidden) INPUT(-lmodules)")
    os.mkdir("hidden")
    run("ar", "rcs", "hidden/libmodules.a", *(f"m{module}.o" for module in host_links.MODULES))
    run(OURS, "--host-link", "gcc", "-shared", "main.o", "inputs.ld", *RUNTIME, "-o", "libwhole.so")
    run("gcc", "-lwhole", *RUNTIME, "-o", "app")
    assert kernels() == 5


def test_the_host_linkers_choice_stands():
    """The member that only device code needs has a weak default for the function that the linker takes elsewhere."""
    compile_cuda(
        "user",
        '__device__ int work(); __global__ void k(int *p) { *p = work(); } extern "C" int hook(); int main() { k<<<1, 1>>>(0); return hook(); }',
    )
    compile_cuda(
        "work", '__device__ int work() { return 1; } extern "C" __attribute__((weak)) int hook() { return 1; }'
    )
    Path("hook.c").write_text("int hook() { return 0; }")
    run("gcc", "-c", "hook.c")
    run("ar", "rcs", "libboth.a", "hook.o", "work.o")
    run(OURS, "--host-link", "g++", "user.o", "libboth.a", *RUNTIME, "-o", "app")
    assert kernels() == 1


def test_device_only_copy_brings_those_of_its_library():
    run(OURS, "--targets=sm_90", "--host-object=own.o", "m3.o", "m4.o", "m5.o")
    run("g++", "-shared", "own.o", "m3.o", "m4.o", "m5.o", "-o", "libcore.so")
    run("ar", "rcs", "libtwin.a", "copy3.o", "copy4.o", "copy5.o")
    objects = ["main.o", "m0.o", "m1.o", "m2.o", "m6.o"]
    run(OURS, "--host-link", "g++", *objects, "-ltwin", "-Wl,--no-as-needed", "-lcore", *RUNTIME, "-o", "app")
    assert kernels() == 7


def test_wrong_output_is_removed():
    run(OURS, "--targets=sm_90", "--host-object=both.o", "m2.o", "m3.o")
    said = run(OURS, "--host-link", "g++", "-shared", "both.o", "m2.o", "-o", "lib.so", status=255).stderr
    assert "covers m3.cu, which the host link lacks" in said and not Path("lib.so").exists()
    assert "--host-link" not in said
    run(OURS, "--host-link", "g++", "-r", "both.o", "m2.o", "-o", "part.o")


def test_symbol_of_a_module_that_is_linked_already():
    run(OURS, "--targets=sm_90", "--host-object=early.o", "m3.o")
    run("ar", "rcs", "libdone.a", "m3.o")
    said = run(OURS, "--host-link", "g++", "-shared", "early.o", "m1.o", "-L.", "-ldone", status=255).stderr
    assert "an earlier device link covers that module" in said and "add -ldone" not in said


@pytest.mark.parametrize("code", ["sm_90", "lto_90"])
def test_digests_show_an_outdated_device_link(code):
    def build(value):
        source = f"__device__ int work() {{ return {value}; }} __global__ void k(int *p) {{ *p = work(); }} int main() {{ k<<<1, 1>>>(0); }}"
        return compile_cuda("k", source, "-dc", f"-gencode=arch=compute_90,code={code}")

    lto = ["-dlto", f"-nvvmpath={TOOLKIT}/nvvm"] * (code == "lto_90")
    run(OURS, "--targets=sm_90", *lto, "--host-object=device.o", build(1))
    link = ["g++", "k.o", "device.o", *RUNTIME, "-Wl,--gc-sections", "-s", "-o", "app"]
    run(OURS, "--slim", "--host-link", *link)
    build(2)
    for options in ([], ["--slim"]):
        assert "has other code than k.cu" in run(OURS, *options, "--host-link", *link, status=255).stderr
    run(*link)
    assert (
        json.loads(run(OURS, "--check", "--json", "app", status=255).stdout)["findings"][0]["code"]
        == "stale-device-link"
    )


def test_no_temporary_name_in_a_map():
    os.mkdir("maps")
    for option, read in (("-Map=own.map", "own.map"), ("-Map,maps", "maps/app.map"), ("--print-map", None)):
        printed = run(OURS, "--slim", "--host-link", "gcc", f"-Wl,{option}", *INPUTS).stdout
        text = Path(read).read_text() if read else printed
        assert "./libearly.a(m1.o)" in text and "nvlink-rs(device-link.o)" in text and "members-" not in text


def test_slim_programs_leaves_libraries_whole():
    for output, is_slim in ((["-shared"], False), ([], True)):
        run(OURS, "--slim-programs", "--host-link", "gcc", *output, *INPUTS)
        assert ("slimmed" in run(OURS, "--check", "app").stdout) == is_slim


def test_slim_says_when_it_cannot_serve():
    script("own/ld", f'unset LD_PRELOAD\nexec {shutil.which("ld")} "$@"')
    assert "leaves 'app' whole" in run(OURS, "--slim", "--host-link", "gcc", "-Bown", *INPUTS).stderr
    assert "slimmed" not in run(OURS, "--check", "app").stdout and kernels() == 5


def test_check_changes_no_file():
    """Not even those of options that no linker has."""
    Path("mine").write_text("mine")
    script("own/ld", f'echo new > mine && echo new > other && rm main.c && exec {shutil.which("ld")} "$@"')
    Path("plain.c").write_text("int main() {}")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    run(OURS, "--check", "gcc", "-Bown", "-save-temps", "-MMD", "plain.c", "-o", "mine")
    assert before == {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_run_path_with_the_loaders_variables():
    run("gcc", "-shared", "m6.o", "-o", "libk.so")
    Path("plain.c").write_text("int main() {}")
    run(
        "gcc",
        "plain.c",
        "-L.",
        "-Wl,--no-as-needed,--allow-shlib-undefined",
        "-lk",
        "-Wl,-rpath,$ORIGIN/$LIB",
        "-o",
        "app",
    )
    searched = run("ldd", os.path.abspath("app"), env=os.environ | {"LD_DEBUG": "libs"})
    place = Path(
        re.findall(rf"trying file=({re.escape(os.getcwd())}/\S*libk.so)", searched.stdout + searched.stderr)[-1]
    )
    place.parent.mkdir(parents=True)
    os.rename("libk.so", place)
    assert run(OURS, "--check", "app").stdout.startswith("ok: 1 module")


@pytest.mark.extended
def test_cmake_with_a_slim_shadow_and_each_link_language():
    needs("gfortran")
    said = run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, "--slim").stdout
    for source in ROOT.glob("examples/cuda/*"):
        shutil.copy(source, ".")
    Path("CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.21)
project(example C CXX CUDA Fortran)
set(CMAKE_CUDA_RESOLVE_DEVICE_SYMBOLS OFF)
add_library(k OBJECT main.cu scale.cu)
set_target_properties(k PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
foreach(language C CXX CUDA Fortran)
  add_executable(as_${language} $<TARGET_OBJECTS:k>)
  target_link_libraries(as_${language} stdc++ %s/lib/libcudart_static.a)
  set_target_properties(as_${language} PROPERTIES LINKER_LANGUAGE ${language})
endforeach()""" % TOOLKIT)  # fmt: skip
    run("cmake", "-Bbuild", "-DCMAKE_CUDA_ARCHITECTURES=90", *re.findall(r"-DCMAKE\S+", said))
    run("cmake", "--build", "build")
    for language in ("C", "CXX", "CUDA", "Fortran"):
        assert "2 slimmed" in run(OURS, "--check", f"build/as_{language}").stdout


def test_cmake_with_only_the_slim_shadows_nvcc():
    """A target of CUDA sources is slim, and for another a warning gives the option."""
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, "--slim")
    Path("k.cu").write_text("__global__ void k() {} int main() { k<<<1, 1>>>(); }")
    Path("other.cpp").touch()
    Path("CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.21)
project(example CXX CUDA)
set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
add_executable(pure k.cu)
add_executable(mixed k.cu other.cpp)""")
    run(
        "cmake",
        "-GNinja",
        "-Bbuild",
        "-DCMAKE_CUDA_ARCHITECTURES=90",
        f"-DCMAKE_CUDA_COMPILER={os.getcwd()}/cuda/bin/nvcc",
    )
    assert "warning" not in run("ninja", "-Cbuild", "pure").stdout
    assert "1 slimmed" in run(OURS, "--check", "build/pure").stdout
    run("cmake", "build", re.search(r"-DCMAKE_PROJECT_INCLUDE=\S+", run("ninja", "-Cbuild", "mixed").stdout)[0])
    assert "warning" not in run("ninja", "-Cbuild", "mixed").stdout
    assert "1 slimmed" in run(OURS, "--check", "build/mixed").stdout
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT)


@pytest.mark.extended
def test_clangs_new_offload_driver():
    needs("clang++-19")
    home = toolkit("12.6")
    os.mkdir("cuda")
    for part in ("bin", "nvvm", "lib", "targets/x86_64-linux/include"):
        Path("cuda", Path(part).name).symlink_to(home / part)
    Path("k.cu").write_text("""struct dim3 { unsigned x, y, z; };
extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void k() {}
int main() {}""")
    clang = "clang++-19 --cuda-path=cuda --offload-arch=sm_80 -fgpu-rdc --offload-new-driver -nocudainc -w".split()
    runtime = ["-Lcuda/lib", "-lcudart_static"]
    run(*clang, "-c", "k.cu")
    assert "new offload driver put in 'k.o'" in run(OURS, "--host-link", "g++", "k.o", *runtime, status=255).stderr
    assert not Path("a.out").exists()
    run(
        OURS,
        "--host-link",
        *clang,
        "--offload-link",
        "k.o",
        *runtime,
        env=os.environ | {"PATH": f"{home}/bin:{os.environ['PATH']}"},
    )


def compile_host(name, source, *flags):
    Path(name).write_text(source)
    run("g++", "-fPIC", "-c", name, *flags)
    return Path(name).with_suffix(".o")


def relocatable(name, source):
    return compile_cuda(name, source, "-arch=sm_90", "-dc", "-Xcompiler=-fPIC")


def test_kernel_stays_that_host_code_names_unseen_by_nvcc():
    needs("ld.gold", "mold")
    module = relocatable(
        "k", 'extern "C" __global__ void named() {} __global__ void own() {} void go() { own<<<1, 1>>>(); }'
    )
    user = 'extern "C" void named(); void (*volatile kept)() = named; int main() {}'
    run("ld", "-r", compile_host("plain.cpp", user), module, "-o", "merged.o")
    run("ld", "-r", "-x", "plain.o", module, "-o", "stripped.o")
    run("ld", "-r", relocatable("user", user), module, "-o", "modules.o")
    late = [compile_host("late.cpp", user, "-flto"), module, "-flto"]
    aliased = [compile_host("aliased.cpp", user.replace("named", "alias")), module]
    Path("alias.ld").write_text("alias = named;")
    run("objcopy", "--redefine-sym", "named=alias", module, "renamed.o")
    run("objcopy", "--strip-unneeded", "plain.o", "bare.o")
    run("ld", "-r", module, "bare.o", "-o", "without-file.o")
    run("objcopy", "-L", "named", "merged.o", "localized.o")
    wrapped = relocatable("wrapped", Path("k.cu").read_text().replace("named", "__wrap_named"))
    run(OURS, "--host-link", "g++", "plain.o", wrapped, "-Wl,--wrap=named", *RUNTIME, "-o", "app")
    assert " __wrap_named\n" in run("cuobjdump", "-symbols", "app").stdout
    links = [
        ["merged.o"],
        ["localized.o"],
        ["stripped.o"],
        ["without-file.o"],
        ["aliased.o", "renamed.o"],
        ["modules.o"],
        ["user.o", module],
        [*aliased, "-Wl,--defsym=alias=named"],
        [*aliased, "alias.ld"],
    ]
    for inputs in links + [[*late, f"-fuse-ld={linker}"] for linker in ("bfd", "gold", "mold")]:
        run(OURS, "--host-link", "g++", *inputs, *RUNTIME, "-o", "app")
        assert " named\n" in run("cuobjdump", "-symbols", "app").stdout, inputs


def test_kernel_stays_that_only_a_member_brought_by_an_added_member_names():
    own = 'extern "C" __global__ void named() {} __device__ int f(); __global__ void k(int* p) { *p = f(); }'
    module = relocatable("k", own + " int main() { k<<<1, 1>>>(0); }")
    member = relocatable("member", "__device__ int f() { return 1; } int late(); int done = late();")
    late = compile_host(
        "late.cpp", 'extern "C" void named(); void (*volatile kept)() = named; int late() { return 0; }'
    )
    run("ar", "rcs", "libmember.a", member, late)
    run(OURS, "--host-link", "g++", module, "libmember.a", *RUNTIME, "-o", "app")
    assert " named\n" in run("cuobjdump", "-symbols", "app").stdout


def test_member_that_only_ptx_needs_is_added():
    flags = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=compute_90", "-dc"]
    later = "\n#if __CUDA_ARCH__ >= 900\n{}\n#endif\n"
    user = "__device__ int f(); __global__ void k(int* p) {" + later.format("*p = f();") + "} int main() {}"
    run("ar", "rcs", "libf.a", compile_cuda("f", later.format("__device__ int f() { return 1; }"), *flags))
    run(OURS, "--host-link", "g++", compile_cuda("k", user, *flags), "libf.a", *RUNTIME, "-o", "app")
    assert ".visible .func" in run("cuobjdump", "-all", "-ptx", "app").stdout


def test_added_member_ranks_at_its_archives_place():
    """Its initialiser runs after those before it, its weak symbol loses, and it finds what an earlier archive has."""
    needs("ld.gold", "ld.lld", "mold")
    weak = '__attribute__((weak)) const char* who() {{ return "{}"; }}'
    member = "__device__ int f() { return 1; } extern int state; int helper(); static int done = state += helper();"
    earlier = compile_host("earlier.cpp", "extern int state; int taken = state *= 2;")
    run("ar", "rcs", "libmember.a", earlier, relocatable("member", member + weak.format("library")))
    run("ar", "rcs", "libhelper.a", compile_host("helper.cpp", "int helper() { return 2; }"))
    own = '#include <cstdio>\nint state = puts("") * 0 + 5; extern int taken; const char* who();'
    own += ' int main() { printf("%d %d %s", taken, state, who()); }'
    inputs = [compile_host("own.cpp", own), compile_host("who.cpp", weak.format("program"))]
    inputs += [relocatable("k", "__device__ int f(); __global__ void k(int* p) { *p = f(); }"), "-L.", "-lhelper"]
    Path("rest").write_text("--exclude-libs libmember.a -lmember")
    Path("script").write_text("INPUT(libmember.a)")
    for linker in ("bfd", "gold", "lld", "mold"):
        for rest in ("libmember.a", "-Wl,@rest", "script"):
            run(OURS, "--host-link", "g++", f"-fuse-ld={linker}", *inputs, rest, *RUNTIME, "-o", "app")
            assert run("./app").stdout.endswith("10 12 program"), (linker, rest)


@pytest.mark.parametrize("form", ["=<(echo '{}')", "=/dev/stdin <<< '{}'"])
def test_option_file_from_a_pipe_serves_every_run_of_the_linker(form):
    option = "-Wl,--version-script" + form.format("{ global: run2; local: *; };")
    run("bash", "-c", f"{OURS} --host-link g++ -shared m2.o m3.o -o libout.so {option}")
    assert run("nm", "-Dj", "--defined-only", "libout.so").stdout.split() == ["run2"]


def test_a_wrong_option_gets_only_the_linkers_own_words():
    said = run(OURS, "--host-link", "g++", "-Wl,--no-such-option", *INPUTS, status=1).stderr
    assert said.count("--no-such-option") == 1 and "nvlink-rs " not in said
