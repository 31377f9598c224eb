"""Real build drivers through a shadow toolkit, and installation outside the checkout."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
from conftest import OURS, ROOT, SOURCES, TOOLKIT, defined_symbols, link, run


@pytest.fixture
def shadow():
    assert "export PATH=" in run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT).stdout
    return Path("cuda/bin").absolute()


def test_shadow_can_be_renewed_but_spares_other_files(shadow):
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", "cuda")
    Path("cuda/bin/mine").write_text("mine")
    assert "holds something" in run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, status=1).stderr
    assert (shadow / "nvlink").resolve() == OURS.resolve() and not (TOOLKIT / "bin/nvlink").is_symlink()


def test_old_toolkit_is_refused():
    Path("old/bin").mkdir(parents=True)
    Path("old/bin/nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'\n")
    Path("old/bin/nvcc").chmod(0o755)
    assert "12.4" in run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", "old", status=1).stderr


SEVERAL = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_100,code=sm_100 --threads=2"


@pytest.mark.parametrize("flags", ["-arch=sm_90", SEVERAL, "-arch=sm_90 -dlto"])
def test_nvcc(shadow, flags):
    built = run(shadow / "nvcc", *flags.split(), "-rdc=true", "-Xnvlink=--time-phases", *SOURCES, "-o", "app")
    assert "total" in built.stdout + built.stderr  # only we know that option
    assert "_Z5applyPi" in run("cuobjdump", "-symbols", "app").stdout


def test_nvcc_with_a_separate_device_link(shadow, objects):
    run(shadow / "nvcc", "-arch=sm_90", "-dlink", *objects, "-o", "device.o")
    run("g++", *objects, "device.o", f"-L{TOOLKIT}/lib", "-lcudart_static", "-o", "app")
    assert b"nvlink-rs" in Path("app").read_bytes()


def test_cmake(shadow):
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(example CXX CUDA)
        set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
        add_library(scale STATIC "{SOURCES[1]}")
        add_executable(app "{SOURCES[0]}")
        target_link_libraries(app scale)""")
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_CUDA_COMPILER={shadow}/nvcc", "-DCMAKE_CUDA_ARCHITECTURES=80;90")
    run("cmake", "--build", "build")
    assert b"nvlink-rs" in Path("build/app").read_bytes()


@pytest.mark.extended
def test_clang(shadow):
    Path("main.c").write_text("int scale(int);\n__attribute__((nvptx_kernel)) void apply(int *p) { *p = scale(*p); }")
    Path("scale.c").write_text("int scale(int x) { return 3 * x + 1; }")
    clang = ["clang-19", "--target=nvptx64-nvidia-cuda", "-march=sm_90", f"--cuda-path={shadow.parent}", "-nogpulib"]
    environment = os.environ | {"PATH": f"{shadow}:{os.environ['PATH']}"}
    run(*clang, "-c", "main.c", "scale.c", env=environment)
    run(*clang, "main.o", "scale.o", "-o", "out.cubin", env=environment)
    assert {"apply", "scale"} <= defined_symbols("out.cubin") and b"nvlink-rs" in Path("out.cubin").read_bytes()


@pytest.fixture
def prefix():
    """An installed tree, by way of the release archive."""
    run(ROOT / "tools/install", "--archive", "release.tar.gz")
    with tarfile.open("release.tar.gz") as archive:
        top = archive.getnames()[0]
    run("tar", "-xf", "release.tar.gz")
    return Path(top).absolute()


def test_install_with_pkg_config(objects):
    run(ROOT / "tools/install", "prefix")
    flags = run("pkg-config", "--cflags", "--libs", "prefix/lib/pkgconfig/nvlink_rs.pc").stdout.split()
    run("cc", ROOT / "examples/c/minimal.c", *flags, "-o", "minimal")
    link(*objects, linker="./minimal", env={"LD_LIBRARY_PATH": "prefix/lib"})
    assert "_Z5scalei" in defined_symbols("out.cubin")


def test_archive_with_cmake(prefix, objects):
    shutil.copy(ROOT / "examples/c/minimal.c", ".")
    Path("CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(example C)
        find_package(nvlink_rs 0.1 REQUIRED)
        foreach(kind shared static)
          add_executable(${kind} minimal.c)
          target_link_libraries(${kind} nvlink_rs::${kind})
        endforeach()""")
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    for linker in ("build/shared", "build/static", prefix / "bin/nvlink-rs"):
        link(*objects, linker=linker)


def test_manual_and_completion(prefix):
    assert ".B \\-\\-why\\-live <symbol>" in (prefix / "share/man/man1/nvlink-rs.1").read_text()
    script = (
        '. "$1/share/bash-completion/completions/nvlink-rs"; _nvlink_rs "$1/bin/nvlink-rs" "$2" "$3"; echo $COMPREPLY'
    )
    assert run("bash", "-c", script, "-", prefix, "--why", "a.o").stdout == "--why-live\n"
    assert run("bash", "-c", script, "-", prefix, "sm_86", "-arch").stdout == "sm_86\n"


@pytest.mark.extended
@pytest.mark.parametrize("source", ["package", "git"])
def test_cargo_install(objects, source):
    origin = ["--git", ROOT.as_uri(), "nvlink-rs"]
    if source == "package":
        run(
            "cargo",
            "package",
            "--no-verify",
            "--allow-dirty",
            f"--manifest-path={ROOT}/Cargo.toml",
            "--target-dir=made",
        )
        run("tar", "-xf", *Path("made/package").glob("*.crate"))
        origin = ["--path", *Path().glob("nvlink-rs-*")]
    run("cargo", "install", "--locked", "--root=installed", *origin)
    link(*objects, linker="installed/bin/nvlink-rs")
