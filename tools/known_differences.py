"""Each way in which we knowingly differ from nvlink. docs/compatibility.md has a row for each.

A difference is allowed only where the job matches `job` and the reported line matches `lines`. The tests run each
`example`, and fail once it no longer differs in that way.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class Known(NamedTuple):
    name: str
    reason: str
    example: str
    job: str
    lines: str


KNOWN = [
    Known("nvlink-crashes", "nvlink ends with a signal or an internal error; our output is only verified.", "ptx/alias-target-alone 13.0 sm_90", "", "nvlink crashes"),
]


def explain(job: str, lines: list[str]) -> tuple[list[str], list[str]]:
    """The names of the entries that account for some of the lines, and the lines that none accounts for."""
    entries = [entry for entry in KNOWN if re.search(entry.job, job)]
    matches = [next((entry.name for entry in entries if re.match(entry.lines, line)), None) for line in lines]
    return sorted({name for name in matches if name}), [line for line, name in zip(lines, matches, strict=True) if not name]
