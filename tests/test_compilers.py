"""How NVIDIA's compilers are found, chosen and run."""

import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import LTO, NVLINK, OURS, ROOT, SOURCES, TOOLKIT, compile_cuda, link, run

from kit.generating import jobs
from kit.judging.verdict import cubin_differences
from kit.places import toolkit

BARE = {"PATH": os.defpath}
WITHOUT_HINT = ["-dlto", "-nvvmpath=nowhere"]


@pytest.fixture(scope="session")
def built_ir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ir")
    run("nvcc", "-arch=lto_90", "-dc", *SOURCES, cwd=directory)
    return directory


@pytest.fixture
def modules(built_ir):
    shutil.copytree(built_ir, ".", dirs_exist_ok=True)
    return ["main.o", "scale.o"]


def home(name, ptxas=None, library=None):
    """A toolkit with the compilers of these releases."""
    for folder, release, pattern in [("bin", ptxas, "ptxas"), ("lib", library, "libnvJitLink.so.1[23]")]:
        Path(name, folder).mkdir(parents=True)
        for file in (toolkit(release) / folder).glob(pattern) if release else []:
            Path(name, folder, file.name).symlink_to(file)
    return os.path.abspath(name)


def release_of_output():
    return re.search(rb"release (\d+\.\d)", Path("out.cubin").read_bytes())[1].decode()


@pytest.mark.parametrize("case", ["calls", "system-calls", "resources"])
def test_nvjitlink_alone_gives_the_code_of_ptxas(case):
    objects = sorted(jobs.build(ROOT / "tests/corpus" / case, "sm_90 -dlto").glob("*.o"))
    link(*LTO, *objects, "-maxrregcount=64", "-Xptxas=-O2")
    expected = Path("out.cubin").read_bytes()
    said = link(
        *WITHOUT_HINT,
        *objects,
        "-maxrregcount=64",
        "-Xptxas=-O2",
        "--time-phases",
        f"--cuda-home={home('jit', library='13.0')}",
        env=BARE,
    )
    assert "to a cubin" in said.stderr and cubin_differences(expected, Path("out.cubin").read_bytes()) == []


def test_partial_lto_names_what_it_needs(modules):
    for ptxas, cause in [
        (None, "Could not find ptxas"),
        ("13.0", r"ptxas 13\.0 .* cannot compile the PTX of nvJitLink 13\.5"),
    ]:
        options = [*WITHOUT_HINT, f"--cuda-home={home(f'with {ptxas}', ptxas, '13.5')}"]
        link(*options, *modules, env=BARE)
        said = link(*options, modules[0], env=BARE, status=1).stderr
        assert re.search(cause, said) and "only a part of the program" in said and "nvidia-cuda-nvcc==13.5" in said


def test_compilers_that_fit_are_taken_from_further_on(modules):
    later = BARE | {"CUDA_HOME": str(TOOLKIT)}
    for first in (home("old", "12.9", "12.9"), home("unequal", "12.9", "13.5")):
        link(*WITHOUT_HINT, *modules, f"--cuda-home={first}", env=later)
        assert release_of_output() == "13.0"
    said = link(*WITHOUT_HINT, *modules, "--cuda-home=old", env=BARE, status=1).stderr
    assert (
        re.search(r"nvJitLink 12\.9 .* cannot compile the LTO IR of CUDA 13\.0", said)
        and "nvidia-nvjitlink==13.0" in said
    )
    run("nvcc", "-arch=sm_90", "-rdc=true", "-ptx", SOURCES[1])
    link("scale.ptx", "--cuda-home=old", env=later)
    assert re.search(
        r"ptxas 12\.9 .* CUDA 13\.0 in 'scale.ptx'", link("scale.ptx", "--cuda-home=old", env=BARE, status=1).stderr
    )


@pytest.mark.parametrize(
    ("variable", "inside"),
    [("CONDA_PREFIX", ""), ("VIRTUAL_ENV", "/lib/python3.9/site-packages/nvidia/cu13"), ("CUDA_PATH", "")],
)
def test_environments_are_searched(modules, variable, inside):
    link(*WITHOUT_HINT, *modules, env=BARE | {variable: home(f"env{inside}", "13.0", "13.0").removesuffix(inside)})


def test_helper_from_a_directory(modules):
    said = link(*LTO, *modules, env=os.environ | {"NVLINK_RS_HELPER_DIR": "absent"}, status=1).stderr
    assert "Could not start the process that runs nvJitLink" in said and "set NVLINK_RS_HELPER_DIR" in said
    os.mkdir("own")
    link(*LTO, *modules, env=os.environ | {"NVLINK_RS_HELPER_DIR": "own"})
    assert os.listdir("own") == []


@pytest.mark.parametrize("arch", ["compute_90", "sm_90"])
def test_emitted_ptx_is_that_of_nvlink(modules, arch):
    other = compile_cuda("other", "__device__ int n;", "-arch=compute_90", "-dc")
    for inputs in (modules, [*modules, other]):
        for name, linker in [("reference", NVLINK), ("ours", OURS)]:
            run(
                linker,
                f"-arch={arch}",
                *LTO,
                "--emit-ptx",
                *inputs,
                f"-L{TOOLKIT}/lib",
                "-lcudadevrt",
                "-o",
                name,
                "--register-link-binaries=r.c",
            )
        assert Path("ours").read_bytes() == Path("reference").read_bytes().rstrip(b"\0") and not Path("r.c").exists()
