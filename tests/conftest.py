"""Fixtures for the tests of the command. `tools/test` builds it first."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kit.generating import host_links, jobs
from kit.judging import verify

ROOT = Path(__file__).resolve().parent.parent
OURS = Path(os.environ.get("NVLINK_RS_UNDER_TEST") or ROOT / "target/release/nvlink-rs")
TOOLKIT = Path(subprocess.check_output([ROOT / "tools/cuda-toolkit"], text=True).strip())
NVLINK = TOOLKIT / "bin/nvlink"
SOURCES = [ROOT / "examples/cuda/main.cu", ROOT / "examples/cuda/scale.cu"]
LTO = ["-dlto", f"-nvvmpath={TOOLKIT}/nvvm"]
PTX_HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
os.environ["PATH"] = f"{TOOLKIT}/bin:{os.environ['PATH']}"


def run(*command, status=0, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"not installed: {', '.join(missing)}")


def cases(quick, extended):
    """Parameters of a test: those that CI has time for, and the others."""
    return [*quick, *(pytest.param(case, marks=pytest.mark.extended) for case in extended if case not in quick)]


def link(*arguments, linker=OURS, arch="sm_90", **options):
    done = run(linker, f"-arch={arch}", "-o", "out.cubin", *arguments, **{"timeout": 120, **options})
    if linker != NVLINK and done.returncode == 0:
        assert verify.faults(Path("out.cubin").read_bytes(), []) == []
    return done


def assert_links_like_nvlink(*arguments, **options):
    link(*arguments, "--register-link-binaries=reference.c", linker=NVLINK, **options)
    os.rename("out.cubin", "reference.cubin")
    link(*arguments, "--register-link-binaries=out.c", **options)
    assert Path("out.c").read_text() == Path("reference.c").read_text()
    run(ROOT / "tools/cubin-diff", "reference.cubin", "out.cubin")


def counts(*arguments, cache=("--cache-dir=cache",), **options):
    """For each kind of job, how many were reused and how many compiled. The cache must not change the output."""
    plain = link(*arguments, "--cache-dir=", "-v", **options)
    os.rename("out.cubin", "plain.cubin")
    done = link(*arguments, *cache, "-v", **options)
    assert Path("plain.cubin").read_bytes() == Path("out.cubin").read_bytes()
    assert set(plain.stderr.splitlines()) <= set(done.stderr.splitlines())
    rows = re.findall(r"cache: (.*): (\d+) reused, (\d+) compiled", done.stderr)
    return {purpose: (int(reused), int(compiled)) for purpose, reused, compiled in rows}


def compile_cuda(name, source, *flags):
    Path(f"{name}.cu").write_text(source)
    run("nvcc", *(flags or ["-arch=sm_90", "-dc"]), f"{name}.cu")
    return f"{name}.o"


def enter_case(path, config="sm_90"):
    """Copies a built case into the working directory, and gives its arguments."""
    work = jobs.build(ROOT / "tests" / path, config)
    with jobs.locked(work):
        shutil.copytree(work, ".", dirs_exist_ok=True)
    return jobs.link_arguments(work, config)


def defined_symbols(cubin):
    rows = [line.split() for line in run("readelf", "-sW", cubin).stdout.splitlines()]
    return {row[-1] for row in rows if len(row) > 7 and row[3] in ("FUNC", "OBJECT") and row[-2] != "UND"}


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def built_example(tmp_path_factory):
    directory = tmp_path_factory.mktemp("example")
    run("nvcc", "-arch=sm_90", "-dc", *SOURCES, cwd=directory)
    return directory


@pytest.fixture(scope="session")
def host_parts(tmp_path_factory):
    host_links.build_parts(directory := tmp_path_factory.mktemp("parts"))
    (directory / "main.c").write_text(host_links.main_source([0]))
    run("gcc", "-fPIC", "-c", "main.c", cwd=directory)
    # Module 0 needs 2 and 6 on the host, and 1 and 3 only on the device.
    run("ar", "rcs", "libearly.a", "m1.o", "m3.o", "m5.o", cwd=directory)
    run("ar", "rcs", "liblate.a", "m0.o", "m2.o", "m4.o", "m6.o", cwd=directory)
    return directory


@pytest.fixture
def objects(built_example):
    shutil.copytree(built_example, ".", dirs_exist_ok=True)
    return ["main.o", "scale.o"]
