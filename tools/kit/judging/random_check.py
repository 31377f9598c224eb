"""Link random PTX programs with NVIDIA's nvlink and with LINKER, and compare as link-check does.

With -dlto in the config the programs are CUDA, and each is also linked with a cache, before and after an edit.
"""

from __future__ import annotations

import argparse

from kit.generating.jobs import Recipe
from kit.judging.verdict import EQUAL, FAILED, KNOWN, SAME, check_all

# The others are refused by both linkers or by ptxas, or show a known difference.
LEAST_EQUAL_SHARE = 0.7


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("linker")
    parser.add_argument("-c", "--config", default="sm_90", help="target and ptxas flags, such as 'sm_80 -g'")
    parser.add_argument("-x", "--link-flag", action="append", default=[], help="one more argument for both linkers")
    parser.add_argument("-t", "--toolkit", default="13.0")
    parser.add_argument("--wide", action="store_true", help="also vary the kinds of input and the options, by the seed")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    options = parser.parse_args()
    kind = "cuda" if "-dlto" in options.config else "wide" if options.wide else "random"
    sources = (f"{kind}/{options.first + at}" for at in range(options.count))
    recipes = (Recipe(source, options.toolkit, options.config, tuple(options.link_flag)) for source in sources)
    counts = check_all(options.linker, recipes)
    if (
        is_too_few := counts[SAME] + counts[EQUAL] + counts[KNOWN] * ("-r" in options.link_flag)
        < LEAST_EQUAL_SHARE * options.count
    ):
        print(f"fewer than {LEAST_EQUAL_SHARE:.0%} of the programs were linked and found equal")
    return bool(counts[FAILED] or is_too_few)
