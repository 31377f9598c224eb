"""Runs two commands in turn, and gives the time and memory of each."""

from __future__ import annotations

import resource
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from kit.places import ROOT

FLOOR = ROOT / "target/release/examples/floor"
# A command is run again until it has had this many seconds, or this many runs.
SECONDS, RUNS = 6, 41


class Command(NamedTuple):
    words: list[str]
    directory: Path
    # Untimed, before each run.
    prepare: Callable[[], object] = lambda: None


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    # Of the processor, with its children.
    busy_seconds: float


def busy_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(command: Command) -> Cost:
    command.prepare()
    start, busy = time.perf_counter(), busy_seconds()
    subprocess.run(command.words, cwd=command.directory, check=True, stderr=subprocess.DEVNULL)
    return Cost(time.perf_counter() - start, 0, busy_seconds() - busy)


def kibibytes_of_tree(process: Path) -> int:
    """Pages that its processes share count once."""
    try:
        own = int((process / "smaps_rollup").read_text().partition("Pss:")[2].split()[0])
        children = [child for task in process.glob("task/*") for child in (task / "children").read_text().split()]
    except (OSError, IndexError):  # it has just ended
        return 0
    return own + sum(kibibytes_of_tree(Path("/proc", child)) for child in children)


def watched(command: Command) -> Cost:
    """The memory is that of the largest process or, if more, a sample of all at once."""
    command.prepare()
    start, busy, most = time.perf_counter(), busy_seconds(), 0
    # A child of this process would inherit its peak memory, so a small program stands between.
    with subprocess.Popen(
        [FLOOR, "peak", "peak.txt", *command.words], cwd=command.directory, stderr=subprocess.DEVNULL
    ) as child:
        while child.poll() is None:
            time.sleep(0.02)
            most = max(most, kibibytes_of_tree(Path("/proc", str(child.pid))))
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command.words)
    return Cost(
        time.perf_counter() - start,
        max(most, int((command.directory / "peak.txt").read_text())) / 1024,
        busy_seconds() - busy,
    )


def side_by_side(reference: Command, *ours: Command, least_runs: int = 1) -> list[Cost]:
    commands = [reference, *ours]
    firsts = [watched(command) for command in commands]
    times: list[list[Cost]] = [[] for _ in commands]
    # The reference leaves a core free for the watcher, so a long first run of it can count.
    times[0] += [firsts[0]] * (firsts[0].seconds > 10 * SECONDS)
    while pending := [
        at
        for at, runs in enumerate(times)
        if len(runs) < least_runs or sum(run.seconds for run in runs) < SECONDS and len(runs) < RUNS
    ]:
        for at in pending:
            times[at].append(timed(commands[at]))
    medians = (Cost(*map(median, zip(*runs, strict=True))) for runs in times)
    return [cost._replace(megabytes=first.megabytes) for cost, first in zip(medians, firsts, strict=True)]
