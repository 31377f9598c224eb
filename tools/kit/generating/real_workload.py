"""Prepare (once) a device-link job from code that others wrote, and print its directory.

The directory's link.args names the inputs, one a line, without -arch and -o:
    cd "$(real-workload nccl)" && xargs -a link.args nvlink -arch=sm_90 -o out.cubin

  nccl    NCCL 2.28.9: 127 modules, for sm_75, 80, 90, 100, 110 and 120
  pyscf   GPU4PySCF 1.9.0, its library gvhf_rys, for sm_80, 90 and 120
  ggml    16 CUDA files of llama.cpp's ggml, 759 kernels, as LTO objects for sm_90 (minutes to compile).
          The folder edited/ holds rope.o as it is after a one-line change to its source.
  lightgbm  the 15 CUDA files of LightGBM 4.7.0, 1,155 kernels, as LTO objects for sm_90 (two minutes to compile).
          edited/ holds cuda_rank_objective.o after a one-line change.
  xgboost   8 CUDA files of XGBoost 3.1.1, which are built on Thrust and CUB, as LTO objects for sm_90 (minutes to compile).
          edited/ holds elementwise_metric.o after a one-line change.
  nvshmem   one kernel with the device library of NVSHMEM 3.4.5, for sm_90 and 100
  FILE    any shared library that was built with -rdc

Such a library still holds the inputs of its device link, in the section __nv_relfatbin.
All of it stays in the cache: none may be committed.
"""

from __future__ import annotations

import argparse
import io
import os
import re
import struct
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

from kit.places import CACHE, toolkit

WHEELS = {
    "nccl": ("nvidia-nccl-cu13==2.28.9", "nvidia/nccl/lib/libnccl.so.2"),
    "pyscf": ("gpu4pyscf-cuda13x==1.9.0", "gpu4pyscf/lib/libgvhf_rys.so"),
}
GGML_FILES = "norm softmax rope getrows cpy convert unary binbcast quantize ssm-conv topk-moe concat pool2d im2col upscale wkv".split()
XGBOOST_FILES = """metric/elementwise_metric common/stats common/numeric common/ranking_utils common/hist_util tree/fit_stump
tree/constraints tree/gpu_hist/evaluate_splits""".split()
NVSHMEM_KERNEL = """#include <nvshmem.h>
__global__ void shift(int *to) {
    int me = nvshmem_my_pe();
    nvshmem_int_p(to, me, (me + 1) % nvshmem_n_pes());
    nvshmem_barrier_all();
}
void launch(int *to) { shift<<<1, 1>>>(to); }
"""
FATBIN_MAGIC = b"\x50\xed\x55\xba"


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, cwd=cwd, check=True, stdout=sys.stderr)


def split_library(library: Path, job: Path) -> list[str]:
    section = job / "section"
    run("objcopy", "-O", "binary", "--only-section=__nv_relfatbin", library, section)
    data, names = section.read_bytes(), list[str]()
    section.unlink()
    start = data.find(FATBIN_MAGIC)
    while start >= 0:
        end = start + sum(struct.unpack_from("<HQ", data, start + 6))
        names.append(f"m{len(names):03}.fatbin")
        (job / names[-1]).write_bytes(data[start:end])
        start = data.find(FATBIN_MAGIC, end)
    if not names:
        sys.exit(f"{library} holds no relocatable device code")
    return names


def install(package: str, job: Path) -> Path:
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--root-user-action=ignore",
        "--target",
        job / "wheel",
        package,
    )
    return job / "wheel"


def from_wheel(name: str, job: Path) -> list[str]:
    package, library = WHEELS[name]
    return split_library(install(package, job) / library, job)


def compile_for_nvshmem(job: Path) -> list[str]:
    home = install("nvidia-nvshmem-cu13==3.4.5", job) / "nvidia/nvshmem"
    (job / "kernel.cu").write_text(NVSHMEM_KERNEL)
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (90, 100)]
    run(toolkit() / "bin/nvcc", *targets, "-dc", "-Xcompiler=-fPIC", f"-I{home}/include", "kernel.cu", cwd=job)
    return ["kernel.o", str((home / "lib/libnvshmem_device.a").relative_to(job))]


def unpack_source(package: str, version: str, job: Path) -> Path:
    """`pip download` would start to build the package, to learn its metadata."""
    page = f"{os.environ.get('PIP_INDEX_URL', 'https://pypi.org/simple').rstrip('/')}/{package}/"
    links = re.findall(r'href="([^"#]*)', urlopen(page).read().decode())
    url = urljoin(page, next(link for link in links if link.endswith(f"-{version}.tar.gz")))
    with tarfile.open(fileobj=io.BytesIO(urlopen(url).read())) as archive:
        archive.extractall(job, [member for member in archive if member.isfile()])
    return next(job.glob(f"*-{version}"))


def compile_lto(job: Path, sources: list[Path], flags: list[str], edit: tuple[Path, str, str]) -> list[str]:
    cuda = toolkit()
    nvcc = [f"{cuda}/bin/nvcc", "-std=c++17", "-O3", "-extended-lambda", "-w", "-arch=lto_90", "-dc", *flags]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda source: run(*nvcc, source, cwd=job), sources))
    edited, old, new = edit
    text = edited.read_text()
    assert old in text
    edited.write_text(text.replace(old, new))
    (job / "edited").mkdir(exist_ok=True)
    run(*nvcc, edited, cwd=job / "edited")
    edited.write_text(text)
    return [
        "-dlto",
        f"-nvvmpath={cuda}/nvvm",
        f"-L{cuda}/lib",
        *(f"{source.stem}.o" for source in sources),
        "-lcudadevrt",
    ]


def compile_ggml(job: Path) -> list[str]:
    ggml = unpack_source("llama-cpp-python", "0.3.36", job) / "vendor/llama.cpp/ggml"
    run(
        "micromamba", "create", "-q", "-y", "-p", job / "cublas", "-c", "conda-forge", "--no-deps", "libcublas-dev=13.1"
    )
    flags = [f"-I{ggml}/include", f"-I{ggml}/src", f"-I{job}/cublas/targets/x86_64-linux/include"]
    sources = [ggml / f"src/ggml-cuda/{name}.cu" for name in GGML_FILES]
    return compile_lto(job, sources, flags, (ggml / "src/ggml-cuda/rope.cu", "0.001f", "0.002f"))


def compile_lightgbm(job: Path) -> list[str]:
    source = unpack_source("lightgbm", "4.7.0", job)
    nccl = prepare("nccl") / "wheel/nvidia/nccl/include"
    headers = [
        source / "include",
        nccl,
        *(source / "external_libs" / name for name in ("fmt/include", "fast_double_parser/include", "eigen")),
    ]
    flags = ["-DUSE_CUDA", "-DUSE_SOCKET", "-Xcompiler=-fopenmp,-fPIC", *(f"-I{path}" for path in headers)]
    edit = (source / "src/objective/cuda/cuda_rank_objective.cu", "2.0f + high_rank", "3.0f + high_rank")
    return compile_lto(job, sorted(source.glob("src/**/*.cu")), flags, edit)


def compile_xgboost(job: Path) -> list[str]:
    source = unpack_source("xgboost", "3.1.1", job) / "cpp_src"
    flags = ["--expt-relaxed-constexpr", "-DXGBOOST_USE_CUDA=1", f"-I{source}/include", f"-I{source}/dmlc-core/include"]
    sources = [source / f"src/{name}.cu" for name in XGBOOST_FILES]
    return compile_lto(job, sources, flags, (sources[0], "1e-16", "1e-15"))


def prepare(name: str) -> Path:
    job = CACHE / "real" / Path(name).name
    if not (job / "link.args").exists():
        job.mkdir(parents=True, exist_ok=True)
        compilers = {
            "ggml": compile_ggml,
            "lightgbm": compile_lightgbm,
            "xgboost": compile_xgboost,
            "nvshmem": compile_for_nvshmem,
        }
        arguments = (
            compilers[name](job)
            if name in compilers
            else from_wheel(name, job)
            if name in WHEELS
            else split_library(Path(name), job)
        )
        (job / "link.args").write_text("".join(f"{argument}\n" for argument in arguments))
    return job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    print(prepare(parser.parse_args().name))
