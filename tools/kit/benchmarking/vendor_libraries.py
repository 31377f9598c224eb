"""The size and the link's time of programs with NVIDIA's static libraries: plain, after nvprune, and with --slim."""

from __future__ import annotations

import json
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kit.benchmarking.measure import Command, side_by_side
from kit.places import CACHE, toolkit

PACKAGES = ["libcurand-static=10.4.1.81", "libnpp-static=13.0.3.3", "cuda-nvprune=13.1.115"]
HOME = CACHE / "real/vendors"
LIBRARIES = HOME / "targets/x86_64-linux/lib"
GPU = "sm_86"
HOST_KINDS = ("host", "debug information")


class Program(NamedTuple):
    title: str
    # The first holds the device code.
    libraries: list[str]
    functions: list[str]


PROGRAMS = [
    Program("cuRAND", ["curand_static"], ["curandCreateGenerator", "curandGenerateUniform"]),
    Program(
        "NPP",
        ["nppig_static", "nppc_static"],
        ["nppiResize_8u_C3R_Ctx", "nppiWarpAffine_8u_C3R_Ctx", "nppiRemap_8u_C3R_Ctx"],
    ),
]


def cubins(program: Path) -> dict[str, bytes]:
    """In the program's order. Their names hold a running number, which pruning changes, and end in the target."""
    with tempfile.TemporaryDirectory() as folder:
        said = subprocess.check_output(["cuobjdump", "-xelf", "all", program], cwd=folder, text=True)
        return {name: Path(folder, name).read_bytes() for name in (line.split()[-1] for line in said.splitlines())}


def verdict(plain: Path, other: Path, is_pruned: bool) -> str:
    want, got = cubins(plain), cubins(other)
    if is_pruned:
        want, got = ({name: data for name, data in found.items() if f".{GPU}." in name} for found in (want, got))
    return "same cubins" if want and list(want.values()) == list(got.values()) else "DIFFERENT"


def device_bytes(ours: Path, program: Path) -> int:
    report = json.loads(subprocess.check_output([ours, "--size", "--json", program]))
    return sum(row["bytes"] for row in report["kinds"] if row["name"] not in HOST_KINDS)


def rows(ours: Path, program: Program, work: Path) -> Iterator[str]:
    declarations = "".join(f"void {name}(void);" for name in program.functions)
    calls = "".join(f"{name}();" for name in program.functions)
    (work / "main.c").write_text(f"{declarations} int main(int count, char **words) {{ if (count > 9) {{ {calls} }} }}")
    subprocess.run(["gcc", "-c", "main.c"], cwd=work, check=True)
    libraries = [f"-l{name}" for name in [*program.libraries, "cudart_static"]]
    # The default toolkit's packages lack this library, which has host code only.
    culibos = toolkit("12.9") / "lib/libculibos.a"
    link = ["g++", "main.o", f"-L{LIBRARIES}", f"-L{toolkit()}/lib", *libraries, str(culibos)]
    archive = f"lib{program.libraries[0]}.a"
    prune = shlex.join([f"{HOME}/bin/nvprune", f"-arch={GPU}", str(LIBRARIES / archive), "-o", archive])

    def slim(*options: str) -> list[str]:
        return [str(ours), "--slim", *options, "--host-link", *link]

    links = {
        "Plain": link,
        f"nvprune for {GPU}": ["sh", "-c", f'{prune} && "$@"', "sh", link[0], "-L.", *link[1:]],
        f"`--gpu={GPU}`": slim(f"--gpu={GPU}"),
        f"`--gpu={GPU} --compress-mode=size`": slim(f"--gpu={GPU}", "--compress-mode=size"),
        "`--compress-mode=balance`": slim("--compress-mode=balance"),
        "`--compress-mode=size`": slim("--compress-mode=size"),
        "The same, cached": slim("--compress-mode=size", "--cache-dir=cache"),
    }
    outputs = [work / f"app{number}" for number in range(len(links))]
    commands = (
        Command([*words, "-o", str(output)], work) for words, output in zip(links.values(), outputs, strict=True)
    )
    for label, output, cost in zip(links, outputs, side_by_side(*commands), strict=True):
        sizes = f"{output.stat().st_size / 1e6:.1f} | {device_bytes(ours, output) / 1e6:.2f}"
        same = "" if output == outputs[0] else verdict(outputs[0], output, GPU in label)
        yield f"| {program.title} | {label} | {sizes} | {cost.seconds:.2f} | {same} |"


def table(ours: Path) -> Iterator[str]:
    if not (HOME / "bin/nvprune").exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", HOME, "-c", "conda-forge", "--no-deps", *PACKAGES], check=True
        )
    yield "| Library | Link | Program, MB | Device code, MB | Seconds | Output |\n|---|---|--:|--:|--:|---|"
    for program in PROGRAMS:
        with tempfile.TemporaryDirectory() as work:
            yield from rows(ours, program, Path(work))
