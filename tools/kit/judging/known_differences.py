"""Asks which of the listed departures from nvlink explain what the judges found.

The list is the product's: src/tools/reference/departures. Under NVLINK_RS_REFERENCE the product says which entries excuse
the differences between two cubins. The judges also compare messages, for which an entry may have a pattern.
"""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from kit.generating import jobs
from kit.generating.jobs import Job
from kit.places import TESTS


class Departure(NamedTuple):
    name: str
    group: str
    example: str
    reason: str
    messages: str | None


DEPARTURES = [Departure(**entry) for entry in json.loads((TESTS / "known/departures.json").read_text())]
# The product compares no messages, so it never names these.
ONLY_IN_MESSAGES = {"barriers-under-v"}


class Comparison(NamedTuple):
    """What the product says of a job under NVLINK_RS_REFERENCE."""

    passes: bool
    words: str

    @property
    def names(self) -> set[str]:
        found = re.search(r"the listed departures? ([-a-z0-9, ]+)", self.words)
        return set(found[1].strip().split(", ")) if found and self.passes else set()

    @property
    def is_refusal(self) -> bool:
        return self.passes and self.words.startswith("nothing is compared")


def compare(linker: str, job: Job, reference: str | None = None) -> Comparison:
    environment = job.environment | {
        "NVLINK_RS_REFERENCE": reference or f"{jobs.toolkit(job.release)}/bin/nvlink",
        "TMPDIR": str(job.work),
    }
    outputs = ["-o", "compared.out", "--register-link-binaries=compared.reg.c"]
    done = jobs.run([linker, *job.arguments, *outputs], job.work, job.release, **environment)
    found = re.search(r"(?:Compared with '.*?'|that of '.*?'|that we make): (.*)", done.stderr)
    return Comparison(done.returncode == 0, found[1] if found else done.stderr)


def explain(linker: str, job: Job, messages: list[str], others: list[str]) -> tuple[list[str], list[str]]:
    """The names of the entries that apply, and the lines that none accounts for.

    `messages` are the lines that only one linker printed, and `others` are about the status and the cubin.
    """
    names = set[str]()
    if others:
        comparison = compare(linker, job)
        if not comparison.names:
            return [], [comparison.words, *messages, *others]
        names = comparison.names
        if comparison.is_refusal:
            return sorted(names), []
    for entry in DEPARTURES:
        if entry.messages and entry.name in names | ONLY_IN_MESSAGES:
            rest = [line for line in messages if not re.search(entry.messages, f"{job.label} {line}")]
            names |= {entry.name} if rest != messages else set()
            messages = rest
    return sorted(names), messages
