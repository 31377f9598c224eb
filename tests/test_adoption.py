"""Real build drivers through a shadow toolkit."""

import os
from pathlib import Path

import pytest
from conftest import OURS, SOURCES, TOOLKIT, defined_symbols, needs, run

from kit.generating import jobs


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


BUILDS = [
    (generator, kind) for kind in ("Release", "Debug", "RelWithDebInfo") for generator in ("Ninja", "Unix Makefiles")
]


@pytest.mark.parametrize(
    ("generator", "kind"), [BUILDS[0], *(pytest.param(*build, marks=pytest.mark.extended) for build in BUILDS[1:])]
)
def test_cmake(shadow, generator, kind):
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(example CXX CUDA)
        find_package(CUDAToolkit REQUIRED)
        set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
        add_library(scale STATIC "{SOURCES[1]}")
        add_executable(app "{SOURCES[0]}")
        target_link_libraries(app scale CUDA::cudart)""")
    run(
        "cmake",
        f"-G{generator}",
        "-Bbuild",
        f"-DCMAKE_CUDA_COMPILER={shadow}/nvcc",
        "-DCMAKE_CUDA_ARCHITECTURES=80;90",
        f"-DCMAKE_BUILD_TYPE={kind}",
    )
    run("cmake", "--build", "build")
    assert "nvl_record_module" in run("nm", "build/app").stdout  # the whole step was ours


@pytest.mark.extended
@pytest.mark.parametrize("is_named", [True, False])
def test_clang(shadow, is_named):
    needs("clang-19")
    Path("main.c").write_text("int scale(int);\n__attribute__((nvptx_kernel)) void apply(int *p) { *p = scale(*p); }")
    Path("scale.c").write_text("int scale(int x) { return 3 * x + 1; }")
    clang = [
        "clang-19",
        "--target=nvptx64-nvidia-cuda",
        "-march=sm_90",
        "-nogpulib",
        *[f"--cuda-path={shadow.parent}"] * is_named,
    ]
    environment = os.environ | {"PATH": f"{shadow}:{os.environ['PATH']}"}
    run(*clang, "-c", "main.c", "scale.c", env=environment)
    run(*clang, "main.o", "scale.o", "-o", "out.cubin", env=environment)
    assert {"apply", "scale"} <= defined_symbols("out.cubin") and b"nvlink-rs" in Path("out.cubin").read_bytes()


@pytest.mark.extended
def test_toolkit_from_conda():
    prefix = jobs.CACHE / "conda-13.0"
    if not (prefix / "bin/nvcc").exists():
        needs("micromamba")
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "cuda-nvcc-impl=13.0")
    assert "A dry run of its nvcc uses nvlink-rs" in run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", prefix).stdout
    for flags in ([], ["--keep"], ["-dlto"]):
        run("cuda/bin/nvcc", "-arch=sm_90", "-dc", *flags, *SOURCES)
        run("cuda/bin/nvcc", "-arch=sm_90", *flags, "main.o", "scale.o", "-o", "app")
        assert run(OURS, "--check", "app").stdout.endswith("by nvlink-rs\n")


def test_shadow_that_would_not_be_used_is_refused():
    Path("odd/bin").mkdir(parents=True)
    Path("odd/bin/nvcc").write_text(f"#!/bin/sh\necho 'release 13.0, V13.0.88'; echo '#$ PATH={TOOLKIT}/bin'\n")
    Path("odd/bin/nvcc").chmod(0o755)
    assert "would still run" in run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", "odd", status=1).stderr
    assert not Path("cuda/bin").exists()
