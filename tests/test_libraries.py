"""Device code across shared libraries. Programs run under a runtime that only watches."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import NVLINK, OURS, ROOT, TOOLKIT, cases, compile_cuda, needs, run

from kit.generating import library_graphs
from kit.judging.library_check import split_state

END = ["-L.", "-lroster", "-lstdc++", "-lm", "-ldl", "-Wl,-rpath,$ORIGIN"]
FLAGS = ["-arch=sm_90", "-dc", "-Xcompiler=-fPIC"]


@pytest.fixture(scope="session")
def library_parts(tmp_path_factory):
    library_graphs.build_parts(directory := tmp_path_factory.mktemp("library-parts"))
    return directory


@pytest.fixture(autouse=True)
def parts(empty_directory, library_parts):
    shutil.copytree(library_parts, ".", dirs_exist_ok=True)


def link(output, *inputs, ours=(), runtime="-lruntime", status=0):
    kind = ["-shared"] if ".so" in output else ["main.o"]
    runtimes = [runtime] if runtime else []
    return run(OURS, *ours, "--host-link", "gcc", *kind, *inputs, *END, *runtimes, "-o", output, status=status).stderr


def link_plainly(output, *inputs):
    run("gcc", "-shared" if ".so" in output else "main.o", *inputs, *END, "-lruntime", "-o", output)


def launches(*plugins):
    """The fatbin of each kernel, in a run that says nothing and splits no state."""
    done = run("./app", *plugins)
    assert (done.stderr, split_state(done.stdout)) == ("", None)
    return dict(re.findall(r"launch (\w+) in (\w+)", done.stdout))


def findings(*subject):
    said = subprocess.run([OURS, "--check", "--json", *subject], capture_output=True, text=True).stdout
    return {finding["code"] for finding in json.loads(said)["findings"]}


def module(name, declarations, body, *flags):
    return compile_cuda(name, library_graphs.module(name, declarations, body), *FLAGS, *flags)


def linked_cubin(file):
    run("objcopy", "-O", "binary", "-j", ".nv_fatbin", file, "linked.fatbin")
    run("cuobjdump", "-xelf", "all", "linked.fatbin")
    return next(Path().glob("linked*.cubin"))


@pytest.mark.parametrize("count", cases([24], [500]))
def test_random_graphs(count, library_parts):
    said = run(ROOT / "tools/library-check", OURS, f"--count={count}", f"--parts={library_parts}").stdout
    assert not re.search(r"\b0 (work|refused by)", said)


@pytest.mark.parametrize("seed", [72, 214])
def test_graph_that_once_failed(library_parts, seed):
    run(ROOT / "tools/library-check", OURS, f"--seed={seed}", "--count=1", f"--parts={library_parts}")


def test_code_is_copied_without_the_librarys_kernels_and_reported():
    link("lib0.so", "base0.o", runtime="-lprivate")
    said = link("lib1.so", "code1_0.o", "-l0", ours=["-v", "--map=map.json"], runtime="-lprivate")
    assert "copied base0.cu of './lib0.so': it defines pure0(int)" in said
    [used] = json.loads(Path("map.json").read_text())["libraries"]
    assert (used["how"], used["symbol"]) == ("copied", "pure0(int)")
    assert b".text.base0" not in linked_cubin("lib1.so").read_bytes()
    link_plainly("app")
    assert len(set(launches("./lib0.so", "./lib1.so").values())) == 2 == len(launches("./lib1.so", "./lib0.so"))


@pytest.mark.parametrize("base", ["base0.o", "base0.lto.o"])
def test_joined_cubin_is_nvlinks(base):
    link("lib0.so", base)
    said = link("lib1.so", "state1_0.o", "-l0", ours=["-v", "--map=map.txt", f"--cuda-home={TOOLKIT}"])
    line = "joined base0.cu of './lib0.so': it shares the device variable variable0 with 'lib1.so'"
    assert line in said and line in Path("map.txt").read_text()
    lto = ["-dlto", f"-nvvmpath={TOOLKIT}/nvvm"] * ("lto" in base)
    run(NVLINK, "-arch=sm_90", "-v", *lto, "state1_0.o", base, "-o", "reference.cubin")
    run(ROOT / "tools/cubin-diff", "reference.cubin", linked_cubin("lib1.so"))
    if not lto:
        run(ROOT / "tools/same-bytes", "reference.cubin", linked_cubin("lib1.so"))


def test_program_needs_no_link_where_a_library_has_joined_all():
    link("lib0.so", "base0.o")
    link("lib1.so", "state1_0.o", "-l0")
    link("app", "-Wl,--no-as-needed", "-l0", "-l1")
    assert len(launches()) == 2 and b"nv_fatbin" not in Path("app").read_bytes()


def test_diamond_is_joined_by_a_program_without_a_runtime_of_its_own():
    link("lib0.so", "base0.o")
    for number in (1, 2):
        link(f"lib{number}.so", f"state{number}_0.o", "-l0")
    link_plainly("app", "-Wl,--no-as-needed", "-l1", "-l2")
    assert "needs the device state of 'lib0.so'" in run("./app", status=127).stderr and findings("app") == {
        "split-state"
    }
    link("app", "-Wl,--no-as-needed", "-l1", "-l2", runtime=None)
    assert len(launches()) == 3 and findings("app") == set()


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_library_without_a_link_behind_one_without_device_code(linker):
    needs(f"ld.{linker}")
    link_plainly("lib0.so", "base0.o")
    link_plainly("libfront.so", "want0.o", "-l0")
    link("app", f"-fuse-ld={linker}", "-Wl,--no-as-needed", "-lfront")
    assert list(launches()) == ["base0"]


def test_libraries_that_need_each_other():
    module("back", "__device__ int get1();", "*p = get1()")
    link("lib0.so", "base0.o", "back.o", ours=["--defer-device-link"])
    link("lib1.so", "base1.o", "state1_0.o", ours=["--defer-device-link"])
    link("app", "want0.o", "-Wl,--as-needed", "-l0", "-l1")
    assert len(launches()) == 4 and len(set(launches().values())) == 1


def test_deferred_library_takes_the_members_that_its_device_code_needs():
    run("ar", "rcs", "libbase.a", "base0.o")
    link("lib1.so", "code1_0.o", "libbase.a", ours=["--defer-device-link"])
    link("app", "-Wl,--no-as-needed", "-l1")
    assert set(launches()) == {"base0", "code1_0"}


def test_library_that_nvcc_has_linked():
    run("nvcc", "-arch=sm_90", "-Xcompiler=-fPIC", "-dlink", "base0.o", "-o", "link0.o")
    link_plainly("lib0.so", "link0.o", "base0.o")
    link("lib1.so", "state1_0.o", "-l0")
    link("app", "-Wl,--no-as-needed", "-l0", "-l1")
    assert len(set(launches().values())) == 1
    link_plainly("lib0.so", "link0.o", "base0.o", "-Wl,-Bsymbolic")
    assert "needs the device state of 'lib0.so'" in run("./app", status=127).stderr
    said = link("lib1.so", "state1_0.o", "-l0", status=255)
    assert "cannot be taken over" in said and "link './lib0.so' again with nvlink-rs --host-link" in said
    link("lib1.so", "code1_0.o", "-l0")


@pytest.mark.parametrize("make", [link, link_plainly])
@pytest.mark.parametrize("user", ["code1_0.o", "state1_0.o"])
def test_replaced_library(make, user):
    def make_library(*objects):
        own_link = []
        if make is link_plainly:
            run(OURS, "--targets=sm_90", "--host-object=link0.o", *(name for name in objects if name != "more.o"))
            own_link = ["link0.o"]
        make("lib0.so", *own_link, *objects)

    make_library("base0.o")
    link("lib1.so", user, "-Wl,--no-as-needed", "-l0")
    link("app", "-Wl,--no-as-needed", "-l1")
    Path("more.c").write_text("const char filler[100000] = {1};")
    run("gcc", "-c", "more.c")
    make_library("more.o", "base0.o")
    assert len(launches()) == 2 and findings("app") == set()
    make_library("base0.o", "weak0.o")
    if user == "code1_0.o":
        assert len(launches()) == 3 and findings("app") == set()
        compile_cuda("base0", Path("base0.cu").read_text().replace("tile[1]", "tile[2]"), *FLAGS)
        make_library("base0.o")
    done = run("./app", status=127)
    assert "'lib1.so' was linked with other device code than 'lib0.so'" in done.stderr and not done.stdout
    assert "stale-device-link" in findings("app")
    assert "link './lib1.so' again" in link("app", "-Wl,--no-as-needed", "-l1", status=255)


def test_library_that_lends_code_stays_needed_so_that_an_edit_is_noticed():
    link("lib0.so", "base0.o")
    link("app", "code1_0.o", "-Wl,--as-needed", "-l0", ours=["--keep-apart=0"])
    assert "lib0.so" not in run("readelf", "-d", "app").stdout
    link("app", "code1_0.o", "-Wl,--as-needed", "-l0")
    assert len(set(launches().values())) == 2
    link("lib0.so", compile_cuda("base0", Path("base0.cu").read_text().replace("tile[1]", "tile[2]"), *FLAGS))
    assert "other device code than 'lib0.so'" in run("./app", status=127).stderr


@pytest.mark.parametrize("tile", [1, 2])
def test_join_warns_of_two_builds_of_one_template(tile):
    shared = "inline __device__ int total; template <class T> __device__ __noinline__ T tile(T x) { return x + TILE; }"
    link("lib0.so", module("one", shared, "total += tile(*p)", "-DTILE=1"))
    said = link("app", module("two", shared, "total += tile(*p)", f"-DTILE={tile}"), "-Wl,--no-as-needed", "-l0")
    assert ("different builds of int tile<int>(int)" in said) == (tile == 2)


def test_programs_copy_of_a_variable_that_its_library_binds_itself():
    exported = "-device-entity-has-hidden-visibility=false"
    module("owner", "__device__ int level = 3;", "*p = level", exported)
    Path("user.c").write_text("extern int level; int *where(void) { return &level; }")
    run("gcc", "-fPIE", "-c", "user.c")
    link("lib0.so", "owner.o")
    link("app", "user.o", "-l0")
    link("lib0.so", "owner.o", "-Wl,-Bsymbolic")
    assert findings("app") == {"twin-not-registered"}
    assert "names level by another address" in link("app", "user.o", "-l0", status=255)
    run("gcc", "-fPIC", "-c", "user.c")
    link("app", "user.o", "-l0")


def test_plugin_that_comes_too_late():
    link("lib0.so", "base0.o", "maker0.o")
    link("lib1.so", "state1_0.o", "-l0")
    link("lib2.so", "caller2.o", "-Wl,--no-as-needed", "-l0")
    link("app", "want0.o", "-l0")
    assert "'lib1.so' needs the device state of 'lib0.so'" in run("./app", "./lib1.so", status=127).stderr
    assert findings("app", "lib1.so") == {"split-state"}
    done = run("./app", "./lib2.so")
    assert "warning: 'lib2.so' may share device state with 'lib0.so'" in done.stderr and "launch caller2" in done.stdout


def test_library_outlasts_the_plugin_that_has_joined_it():
    link("lib0.so", "base0.o")
    link("lib1.so", "state1_0.o", "-l0")
    Path("close.c").write_text(
        '#include <dlfcn.h>\nint main() { void *plugin = dlopen("./lib1.so", RTLD_NOW), *core = dlopen("lib0.so", RTLD_NOW);'
        'dlclose(plugin); ((void (*)())dlsym(core, "run_base0"))(); }'
    )
    run("gcc", "close.c", *END, "-o", "app")
    assert list(launches()) == ["base0"]


def test_suspicion_that_cannot_be_followed_is_a_warning():
    link("lib0.so", "maker0.o", runtime="-lprivate")
    link("lib1.so", "caller1.o", runtime="-lprivate")
    inputs = ["-Wl,--no-as-needed", "-l0", "-l1"]
    said = link("app", *inputs)
    assert "may share pointers to functions such as Box0::area(float)" in said and "-lcudart" in said
    assert run("./app").stdout.count("launch") == 2 and findings("app") == {"split-state"}
    assert link("app", *inputs, ours=["--keep-apart=0"]) == ""
    link("lib0.so", "maker0.o", ours=["--keep-apart=lib0.so"], runtime="-lprivate")
    assert link("app", *inputs) == "" and findings("app") == set()


def test_suspects_whose_link_fails_stay_apart():
    for number, kind in enumerate(["maker", "caller"]):
        clash = module(f"clash{number}", "__device__ __noinline__ int helper() { return 1; }", "*p = helper()")
        link(f"lib{number}.so", f"{kind}{number}.o", clash, "-Wl,-Bsymbolic")
    assert "Multiple definition of '_Z6helperv'" in link("app", "-Wl,--no-as-needed", "-l0", "-l1")
    assert run("./app").stdout.count("launch") == 4


def test_library_that_launches_at_start_up_is_kept_apart():
    Path("later.cpp").write_text('extern "C" void run_early(); static int ran = (run_early(), 1);')
    run("g++", "-fPIC", "-c", "later.cpp")
    link("lib0.so", module("early", "", ""), "maker0.o", "later.o", ours=["--keep-apart=lib0.so"])
    link("app", "caller4.o", "-Wl,--no-as-needed", "-l0")
    assert run("./app").stdout.startswith("launch early")


def test_module_that_two_libraries_keep_to_themselves_is_not_joined():
    for number in (0, 2):
        link(f"lib{number}.so", f"user{number}.o", "libcommon.a", "-Wl,--exclude-libs,ALL")
    assert link("app", "-Wl,--no-as-needed", "-l0", "-l2") == ""
    assert len(set(launches().values())) == 2


def test_slim_library_lends_nothing():
    link("lib0.so", "base0.o", "maker0.o", ours=["--slim"])
    for user in ("code1_0.o", "state1_0.o"):
        assert "link './lib0.so' without --slim" in link("lib1.so", user, "-l0", status=255)
    assert "--slim has removed" in link("app", "caller4.o", "-Wl,--no-as-needed", "-l0")
    assert findings("app") == {"split-state"}


def test_slim_program_joins_and_copies():
    link("lib0.so", "base0.o")
    link("lib1.so", "base1.o")
    link("app", "state4_0.o", "code4_1.o", "-l0", "-l1", "-Wl,--gc-sections", ours=["--slim", "--gpu=sm_90"])
    homes = launches()
    assert homes["state4_0"] == homes["base0"] and findings("app", "--gpu=sm_90") == set()


def test_libraries_with_the_device_runtime():
    parent = "__global__ void child{}() {{}} __device__ int get0();"
    for number in (0, 1):
        module(f"parent{number}", parent.format(number), f"*p = get0(); child{number}<<<1, 1>>>()")
    real = [f"-L{TOOLKIT}/lib", "-lcudadevrt", "-Wl,--no-as-needed", "-lruntime", f"{TOOLKIT}/lib/libcudart.so.13"]
    link("lib0.so", "base0.o", "parent0.o", *real, f"-Wl,-rpath,{TOOLKIT}/lib")
    link("lib1.so", "parent1.o", "-l0", *real, f"-Wl,-rpath,{TOOLKIT}/lib")
    link_plainly("app", "-Wl,--no-as-needed", "-l1")
    assert len(launches()) == 3 and len(set(launches().values())) == 1 and findings("app") == set()


@pytest.mark.parametrize("where", ["file", "memory"])
def test_kernel_from_run_time_calls_its_programs_functions(where):
    link("app", "base0.o")
    for name in ("code1_0", "state1_0"):
        run("nvcc", "-arch=sm_90", "-rdc=true", "-ptx", f"{name}.cu")
    shutil.copytree(ROOT / "python/nvlink_rs", "nvlink_rs")
    os.mkdir("nvlink_rs/lib")
    os.symlink(OURS.with_name("libnvlink_rs.so"), "nvlink_rs/lib/libnvlink_rs.so.0")
    arguments = 'held([sys.argv[1]]), "app"' if where == "file" else 'held([sys.argv[1], "app"])'
    script = f"""import nvlink_rs, pathlib, sys
held = lambda names: {{name: pathlib.Path(name).read_bytes() for name in names}}
pathlib.Path("out.cubin").write_bytes(nvlink_rs.link({arguments}, "-arch=sm_90").cubin)"""
    run(sys.executable, "-c", script, "code1_0.ptx")
    cubin = Path("out.cubin").read_bytes()
    assert b".text._Z5pure0i" in cubin and b".text.code1_0" in cubin and b".text.base0" not in cubin
    said = run(sys.executable, "-c", script, "state1_0.ptx", status=1).stderr
    assert "The device variable variable0 of 'app' is needed" in said


def test_state_that_only_a_target_in_lto_ir_reaches():
    codes = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=lto_90", "-dc", "-Xcompiler=-fPIC"]
    for number, body in enumerate(["++count()", "\n#if __CUDA_ARCH__ >= 900\n*p = count();\n#endif\n"]):
        link(f"lib{number}.so", compile_cuda(f"weak{number}", library_graphs.module(f"weak{number}", "", body), *codes))
    link("app", "-Wl,--no-as-needed", "-l0", "-l1")
    assert len(launches()) == 2


@pytest.mark.parametrize("flags", [[], ["-dlto"]])
def test_later_build_of_a_library_launches_another_kernel(flags):
    def build(launched):
        source = f"""__device__ int variable0, other; __device__ int get0() {{ return variable0; }}
            extern "C" __global__ void first() {{ other++; }} extern "C" __global__ void second() {{ other--; }}
            extern "C" void enrol(void (*)()); static void go() {{ cudaMemcpyToSymbol(variable0, 0, 4); {launched}; }}
            __attribute__((constructor)) static void start() {{ enrol(go); }}"""
        link("lib0.so", compile_cuda("core", source, *FLAGS, *flags), "-Wl,--version-script=few.map")

    build("first<<<1, 1>>>()")
    link("app", "state4_0.o", "-l0")
    build("cudaMemcpyToSymbol(other, 0, 4); second<<<1, 1>>>()")
    assert set(launches()) == {"second", "state4_0"}


def test_private_copies_that_must_be_merged_get_a_warning():
    for number in (0, 2):
        link(f"lib{number}.so", f"user{number}.o", f"weak{number}.o", "libcommon.a", "-Wl,--exclude-libs,ALL")
    assert "now share the state of common.cu" in link("app", "-Wl,--no-as-needed", "-l0", "-l2")


def test_destructor_of_a_joined_library_launches_a_kernel():
    Path("last.cpp").write_text('extern "C" void run_base0(); static struct Last { ~Last() { run_base0(); } } last;')
    run("g++", "-fPIC", "-c", "last.cpp")
    link("lib0.so", "base0.o", "last.o")
    link("app", "state4_0.o", "-l0")
    assert run("./app").stdout.count("launch base0") == 2


@pytest.mark.parametrize("flags", [[], ["-G"]])
def test_only_a_launch_through_a_pointer_joins_libraries_that_launch(flags):
    runtime = [f"-L{TOOLKIT}/lib", "-lcudadevrt", "-Wl,--no-as-needed", "-lruntime", f"{TOOLKIT}/lib/libcudart.so.13"]
    runtime += [f"-Wl,-rpath,{TOOLKIT}/lib"]
    bodies = ["child<<<1, 1>>>()", "child<<<1, 1>>>()", "*(void **)p = (void *)child", "(*(void (**)())p)<<<1, 1>>>()"]
    plain = ["--compress-mode=none"]
    for number, body in enumerate(bodies):
        link(
            f"lib{number}.so",
            module(f"k{number}", "static __global__ void child() {}", body, *flags),
            *runtime,
            ours=plain,
        )
    link("app", "-Wl,--no-as-needed", "-l0", "-l1", "-l2", "-l3", ours=plain)
    homes = launches()
    assert homes["k2"] == homes["k3"] and len(set(homes.values())) == 3


def test_object_whose_wrapper_is_local():
    run("objcopy", "-G", "run_base0", "base0.o", "hidden.o")
    link("app", "hidden.o")
    assert list(launches()) == ["base0"]


def test_failed_link_of_a_library_is_not_blamed_on_device_code():
    link("lib0.so", "base0.o")
    said = link("lib1.so", "code1_0.o", "want2.o", "-l0", "-Wl,-z,defs", status=1)
    assert "run_base2" in said and "nvlink-rs error" not in said
    link("lib1.so", "code1_0.o", "-l0", "-Wl,-z,defs")


def test_state_that_only_ptx_for_later_gpus_reaches():
    codes = [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=compute_90",
        "-dc",
        "-Xcompiler=-fPIC",
    ]
    pure = (
        "__device__ int kept; __device__ int pure0(int x) {\n#if __CUDA_ARCH__ >= 900\nx += kept;\n#endif\nreturn x; }"
    )
    link("lib0.so", compile_cuda("late", library_graphs.module("late", pure, ""), *codes))
    link("app", compile_cuda("code4_0", Path("code4_0.cu").read_text(), *codes), "-l0", ours=[f"--cuda-home={TOOLKIT}"])
    assert len(launches()) == 2 and len(set(launches().values())) == 1


def test_libraries_with_one_name_are_told_apart():
    for number, directory in enumerate("xy"):
        os.mkdir(directory)
        link(f"{directory}/libext.so", f"base{number}.o", f"-Wl,-rpath,{Path.cwd()}")
    link("app", "state4_0.o", "-Wl,--no-as-needed", "y/libext.so", "x/libext.so")
    assert len(launches()) == 3 and findings("app") == set()
    link("lib2.so", "code2_0.o", "-Wl,--as-needed", "x/libext.so", ours=["--keep-apart=libext.so"])
    link_plainly("app")
    done = run("./app", "y/libext.so", "./lib2.so")
    assert done.stdout.count("launch code2_0") == 1 and "warning: 'lib2.so' has copied device code" in done.stderr


@pytest.mark.parametrize("own", [[], ["base4.o"]])
def test_programs_link_records_what_it_keeps_apart(own):
    for number in (0, 1):
        link(f"lib{number}.so", f"weak{number}.o")
    link("app", *own, "-Wl,--no-as-needed,--gc-sections", "-l0", "-l1", ours=["--keep-apart=-l0"])
    assert findings("app") == set() and split_state(run("./app").stdout) == "weak copy"


def test_plugin_whose_libraries_have_both_registered():
    for number in (0, 1):
        link(f"lib{number}.so", f"weak{number}.o")
    link("lib2.so", "-Wl,--no-as-needed", "-l0", "-l1")
    link_plainly("app")
    order = ["./lib0.so", "./lib1.so", "./lib2.so"]
    assert "needs the device state" in run("./app", *order, status=127).stderr and findings("app", *order) == {
        "split-state"
    }
    assert len(launches("./lib2.so")) == 2 and findings("app", *reversed(order)) == set()


def test_nvcc_without_a_runtime_gets_a_device_link_unless_it_is_told_not_to():
    for more, wanted in (([], set()), (["-nodlink"], {"not-device-linked"})):
        run(OURS, "--host-link", "nvcc", "-arch=sm_90", "-shared", "-cudart", "none", *more, "base0.o", "-o", "lib0.so")
        assert findings("lib0.so") == wanted


def test_copy_of_a_copy_knows_where_it_came_from():
    link("lib0.so", "base0.o")
    link("lib1.so", "code1_0.o", "-Wl,--as-needed", "-l0", ours=["--keep-apart=0"])
    link("lib2.so", "code2_0.o", "-Wl,--as-needed", "-l1", ours=["--keep-apart=1"])
    link("app", "-Wl,--no-as-needed", "-l2", "-l0")
    assert len(launches()) == 2
    link("lib0.so", compile_cuda("base0", Path("base0.cu").read_text().replace("tile[1]", "tile[2]"), *FLAGS))
    assert "'lib2.so' was linked with other device code than 'lib0.so'" in run("./app", status=127).stderr
    assert findings("app") == {"stale-device-link"}


@pytest.mark.parametrize("more", [[], ["base1.o"]])
def test_outdated_device_link_from_nvcc_fails_the_link(more):
    # A module's id depends on its directory.
    compile_cuda("base0", Path("base0.cu").read_text(), *FLAGS)
    run("nvcc", "-arch=sm_90", "-dlink", "base0.o", "-o", "link0.o")
    link("app", "link0.o", "base0.o", *more)
    compile_cuda("base0", Path("base0.cu").read_text().replace("*p = get0()", "*p = 7 * get0()"), *FLAGS)
    assert "has other code than base0.cu" in link("app", "link0.o", "base0.o", *more, status=255)


@pytest.mark.parametrize("is_hidden", [True, False])
def test_two_variables_of_one_name_are_tied_only_by_their_host_symbols(is_hidden):
    visibility = f"-device-entity-has-hidden-visibility={str(is_hidden).lower()}"
    for number in (0, 2):
        link(f"lib{number}.so", module(f"twice{number}", "__device__ int twice;", "*p = twice", visibility))
    said = link("app", "-Wl,--no-as-needed", "-l0", "-l2")
    assert ("twice" not in said, not findings("app")) == (is_hidden, is_hidden)


def test_library_behind_a_link_finds_its_own_libraries():
    needs("ld.gold")
    os.makedirs("real/deps")
    link("real/deps/lib2.so", "weak2.o", "-Wl,-soname,lib2.so")
    link("lib0.so", "weak0.o")
    top = ["-shared", "-Wl,-soname,libtop.so.1,--no-as-needed,-rpath,$ORIGIN/deps", "real/deps/lib2.so"]
    run("gcc", *top, "-o", "real/libtop.so.1")
    os.symlink("real/libtop.so.1", "libtop.so")
    link("app", "-fuse-ld=gold", "-Wl,--no-as-needed,-rpath,$ORIGIN/real", "-l0", "-ltop")
    assert len(launches()) == 2 and len(set(launches().values())) == 1


def test_program_holds_the_only_module_of_its_library():
    link("lib0.so", "base0.o")
    assert link("app", "base0.o", "-Wl,--no-as-needed", "-l0") == ""
    assert not findings("app")


@pytest.mark.parametrize("needs", ["--as-needed", "--no-as-needed"])
def test_state_behind_a_copied_module_is_the_originals(needs):
    link("lib0.so", "base0.o")
    wrap = "__device__ int pure0(int), get0(); __device__ int wrap() { return get0(); }"
    link("lib1.so", module("mid", wrap, "*p = pure0(*p)"), f"-Wl,{needs}", "-l0")
    link("app", module("top", "__device__ int wrap();", "*p = wrap()"), "-Wl,--no-as-needed", "-l1", "-l0")
    assert (fatbins := launches())["top"] == fatbins["base0"]
    link("lib2.so", "state2_0.o", f"-Wl,{needs}", "-l1")
    link("app", "-Wl,--no-as-needed", "-l2", "-l1", "-l0")
    assert (fatbins := launches())["state2_0"] == fatbins["base0"]


@pytest.mark.parametrize("keeps_id", [True, False])
def test_rebuilt_library_goes_before_an_old_copy_of_it(keeps_id):
    source = Path("base0.cu").read_text()
    link("lib0.so", compile_cuda("base0", source, *FLAGS) if keeps_id else "base0.o")
    wrap = "__device__ int pure0(int); __device__ int wrap(int x) { return pure0(x); }"
    link("lib1.so", module("mid", wrap, "*p = pure0(*p)"), "-Wl,--as-needed", "-l0", ours=["--keep-apart=0"])
    link("lib0.so", compile_cuda("base0", source.replace("tile[1]", "tile[2]"), *FLAGS))
    top = module("top", "__device__ int wrap(int);", "*p = wrap(*p)")
    assert "copied base0.cu of './lib0.so'" in link("app", top, "-Wl,--as-needed", "-l1", "-l0", ours=["-v"])


def test_two_device_links_of_one_module_fail_though_the_host_linker_allows_them():
    for number in (1, 2):
        run("nvcc", "-arch=sm_90", "-dlink", f"code{number}_0.o", "base0.o", "-o", f"link{number}.o")
    inputs = ["link1.o", "link2.o", "code1_0.o", "code2_0.o", "base0.o", "-Wl,--allow-multiple-definition"]
    assert "Two device links cover base0.cu" in link("app", *inputs, status=255)
