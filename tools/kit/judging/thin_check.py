"""Check LINKER's --thin-lto on random programs that share state between files. It needs no GPU and no nvlink.

Each program is linked without a cache, with one, and after an edit. Its PTX must compute what its source says, its
cubin must pass the verifier and be what ptxas makes of that PTX, and the cache must not change a byte.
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
from kit.judging.verdict import cubin_differences
from kit.judging.verify import faults
from kit.places import toolkit

# With function pointers the kernels come in another order. Line tables are joined in another way.
FREE = (".debug_frame", ".rela.debug_frame", ".rel.debug_frame", ".nv.merc.debug_frame", ".nv.merc.rela.debug_frame")


def wrong_outputs(program: StateProgram, ptx: str) -> Iterator[str]:
    machine = Machine(ptx)
    for kernel, expected in program.launches():
        if (output := machine.launch(kernel, len(expected))) != expected:
            yield f"{kernel} gives {output}, not {expected}"


def check(linker: str, release: str, config: str, program: StateProgram, work: Path) -> tuple[list[str], str]:
    """What is wrong, and what the first link said."""
    (arch, *flags), said, found = config.split(), list[str](), list[str]()

    def link(output: str, *more: str) -> bytes:
        objects = [f"m{index}.o" for index in range(program.count)]
        options = [f"-arch={arch}", "-dlto", f"-nvvmpath={toolkit(release)}/nvvm", "--thin-lto", "-v", *more]
        done = jobs.run([linker, *options, *objects, "-o", output], work, release)
        said.append(done.stderr)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return (work / output).read_bytes()

    for changed in (range(program.count), None):
        for index in changed or [program.edit()]:
            (work / f"m{index}.cu").write_text(program.file(index))
            jobs.make(
                ["nvcc", "-std=c++17", f"-arch={arch.replace('sm', 'lto')}", *flags, "-w", "-dc", f"m{index}.cu"],
                work,
                release,
            )
        cubin = link("cached.cubin", "--cache-dir=cache")
        found += wrong_outputs(program, link("thin.ptx", "--cache-dir=cache", "--emit-ptx").decode())
        jobs.make(["ptxas", f"-arch={arch}", "thin.ptx", "-o", "whole.cubin"], work, release)
        differences = cubin_differences((work / "whole.cubin").read_bytes(), cubin)
        found += [
            *faults(cubin, []),
            *(line for line in differences if not line.startswith(FREE) and not (flags and "debug_" in line)),
        ]
    found += ["the cache changes the output"] * (link("plain.cubin", "--threads=1") != cubin)
    return found + ["the batches were not joined"] * ("do not fit" in "".join(said)), said[0]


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
    return "in one job" if "as one job" in said else "partly joined" if "joins" in said else "divided"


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
    # A link that falls back to one job proves nothing about the others.
    return bool(counts["failed"] or counts["in one job"])
