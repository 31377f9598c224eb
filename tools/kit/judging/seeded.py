"""Runs one attempt for each seed, side by side, and reports how they ended."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Tally(NamedTuple):
    outcomes: Counter[str]
    failures: list[str]


def run_and_report(attempt: Callable[[int], str], seeds: range, kinds: Collection[str]) -> Tally:
    """An attempt gives one of the `kinds`, or else the text of its failure."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = Counter(pool.map(attempt, seeds))
    failures = [text for text in outcomes if text not in kinds]
    print(*failures, ", ".join(f"{outcomes[kind]} {kind}" for kind in kinds) + f", {len(failures)} failed", sep="\n")
    return Tally(outcomes, failures)
