"""The whole device-link step, through the shadow's nvcc and by our own options, against NVIDIA's tools."""

import os
import shutil
import struct
from pathlib import Path

import pytest
from conftest import OURS, PTX_HEADER, ROOT, compile_cuda, needs, run

from kit.generating import jobs
from kit.judging.step import differences, entries, fatbin_of

CASE = ROOT / "tests/step"
MODULES = ["first.o", "second.o"]
TWO = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_120,code=[sm_120,compute_120]"
ARM = ["-ccbin", "aarch64-linux-gnu-g++"]


def prepare(flags, release="13.0"):
    """Compiles the modules, and gives the real nvcc and the shadow's."""
    home = jobs.toolkit(release)
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", home)
    run(home / "bin/nvcc", *flags, "-Xcompiler=-fPIC", "-dc", CASE / "first.cu", CASE / "second.cu")
    return home / "bin/nvcc", Path("cuda/bin/nvcc").absolute()


def link_both(drivers, flags, inputs=MODULES):
    for nvcc, name in zip(drivers, ("reference.o", "ours.o"), strict=True):
        run(nvcc, *flags, "-Xcompiler=-fPIC", "-dlink", *inputs, "-o", name)
    assert is_ours("ours.o")


def is_ours(name):
    """Whether no host compiler made the object."""
    return "nvlink-rs" in run("readelf", "-p.comment", name).stdout


def global_symbols(name):
    rows = [line.split() for line in run("readelf", "-sW", name).stdout.splitlines()]
    return sorted(
        (row[7], row[3], row[5], row[6] == "UND")
        for row in rows
        if len(row) > 7 and row[4] == "GLOBAL" and row[7] != "_GLOBAL_OFFSET_TABLE_"
    )


SETTINGS = [
    f"13.0 {TWO}",
    f"13.0 {TWO} -t2 -G",
    "13.0 -arch=sm_90a -Xfatbin=-compress-all",
    "13.0 -arch=sm_100f -lineinfo",
]
SETTINGS += [f"13.0 -arch=sm_90 -G --compress-mode={mode}" for mode in ("speed", "balance", "none")]
SETTINGS += ["13.0 -arch=sm_90 --compress-mode=size", "13.0 -arch=sm_90 -G --no-compress", "13.0 -arch=sm_120 -dlto"]
SETTINGS += [
    "13.0 -arch=compute_90",
    "13.0 -arch=sm_90 -Xcompiler=-fvisibility=hidden,-O2,-Wall",
    f"12.9 {TWO} -G",
    f"13.5 {TWO}",
]
OTHERS = [f"{release} {TWO}" for release in ("12.8", "13.1", "13.2", "13.3", "13.4")] + [
    "12.4 -arch=sm_60 -G",
    "12.6 -arch=sm_90",
]


@pytest.mark.parametrize("setting", [*SETTINGS, *(pytest.param(other, marks=pytest.mark.extended) for other in OTHERS)])
def test_object_is_like_that_of_nvcc(setting):
    release, *flags = setting.split()
    link_both(prepare(flags, release), flags)
    assert differences(Path("reference.o"), Path("ours.o")) == []
    assert global_symbols("ours.o") == global_symbols("reference.o")


def records(compiler, flags, device_link, is_shared, emulator=()):
    parts = [*MODULES, device_link]
    if is_shared:
        run(compiler, *flags, "-shared", "-Wl,--fatal-warnings", *parts, "-o", "libkernels.so")
        parts = ["-Wl,--no-as-needed", "./libkernels.so"]
    run(
        compiler,
        *flags,
        "-rdynamic",
        "-Wl,--fatal-warnings",
        CASE / "main.c",
        CASE / "runtime.c",
        *parts,
        "-lstdc++",
        "-o",
        "program",
    )
    Path("registered.fatbin").unlink(missing_ok=True)
    text = run(*emulator, "./program").stdout
    assert Path("registered.fatbin").read_bytes() == fatbin_of(Path(device_link))
    assert text.count("module") == 2 and text.count("function 0") == 2 and text.endswith("main\nunregister 0\n")
    return text


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_runtime_sees_the_same_calls(compiler, linker):
    needs(compiler, f"ld.{linker}")
    link_both(prepare(["-arch=sm_90"]), ["-arch=sm_90"])
    for kind in ("-pie", "-no-pie", "shared"):
        flags = [f"-fuse-ld={linker}", "-fPIC", *[kind] * (kind != "shared")]
        assert records(compiler, flags, "ours.o", kind == "shared") == records(
            compiler, flags, "reference.o", kind == "shared"
        )


@pytest.mark.parametrize("flags", [[], ["-ccbin=clang++", "-allow-unsupported-compiler"]])
def test_runtime_sees_the_same_calls_from_a_compiled_stub(flags):
    needs("clang++")
    link_both(prepare(["-arch=sm_90"]), ["-arch=sm_90", "-Xcompiler=-fno-builtin", *flags])
    assert (
        "nvl_record_module" not in run("nm", "ours.o").stdout and differences(Path("reference.o"), Path("ours.o")) == []
    )
    for is_shared in (False, True):
        assert records("gcc", [], "ours.o", is_shared) == records("gcc", [], "reference.o", is_shared)


def test_runtime_sees_the_same_calls_on_aarch64():
    needs("aarch64-linux-gnu-g++", "qemu-aarch64")
    flags, emulator = ["-arch=sm_90", *ARM], ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    link_both(prepare(flags), flags)
    for is_shared in (False, True):
        ours, reference = (
            records("aarch64-linux-gnu-gcc", [], name, is_shared, emulator) for name in ("ours.o", "reference.o")
        )
        assert ours == reference


@pytest.mark.parametrize("flags", ["-arch=sm_90", f"{TWO} -t2", "-arch=sm_90 -dlto"])
def test_command_so_long_that_nvcc_uses_options_files(flags):
    drivers, padding = prepare(flags.split()), [f"a host object with a long name {at}.o" for at in range(200)]
    run("cc", "-c", "-xc", "/dev/null", "-o", "host.o")
    for name in padding:
        shutil.copy("host.o", name)
    assert "nvlink -optf" in run(drivers[0], "--dryrun", *flags.split(), "-dlink", *MODULES, *padding).stderr
    link_both(drivers, flags.split(), [*MODULES, *padding])
    assert differences(Path("reference.o"), Path("ours.o")) == []


@pytest.mark.parametrize("size", [9_900_000, 10_000_000])
def test_large_cubin_is_compressed_unasked(size):
    Path("large.ptx").write_text(f"{PTX_HEADER}.visible .global .b8 large[{size}] = {{1}};")
    run("ptxas", "-arch=sm_90", "-c", "large.ptx", "-o", "large.cubin")
    run("fatbinary", "-64", "--device-c", "--create=large.fatbin", "--image3=kind=elf,sm=90,file=large.cubin")
    link_both(prepare(["-arch=sm_90"]), ["-arch=sm_90"], [*MODULES, "large.fatbin"])
    assert differences(Path("reference.o"), Path("ours.o")) == []
    assert (Path("ours.o").stat().st_size < size) == (size == 10_000_000)


def test_program_without_relocatable_code():
    inputs = [compile_cuda("whole", "__global__ void k() {}", "-c")]
    link_both(prepare(["-arch=sm_90"]), ["-arch=sm_90"], inputs)
    assert differences(Path("reference.o"), Path("ours.o")) == []


def test_object_covers_its_modules_in_a_later_link():
    drivers = prepare(["-arch=sm_90"])
    link_both(drivers, ["-arch=sm_90"])
    os.rename("ours.o", "earlier.o")
    run(drivers[0], "-arch=sm_90", "-dlink", *MODULES, "earlier.o", "-o", "later.o")
    assert "RegisterLinkedBinary" not in str(global_symbols("later.o"))


def test_program_is_linked_and_nothing_is_left(objects):
    _, nvcc = prepare(["-arch=sm_90"])
    os.mkdir("temporary")
    environment = os.environ | {"TMPDIR": os.path.abspath("temporary")}
    run(nvcc, "-arch=sm_90", *objects, "-o", "my app", env=environment)
    assert (
        "nvl_record_module" in run("nm", "my app").stdout
        and "_Z5applyPi" in run("cuobjdump", "-symbols", "my app").stdout
    )
    assert (
        "Undefined reference to '_Z5scalei'" in run(nvcc, "-arch=sm_90", "main.o", env=environment, status=255).stderr
    )
    assert "undefined reference to `main'" in run(nvcc, "-arch=sm_90", "scale.o", env=environment, status=1).stderr
    assert os.listdir("temporary") == []


@pytest.mark.parametrize("flag", ["--keep", "-v", "-optf=flags", "--time=times"])
def test_unfamiliar_steps_go_to_nvcc(flag):
    _, nvcc = prepare(["-arch=sm_90"])
    Path("flags").write_text("--keep")
    done = run(nvcc, "-arch=sm_90", flag, "-dlink", *MODULES, "-o", "ours.o")
    assert not is_ours("ours.o") and b"nvlink-rs" in Path("ours.o").read_bytes()
    assert ("#$ fatbinary" in done.stderr, bool([*Path().glob("*.reg.c")])) == (
        flag == "-v",
        flag in ("--keep", "-optf=flags"),
    )


def test_dry_run_writes_nothing():
    _, nvcc = prepare(["-arch=sm_90"])
    assert (
        "#$ nvlink" in run(nvcc, "--dryrun", "-dlink", *MODULES, "-o", "ours.o").stderr and not Path("ours.o").exists()
    )


def test_own_options():
    prepare(TWO.split())
    run(
        OURS,
        "--targets=sm_80,sm_120",
        *MODULES,
        "--fatbin=all.fatbin",
        "--host-object=ours.o",
        "--register-link-binaries=ids.c",
    )
    assert Path("all.fatbin").read_bytes() == fatbin_of(Path("ours.o")) and "OBJECTS 2" in Path("ids.c").read_text()
    for (header, cubin), target in zip(entries(Path("all.fatbin").read_bytes()), (80, 120), strict=True):
        run(OURS, f"-arch=sm_{target}", *MODULES, "-o", "alone.cubin")
        assert struct.unpack_from("<I", header, 28) == (target,) and cubin.rstrip(b"\0") == Path(
            "alone.cubin"
        ).read_bytes().rstrip(b"\0")


def test_failure_of_a_later_target_writes_nothing():
    prepare(["-arch=sm_80"])
    run("nvcc", *TWO.split(), "-dc", CASE / "first.cu")
    run("nvcc", "-gencode=arch=compute_80,code=sm_80", "-dc", CASE / "second.cu")
    before = sorted(os.listdir())
    done = run(
        OURS, "--targets=sm_80,sm_120", *MODULES, "--host-object=ours.o", "--register-link-binaries=ids.c", status=255
    )
    assert "(target: sm_120)" in done.stderr and sorted(os.listdir()) == before


@pytest.mark.parametrize(
    "options",
    [
        "--targets=sm_90 -o x",
        "--targets=sm_80,sm_90 --fatbin=f -o x",
        "-arch=sm_90 -r --fatbin=f",
        "-arch=sm_90 --fatbin=x --host-object=x",
        "-arch=sm_90 --fatbin=main.o",
        "-arch=sm_90 --host-object=x -cpu-arch=PPC64LE",
    ],
)
def test_impossible_requests(objects, options):
    assert "fatal" in run(OURS, *options.split(), *objects, status=1).stderr and not Path("x").exists()
