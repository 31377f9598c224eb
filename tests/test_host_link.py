"""--host-link and --slim, with programs that run under a runtime that only records."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import OURS, ROOT, TOOLKIT, compile_cuda, needs, run

RUNTIME = ["-L.", "-lruntime", "-Wl,-rpath,$ORIGIN", "-lstdc++"]
GPUS = "75 80 86 87 89 90 100 103 110 120 121".split()
KERNEL = "__device__ int work(int); __global__ void k(int *p) { *p = work(*p); } int main() { k<<<1, 1>>>(0); }"
WORK = "__device__ int base; __device__ int work(int x) { return x + base; }"


@pytest.fixture(autouse=True)
def parts(empty_directory, host_parts):
    shutil.copytree(host_parts, ".", dirs_exist_ok=True)


def registered(program="./app"):
    return sorted(line for line in run(program).stdout.splitlines() if not line.startswith("fatbin"))


def modules(program="app"):
    return {
        module["source"]: module for module in json.loads(run(OURS, "--check", "--json", program).stdout)["modules"]
    }


def host_link(*arguments, ours=(), **options):
    return run(OURS, *ours, "--host-link", "g++", *arguments, *RUNTIME, "-o", "app", **options)


def gencode(codes):
    return [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes.split()]


def pair(kernel, work):
    return [
        compile_cuda(name, source, "-dc", "-Xcompiler=-fPIC", *gencode(codes))
        for name, source, codes in (("k", KERNEL, kernel), ("work", WORK, work))
    ]


@pytest.fixture
def wanted():
    run("nvcc", "-arch=sm_90", "-dlink", "m0.o", "m1.o", "m2.o", "m3.o", "-o", "device.o")
    run("g++", "device.o", "main.o", "-learly", "-llate", *RUNTIME, "-o", "explicit")
    return registered("./explicit")


def test_each_compiler_and_linker(wanted):
    needs("clang", "gfortran", "mpicxx", "ld.gold", "ld.lld", "mold")
    tools = [
        ("gcc", "bfd"),
        ("g++", "gold"),
        ("clang", "lld"),
        ("g++", "mold"),
        ("gfortran", "bfd"),
        ("mpicxx", "bfd"),
        ("clang++", "mold"),
    ]
    for (compiler, linker), option in zip(tools * 2, [[], ["--slim"]] * len(tools), strict=True):
        start = [OURS, *option, "--host-link", compiler, f"-fuse-ld={linker}"]
        assert run(*start, "main.o", "-learly", "-llate", *RUNTIME, "-o", "app").stderr == ""
        run(*start, "-shared", "main.o", "-learly", "-llate", *RUNTIME, "-o", "libwhole.so")
        run("gcc", "-lwhole", *RUNTIME, "-o", "user")
        assert registered() == registered("./user") == wanted and len(wanted) == 10


def test_added_member_brings_more_modules():
    compile_cuda("work", WORK + 'extern "C" void run4(); void (*keep)() = run4;')
    run("ar", "rcs", "libwork.a", "work.o")
    host_link(compile_cuda("k", KERNEL), "-lwork", "-llate", "-learly")
    assert set(modules()) == {"k.cu", "work.cu", "m4.cu", "m5.cu", "m1.cu", "m3.cu"} and len(registered()) == 10


def test_members_of_one_name():
    os.mkdir("other")
    shutil.copy("m5.o", "other/m1.o")
    run("ar", "qcs", "libtwins.a", "other/m1.o", "m1.o", "m3.o")
    host_link("main.o", "-u", "run1", "-ltwins", "-llate")
    assert "m1.cu" in modules() and "m5.cu" not in modules()


@pytest.mark.parametrize(
    ("kernel", "work", "targets", "said"),
    [
        ("sm_80 sm_90", "sm_80 sm_90", "sm_80, sm_90", ""),
        ("sm_75 sm_80 sm_90", "sm_90", "sm_90", "leaves out sm_75, sm_80: there is no such code from work.cu"),
        ("compute_80", "compute_90", "sm_90", ""),
        ("lto_90", "lto_90", "sm_90", ""),
    ],
)
def test_targets(kernel, work, targets, said):
    objects = pair(kernel, work)
    compile_cuda("unneeded", "__global__ void unneeded() {}", "-dc", *gencode("sm_75"))
    run("ar", "rcs", "libwork.a", "unneeded.o", objects[1])
    messages = host_link("-lwork", objects[0]).stderr
    assert said in messages and bool(said) == bool(messages)
    assert f"device-linked for {targets} by nvlink-rs" in run(OURS, "--check", "app").stdout and len(registered()) == 2


def test_no_common_target():
    objects = pair("sm_80", "sm_90")
    said = host_link(*objects, status=1).stderr
    assert (
        "No target suits" in said
        and "k.cu in 'k.o' (sm_80)" in said
        and "work.cu in 'work.o' (sm_90)" in said
        and not Path("app").exists()
    )
    host_link(*pair("sm_80 sm_90", "compute_80"), ours=["--targets=sm_86"])
    assert "device-linked for sm_86 by" in run(OURS, "--check", "app").stdout


def test_device_runtime_is_added_when_needed():
    parent = compile_cuda(
        "parent",
        "__global__ void child() {} __global__ void parent() { child<<<1, 1>>>(); } int main() { parent<<<1, 1>>>(); }",
    )
    runtime = [f"-L{TOOLKIT}/lib", "-lcudart_static", "-o", "app"]
    for more in ([], ["-lcudadevrt"], ["-Wl,--whole-archive", "-lcudadevrt", "-Wl,--no-whole-archive"]):
        run(OURS, "--slim", "--host-link", "g++", parent, *more, *runtime)
        assert set(modules()) == {"parent.cu", "cuda_device_runtime.cu"}


def test_kernel_that_only_plain_host_code_launches():
    compile_cuda(
        "two", 'extern "C" __global__ void outer() {} __global__ void own() {} void launch() { own<<<1, 1>>>(); }'
    )
    Path("plain.c").write_text("void outer(void); void (*volatile kernel)(void) = outer; int main() {}")
    host_link("-xc", "plain.c", "-xnone", "two.o", ours=["--fatbin=linked.fatbin"])
    assert b".text.outer" in Path("linked.fatbin").read_bytes()


def test_covered_modules_and_plain_links_are_left_alone(wanted):
    command = ["device.o", "main.o", "-learly", "-llate"]
    host_link(*command)
    assert Path("app").read_bytes() == Path("explicit").read_bytes()
    ours, plain = host_link("main.o", status=1), run("g++", "main.o", *RUNTIME, status=1)
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)
    assert run(OURS, "--host-link", "g++", "--version").stdout == run("g++", "--version").stdout
    assert "Could not run 'absent'" in run(OURS, "--host-link", "absent", "x", status=1).stderr


def test_failures_are_explained():
    assert "is needed: it is reached from a kernel" in host_link("main.o", "-llate", status=255).stderr
    hidden = compile_cuda(
        "hidden", "__global__ void k() {} int main() { k<<<1, 1>>>(); }", "-arch=sm_90", "-dc", "-Xcompiler=-flto"
    )
    said = host_link("-flto", hidden, status=1).stderr
    assert said.index("ld returned 1") < said.index("-flto hides the device code")


def test_dependency_file_names_only_lasting_files():
    host_link("main.o", "-learly", "liblate.a", "-Wl,--dependency-file=app.d", ours=["--slim"])
    names = re.findall(r"(?m)^(\S+):$", Path("app.d").read_text())
    assert all(map(os.path.exists, names)) and {"libearly.a", "liblate.a"} <= set(map(os.path.basename, names))


def test_c_driver(wanted):
    run(
        "gcc", ROOT / "examples/c/minimal.c", f"-I{ROOT}/include", OURS.parent / "libnvlink_rs.a", "-lm", "-o", "driver"
    )
    run("./driver", "--host-link", "g++", "main.o", "-learly", "-llate", *RUNTIME, "-o", "app")
    assert registered() == wanted


def runs_on(program):
    return [
        subprocess.run([OURS, "--check", program, f"--gpu=sm_{gpu}"], capture_output=True).returncode for gpu in GPUS
    ]


def images(program):
    listing = run("cuobjdump", "-all", "-lelf", "-lptx", program).stdout
    return sorted(
        f"{'sm' if kind == 'cubin' else 'compute'}_{number}"
        for number, kind in re.findall(r"sm_(\w+)\.(cubin|ptx)", listing)
    )


@pytest.mark.parametrize(
    ("kernel", "work", "kept"),
    [
        ("sm_90", "sm_80 sm_90 sm_120 compute_120", "sm_90"),
        ("sm_90 compute_90", "sm_80 sm_90 sm_100", "compute_90 sm_100 sm_90"),
    ],
)
def test_slim_keeps_what_a_gpu_may_need(kernel, work, kept):
    objects = pair(kernel, work)
    run("ld", "-r", *objects, "-o", "merged.o")
    before = {name: Path(name).read_bytes() for name in [*objects, "merged.o"]}
    for inputs in (objects, ["merged.o"]):
        host_link(*inputs, ours=["--targets=sm_90", "-v"])
        os.rename("app", "usual")
        said = host_link(*inputs, "-s", ours=["--targets=sm_90", "--slim", "-v"]).stderr
        assert (
            images("app") == kept.split()
            and runs_on("app") == runs_on("usual")
            and run("./app").stdout == run("./usual").stdout
        )
        droppable = [
            json.loads(run(OURS, "--size", "--json", name).stdout)["droppable_bytes"] for name in ("usual", "app")
        ]
        assert droppable == [int(re.search(r"removed (\d+) bytes", said)[1]), 0]
        assert "sm_90" in modules()["k.cu"]["slimmed"]
    assert before == {name: Path(name).read_bytes() for name in before}


def test_slim_library_offers_no_module_and_a_partial_link_stays_whole():
    objects = pair("sm_90", "sm_90")
    for option, count in (([], 2), (["--slim"], 0)):
        run(OURS, *option, "--host-link", "g++", "-shared", *objects, "-o", "libk.so")
        assert run("nm", "-D", "libk.so").stdout.count("__fatbinwrap") == count
    run("nvcc", "-arch=sm_90", "-dlink", *objects, "-o", "device.o")
    run(OURS, "--slim", "--host-link", "ld", "-r", *objects, "device.o", "-o", "part.o")
    assert images("part.o") == ["sm_90"] * 3


def test_lto_is_only_for_the_targets_that_need_it():
    host_link(*pair("sm_80 lto_90", "sm_80 lto_90"), ours=["-Werror"])
    assert {"sm_80", "sm_90"} <= set(images("app"))


def test_slim_shadow():
    objects = pair("sm_90", "sm_90")
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, "--slim")
    for inputs in (objects, ["-rdc=true", "k.cu", "work.cu"]):
        run("cuda/bin/nvcc", *gencode("sm_90"), *inputs, "-o", "app")
        assert images("app").count("sm_90") == 1 and "2 slimmed" in run(OURS, "--check", "app").stdout
