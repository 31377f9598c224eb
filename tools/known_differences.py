"""Each way in which we knowingly differ from nvlink. docs/compatibility.md has a row for each.

A difference is allowed only where the job matches `job` and the reported line matches `lines`. The tests run each
`example`, and fail once it no longer differs in that way.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from verify import File


class Known(NamedTuple):
    name: str
    reason: str
    example: str
    job: str
    lines: str


BLACKWELL = r"sm_1\d\d[af]?"
KNOWN = [
    Known("nvlink-crashes", "nvlink ends with a signal or an internal error; our output is only verified.", "ptx/alias-target-alone 13.0 sm_90", "", "nvlink crashes"),
    Known("texture-slots-under-r", "nvlink -r drops the relocations of texture references and writes slot 0, so linking its output again reads the wrong texture.", "ptx/texture-initialiser 13.0 sm_90 : -r", r" -r\b.*\[textures\]", r"(\.nv\.(cap)?merc)?(\.rela?)?\.text\."),
    Known("tables-of-namesakes-under-r", "From sm_100 nvlink -r leaves the function's name out of the literal banks of local functions with one name.", "random/73 13.0 sm_120 : -r", rf"{BLACKWELL} .*-r\b.*\[local namesakes\]", r"(\.rela)?\.nv\.constant2\.|\.symtab: .*\.nv\.constant2\."),
    Known("applied-relocations-of-namesakes", "nvlink --preserve-relocs lists the relocations of local functions with one name under the first one's section.", "random/10 13.0 sm_90 : --preserve-relocs", r"--preserve-relocs.*\[local namesakes\]", r"(\.nv\.merc)?\.nv\.resolvedrela\.text\."),
    Known("debug-tables-of-weak-copies", "From sm_100 nvlink compiles each weak copy's debug entries again, from the chosen copy's code.", "random/17 13.0 sm_120 -g : -g", rf"{BLACKWELL} -[gG] .*\[weak copies\]", r"(\.rela)?\.(debug_frame|debug_line|nv_debug_line_sass|nv_debug_info_reg_sass):"),
    Known("constants-past-the-bank", "Before 13.5 nvlink folds equal constant sections but not their symbols, so variables lose their values or lie past the bank's end.", "random/147 13.0 sm_80 : --kernels-used=e1", r" (12\.\d|13\.[0-4]) .*past the end of \.nv\.constant3", r"(\.nv\.merc)?(\.rela?)?\.nv\.constant(3|\.user):"),
]


def input_traits(images: list[bytes]) -> list[str]:
    """What the inputs have that a known difference needs. A job's text has each in square brackets."""
    symbols = [symbol for image in images for symbol in File(image).symbols]
    functions = Counter((symbol.name, symbol.info >> 4) for symbol in symbols if symbol.info & 0xF == 2 and symbol.home)
    repeated = {binding for (_, binding), count in functions.items() if count > 1}
    has_textures = any(10 <= symbol.info & 0xF <= 12 for symbol in symbols)
    return ["textures"] * has_textures + ["local namesakes"] * (0 in repeated) + ["weak copies"] * (2 in repeated)


def explain(job: str, lines: list[str]) -> tuple[list[str], list[str]]:
    """The names of the entries that account for some of the lines, and the lines that none accounts for."""
    entries = [entry for entry in KNOWN if re.search(entry.job, job)]
    matches = [next((entry.name for entry in entries if re.match(entry.lines, line)), None) for line in lines]
    return sorted({name for name in matches if name}), [line for line, name in zip(lines, matches, strict=True) if not name]
