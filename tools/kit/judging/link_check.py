"""Link each case with NVIDIA's nvlink and with LINKER, and compare what they do, as verdict.py describes.

A case is a directory. Its *.cu files are compiled with `nvcc -dc`, unless it has a build.sh, which runs in a copy
of the directory (with $NVCC_FLAGS set) and writes link.args, one argument a line. Inputs are cached. The link must
succeed, unless the case's file `expect` says otherwise. The word `ptx` stands for the cases of ptx_cases.py.
"""

from __future__ import annotations

import argparse
import os

from kit.generating.jobs import TESTS, Recipe
from kit.generating.ptx_cases import CASES
from kit.judging.verdict import FAILED, SKIPPED, check_all


def sources(case: str, config: str, release: str) -> list[str]:
    if case == "ptx":
        return [f"ptx/{name}" for name, found in CASES.items() if found.is_for(config.split()[0], release)]
    return [case] if case.startswith("ptx/") else [os.path.relpath(case, TESTS)] * os.path.isdir(case)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker")
    parser.add_argument("cases", nargs="*", help="default: the whole corpus")
    parser.add_argument(
        "-c", "--config", action="append", help="target and compile flags, such as 'sm_80 -G'; default sm_90"
    )
    parser.add_argument(
        "-x", "--link-flag", action="append", default=[], help="one more argument for both linkers, as -x=-r"
    )
    parser.add_argument(
        "-t", "--toolkit", default="13.0", help="the release that compiles the inputs and gives the reference"
    )
    options = parser.parse_intermixed_args()
    if unknown := [
        case
        for case in options.cases
        if case not in ("ptx", *(f"ptx/{name}" for name in CASES)) and not os.path.exists(case)
    ]:
        parser.error(f"there is no case {unknown[0]}")
    cases = options.cases or map(str, sorted((TESTS / "corpus").iterdir()))
    recipes = [
        Recipe(source, options.toolkit, config, tuple(options.link_flag))
        for case in cases
        for config in options.config or ["sm_90"]
        for source in sources(case, config, options.toolkit)
    ]
    counts = check_all(options.linker, recipes)
    return bool(counts[FAILED] or counts[SKIPPED] == len(recipes))
