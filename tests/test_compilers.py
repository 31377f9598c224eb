"""How NVIDIA's compilers are found, chosen and run."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import LTO, NVLINK, OURS, ROOT, SOURCES, TOOLKIT, cases, compile_cuda, link, run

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


def test_a_compiler_fits_only_if_it_knows_the_target():
    old = toolkit("12.9")
    Path("k.cu").write_text("__global__ void k(int* p) { *p = 1; } void go() { k<<<1, 1>>>(0); }")
    for code, options, name in [("compute_70", [], "ptxas"), ("lto_70", WITHOUT_HINT, "nvJitLink")]:
        run(old / "bin/nvcc", "-w", f"-gencode=arch=compute_70,code={code}", "-dc", "k.cu")
        options = [*options, "k.o", f"--cuda-home={TOOLKIT}"]
        link(*options, arch="sm_70", env=BARE | {"CUDA_HOME": str(old)})
        said = link(*options, arch="sm_70", env=BARE, status=1).stderr
        assert re.search(rf"{name} 13\.0 .* cannot compile for sm_70", said) and "-cu12==12.9.*" in said


ADVICE = ["12.9 compute_90", "13.5 lto_90"], ["12.9 lto_70", "12.4 compute_60", "13.0 compute_90", "13.3 lto_90"]


@pytest.mark.parametrize("setting", cases(*ADVICE))
def test_advice_works_when_it_is_followed(setting):
    release, code = setting.split()
    number, is_lto = code.split("_")[1], code.startswith("lto")
    Path("k.cu").write_text("__global__ void k(int* p) { *p = 1; } void go() { k<<<1, 1>>>(0); }")
    run(toolkit(release) / "bin/nvcc", "-w", f"-gencode=arch=compute_{number},code={code}", "-dc", "k.cu")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    arguments, options = (
        ["k.o", *WITHOUT_HINT * is_lto],
        {"arch": f"sm_{number}", "env": {"PATH": os.path.abspath("venv/bin")}},
    )
    package = re.search(r"pip install '(.*?)'", link(*arguments, status=1, **options).stderr)[1]
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "-q", "--no-deps", package)
    link(*arguments, **options)


@pytest.mark.extended
def test_later_reader_is_taken_when_one_refuses_the_same_version_of_ir():
    run(toolkit("13.5") / "bin/nvcc", "-arch=lto_90", "-dc", SOURCES[0])
    run(toolkit("13.3") / "bin/nvcc", "-arch=lto_90", "-dc", SOURCES[1])
    arguments = [*WITHOUT_HINT, "scale.o", "main.o", f"--cuda-home={toolkit('13.3')}"]
    said = link(*arguments, env=BARE, status=1).stderr
    assert "cannot read the LTO IR in 'main.o'" in said and "nvidia-nvjitlink==13.5.*" in said
    link(*arguments, env=BARE | {"CUDA_HOME": str(toolkit("13.5"))})


def test_errors_blame_the_right_files(modules):
    again = compile_cuda("again", SOURCES[1].read_text() + "int other;", "-arch=lto_90", "-dc")
    said = link(*LTO, *modules, again, "--no-notes", status=1).stderr
    assert "Multiple definition of '_Z5scalei' in 'again.o', first defined in 'scale.o'" in said
    Path("broken.ltoir").write_bytes(b"\xed\x43\x4e\x7f\x01\x41" + bytes(200))
    said = link(*LTO, *modules, "broken.ltoir", "--no-notes", status=1).stderr
    assert "'broken.ltoir'" in said and "main.o" not in said
    said = link(*LTO, *modules, "-Xptxas=--no-such-option", "--no-notes", status=1).stderr
    assert "ptxas failed on the program that LTO makes of 2 modules" in said


def test_ptxas_is_heard_without_its_program(modules):
    options = [*WITHOUT_HINT, *modules, f"--cuda-home={home('jit', library='13.0')}", "-Xptxas=-v"]
    assert re.search(r"ptxas info +: Used \d+ registers", link(*options, env=BARE).stderr)


def test_bitcode_is_refused_by_its_name(objects):
    for name in ("library.bc", "host-lto.o"):
        Path(name).write_bytes(b"BC\xc0\xde" + bytes(120))
    assert "'library.bc' is LLVM bitcode" in link(*objects, "library.bc", status=1).stderr
    assert link(*objects, "host-lto.o").stderr == ""


@pytest.mark.extended
def test_helper_starts_from_a_build_with_crt_static(modules):
    triple = run("rustc", "--print", "host-tuple").stdout.strip()
    environment = os.environ | {"RUSTFLAGS": "-Ctarget-feature=+crt-static"}
    folder = ROOT / "target/crt-static"
    run("cargo", "build", "--bins", f"--target={triple}", f"--target-dir={folder}", cwd=ROOT, env=environment)
    link(*LTO, *modules, linker=folder / triple / "debug/nvlink-rs")
