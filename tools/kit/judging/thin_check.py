"""Check LINKER's --thin-lto on random programs that share state between files. It needs no GPU and no nvlink.

Each program is linked without a cache, with one, and after an edit. The PTX that reaches ptxas must compute what the
source says, the cubin must pass the verifier, and the cache must not change a byte.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from kit.generating import jobs
from kit.generating.random_state import StateProgram
from kit.judging.ptx_machine import Machine
from kit.judging.verify import faults
from kit.places import toolkit

# Keeps what reaches ptxas. No link caches a script's results.
RECORDER = """#!/bin/sh
cat /proc/self/fd/0 > "$(mktemp pieces/XXXXXX)"
exec ptxas "$@"
"""
LAST_RESORT = "as the default does"


def recorded_pieces(link: list[str], work: Path, release: str = "13.0") -> list[str]:
    """Runs the link, and gives each module of PTX that it had compiled."""
    shutil.rmtree(work / "pieces", ignore_errors=True)
    (work / "pieces").mkdir()
    (work / "recorder").write_text(RECORDER)
    (work / "recorder").chmod(0o755)
    jobs.make([*link, "--ptxas=./recorder"], work, release)
    return sorted(path.read_text() for path in (work / "pieces").iterdir())


def wrong_outputs(program: StateProgram, modules: list[str]) -> Iterator[str]:
    machine = Machine(modules)
    for kernel, expected in program.launches():
        if (output := machine.launch(kernel, len(expected))) != expected:
            yield f"{kernel} gives {output}, not {expected}"


def check(linker: str, release: str, config: str, program: StateProgram, work: Path) -> tuple[list[str], str]:
    """What is wrong, and what the links said."""
    (arch, *flags), said, found = config.split(), "", list[str]()
    link = [linker, f"-arch={arch}", "-dlto", f"-nvvmpath={toolkit(release)}/nvvm", "--thin-lto", "-v"]
    link += [f"m{index}.o" for index in range(program.count)]
    for changed in (range(program.count), None):
        for index in changed or [program.edit()]:
            (work / f"m{index}.cu").write_text(program.file(index))
            jobs.make(
                ["nvcc", "-std=c++17", f"-arch={arch.replace('sm', 'lto')}", *flags, "-w", "-dc", f"m{index}.cu"],
                work,
                release,
            )
        done = jobs.run([*link, "--cache-dir=cache", "-o", "cached.cubin"], work, release)
        if done.returncode:
            raise RuntimeError(done.stderr)
        said += done.stderr
        found += wrong_outputs(program, recorded_pieces([*link, "--threads=1", "-o", "plain.cubin"], work, release))
        cubin = (work / "cached.cubin").read_bytes()
        found += faults(cubin, [])
        found += ["the cache or the threads change the output"] * ((work / "plain.cubin").read_bytes() != cubin)
    return found, said


def attempt(linker: str, release: str, config: str, seed: int) -> str:
    work = Path(tempfile.mkdtemp(prefix="nvlink-rs-thin-"))
    try:
        found, said = check(linker, release, config, StateProgram(seed), work)
    except (RuntimeError, KeyError, ValueError, jobs.Unbuildable) as error:
        found, said = [repr(error)], ""
    if found:
        print(f"FAIL seed {seed}, in {work}", *(line[:250] for line in found[:3]), sep="\n    ", flush=True)
        return "failed"
    shutil.rmtree(work)
    return "left to the default" if LAST_RESORT in said else "partly joined" if "joins" in said else "divided"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker")
    parser.add_argument("-c", "--config", default="sm_90", help="target and compile flags, such as 'sm_80 -lineinfo'")
    parser.add_argument("-t", "--toolkit", default="13.0")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=50)
    options = parser.parse_args()
    toolkit(options.toolkit)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        judge = partial(attempt, os.path.abspath(options.linker), options.toolkit, options.config)
        counts = Counter(pool.map(judge, range(options.first, options.first + options.count)))
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())))
    # A link that is left to the default proves nothing about thin LTO.
    return bool(counts["failed"] or counts["left to the default"])
