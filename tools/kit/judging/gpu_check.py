"""Build a bundle of self-checking programs, each linked by NVIDIA's tools and by LINKER. This needs no GPU.

Copy DIRECTORY to a machine that has a GPU of that target and its driver, and start DIRECTORY/run there. The programs
have much in common, so `tar | zstd --long` makes a small file of it.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from kit.generating import jobs
from kit.judging import gpu_libraries

HOST_CASE = "calls"
WHOLE_PROGRAM = r"""#include <cstdio>
__device__ int answer;
__global__ void multiply(int a, int b) { answer = a * b; }
int main() {
    int got = 0;
    multiply<<<1, 1>>>(6, 7);
    cudaError_t error = cudaMemcpyFromSymbol(&got, answer, sizeof got);
    if (got == 42) puts("PASS"); else printf("FAIL: %s\n", cudaGetErrorString(error));
    return got != 42;
}"""


class Mode(NamedTuple):
    release: str
    flags: str
    # Ours alone. ARCH stands for the bundle's target.
    options: str = ""


MODES = {"plain": Mode("13.0", ""), "debug": Mode("13.0", "-G"), "lto": Mode("13.0", "-dlto")}
MODES |= {"ptx": Mode("13.0", jobs.PTX_ONLY), "cuda-12.9": Mode("12.9", "")}
MODES |= {"thin-lto": Mode("13.0", "-dlto", "--thin-lto"), "slim": Mode("13.0", "", "--slim")}
ANOTHER_TARGET = "-gencode=arch=compute_75,code=sm_75"
# Only two programs are built in these, so that the bundle stays small.
PACKING_MODES = {
    "pruned": Mode("13.0", ANOTHER_TARGET, "--slim --gpu=ARCH"),
    "zstd": Mode("13.0", "", "--slim --compress-mode=size"),
    "lz4": Mode("12.9", ANOTHER_TARGET, "--slim --gpu=ARCH --compress-mode=size"),
}


class Bundle:
    def __init__(self, directory: Path, linker: Path, arch: str, scratch: Path) -> None:
        self.directory, self.linker, self.arch, self.scratch = directory, linker, arch, scratch

    def runtime(self, release: str) -> Path:
        """One shared copy, since a static one in each program would not fit."""
        library = next((jobs.toolkit(release) / "lib").glob("libcudart.so.1[0-9]"))
        return Path(shutil.copy(library, self.directory / "lib"))

    def device_links(self, work: Path, mode: Mode) -> dict[str, Path]:
        home, shadow = jobs.toolkit(mode.release), self.scratch / mode.release
        if not shadow.exists():
            subprocess.run(
                [self.linker, "--shadow-toolkit", shadow, "--cuda-home", home], check=True, capture_output=True
            )
        flags = [f"-arch={self.arch}", *mode.flags.replace(jobs.PTX_ONLY, "").split(), "-Xcompiler=-fPIC", "-dlink"]
        objects = {"nvlink": self.scratch / "nvlink.o", "ours": self.scratch / "ours.o"}
        for top, output in zip((home, shadow), objects.values(), strict=True):
            own = ["-Xnvlink=--thin-lto"] * (top == shadow and mode.options == "--thin-lto")
            jobs.make(
                [f"{top}/bin/nvcc", *flags, *own, *(work / "link.args").read_text().split(), "-o", str(output)],
                work,
                mode.release,
            )
        if b"nvlink-rs" not in objects["ours"].read_bytes():
            sys.exit(f"{self.linker} did not make the device link of {work}")
        return objects

    def slim_start(self, mode: Mode) -> list[str]:
        return [str(self.linker), *mode.options.replace("ARCH", self.arch).split(), "--host-link"]

    def add_without_rdc(self, name: str, mode: Mode) -> None:
        """One module that needs no device link."""
        (folder := self.directory / "programs" / name).mkdir(parents=True)
        nvcc = [f"{jobs.toolkit(mode.release)}/bin/nvcc", f"-arch={self.arch}", *mode.flags.split()]
        (self.scratch / "whole.cu").write_text(WHOLE_PROGRAM)
        jobs.make([*nvcc, "-c", "whole.cu"], self.scratch, mode.release)
        for side, start in (("nvlink", []), ("ours", self.slim_start(mode))):
            link = ["g++", "-s", "whole.o", str(self.runtime(mode.release)), "-o", str(folder / side)]
            jobs.make([*start, *link], self.scratch, mode.release)

    def add(self, name: str, work: Path, mode: Mode, hosts: dict[str, list[str]]) -> None:
        inputs, runtime = (work / "link.args").read_text().split(), self.runtime(mode.release)
        libraries = [str(jobs.toolkit(mode.release) / "lib/libcudadevrt.a"), str(runtime), "-lstdc++", "-lm"]
        for side, device_link in self.device_links(work, mode).items():
            for suffix, host in hosts.items():
                (folder := self.directory / "programs" / f"{name}{suffix}").mkdir(parents=True, exist_ok=True)
                output = folder / (f"lib{side}.so" if "-shared" in host else side)
                start = [*host, str(device_link)]
                if side == "ours" and "--slim" in mode.options:
                    start = [*self.slim_start(mode), *host]
                jobs.make([*start, "-s", *inputs, *libraries, "-o", str(output)], work, mode.release)
                if "-shared" in host:
                    link = [
                        host[0],
                        f"-L{folder}",
                        f"-l{side}",
                        f"-Wl,-rpath,$ORIGIN,-rpath-link,{runtime.parent}",
                        "-o",
                        side,
                    ]
                    jobs.make(link, folder, mode.release)


def host_links() -> dict[str, list[str]]:
    kinds = [
        (compiler, linker, kind)
        for compiler in ("gcc", "clang")
        for linker in ("bfd", "gold", "lld")
        for kind in ("pie", "shared")
    ]
    hosts = {
        f"-{compiler}-{linker}-{kind}": [compiler, f"-fuse-ld={linker}", f"-{kind}"] for compiler, linker, kind in kinds
    }
    if missing := [tool for tool in ("gcc", "clang", "ld.gold", "ld.lld") if not shutil.which(tool)]:
        sys.exit(f"gpu-check needs {', '.join(missing)}")
    return hosts


def chosen(parent: Path, names: list[str] | None) -> list[Path]:
    return sorted(path for path in parent.iterdir() if path.is_dir() and (not names or path.name in names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker", type=Path)
    parser.add_argument("directory", type=Path, help="a new one")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--case", action="append", help="of tests/corpus or tests/across; by default all")
    options = parser.parse_args()
    if options.directory.exists():
        parser.error(f"{options.directory} exists")
    directory, hosts, corpus = options.directory.absolute(), host_links(), jobs.TESTS / "corpus"
    (directory / "lib").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Bundle(directory, options.linker.absolute(), options.arch, Path(scratch))
        for case in chosen(jobs.TESTS / "across", options.case):
            for name, way in gpu_libraries.WAYS.items():
                folder, runtime = (
                    directory / "programs" / f"across-{case.name}-{name}",
                    bundle.runtime(gpu_libraries.RELEASE),
                )
                gpu_libraries.add(case, way, options.arch, bundle.linker, folder, runtime)
        for case in chosen(corpus, options.case):
            for name, mode in MODES.items():
                config = f"{options.arch} {mode.flags}".strip()
                if not any(
                    jobs.is_expected(case, outcome, f" {mode.release} {config}") for outcome in ("fails", "unbuildable")
                ):
                    bundle.add(f"{case.name}-{name}", jobs.build(case, config, mode.release), mode, {"": ["g++"]})
        bundle.add(HOST_CASE, jobs.build(corpus / HOST_CASE, f"{options.arch} -Xcompiler=-fPIC"), MODES["plain"], hosts)
        for name, mode in PACKING_MODES.items():
            work = jobs.build(corpus / HOST_CASE, f"{options.arch} {mode.flags}".strip(), mode.release)
            bundle.add(f"{HOST_CASE}-{name}", work, mode, {"": ["g++"]})
            bundle.add_without_rdc(f"no-rdc-{name}", mode)
    shutil.copy(Path(__file__).with_name("gpu-run"), directory / "run")
    size = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    print(f"{len(list(directory.glob('programs/*')))} pairs of programs, {size / 1e6:.1f} MB")
