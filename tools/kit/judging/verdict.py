"""Links a job with NVIDIA's nvlink and with our linker, and compares what they do.

Compared: exit status, diagnostics (ours may add `note` lines and indented lines), the registration file, and the
cubin, by same-bytes or, where we promise no more, by cubin-diff. Our cubin must also pass verify.py.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kit.elf import Malformed
from kit.generating import jobs
from kit.generating.jobs import Job, Recipe
from kit.generating.random_build import wide_job
from kit.judging.cubin_diff import Cubin, differences
from kit.judging.known_differences import explain
from kit.judging.same_bytes import first_difference
from kit.judging.verify import faults

SAME, EQUAL, REFUSED, KNOWN, SKIPPED, FAILED = (
    "the same bytes",
    "equal",
    "refused alike",
    "known differences",
    "skipped",
    "failed",
)
# nvlink 13.5 has an info line for each input without host code.
IGNORED_LINE = r"\s|$|\S+ note\b|.*has no host code"
COMPILER_FAILED = r"Ptx assembly aborted|elfLink JIT compile failed"
# With these, and with a -r output among the inputs, the tables may have an order of our own.
OWN_ORDER = {
    "-r",
    "--preserve-relocs",
    "--force-rela",
    "--nv-host",
    "--tool-name",
    "--kernels-used",
    "--variables-used",
    "merged.o",
}


class Verdict(NamedTuple):
    outcome: str
    details: list[str] = []


def link(linker: str, job: Job, stem: str) -> tuple[int, Counter[str]]:
    for stale in job.work.glob(f"{stem}.*"):
        stale.unlink()
    outputs = ["-o", f"{stem}.cubin", f"--register-link-binaries={stem}.reg.c"]
    done = jobs.run([linker, *job.arguments, *outputs], job.work, job.release, **job.environment)
    text = (done.stdout + done.stderr).replace(f"{stem}.cubin", "OUT.cubin").replace(f"{stem}.reg.c", "OUT.reg.c")
    lines = re.sub(r"(?m)^nvlink-rs ", "nvlink ", text).splitlines()
    return done.returncode, Counter(line for line in lines if not re.match(IGNORED_LINE, line))


def contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def cubin_differences(want: bytes | None, got: bytes | None) -> list[str]:
    if want is None or got is None:
        return ["only one linker wrote a cubin"] * (want != got)
    reference, candidate = Cubin(want), Cubin(got)
    try:
        candidate.validate()
    except Malformed as error:
        return [f"malformed: {error}"]
    late = ["a local symbol follows global ones"] * (candidate.has_late_locals() and not reference.has_late_locals())
    return [*late, *differences(reference, candidate)]


def judge(linker: str, job: Job) -> Verdict:
    want_status, want_lines = link(f"{jobs.toolkit(job.release)}/bin/nvlink", job, "reference")
    status, lines = link(linker, job, "candidate")
    want, got = (contents(job.work / f"{stem}.cubin") for stem in ("reference", "candidate"))
    if status not in (0, 1, 255) or any("Internal error" in line for line in lines):
        return Verdict(FAILED, [f"we end with status {status}", *lines])
    if job.links not in (None, status == 0):
        return Verdict(FAILED, [f"the link should {'succeed' if job.links else 'fail'}", *lines])
    if got and (wrong := faults(got, [path.read_bytes() for path in job.cubins])):
        return Verdict(FAILED, [f"wrong output: {fault}" for fault in wrong])
    has_crashed = want_status not in (0, 1, 255) or any(re.search("Internal (FNLZR )?error", it) for it in want_lines)
    if status and has_crashed:
        return Verdict(KNOWN, ["nvlink-crashes"])
    if status and want_status and "-r" in job.arguments and job.release < "13":
        return Verdict(KNOWN, ["r-of-cuda-12"])
    # Where a compiler fails in both, we have words of our own, which name the file.
    if status == want_status == 1 and any(re.search(COMPILER_FAILED, line) for line in want_lines):
        if any(re.search(r"(ptxas|nvJitLink) failed on", line) for line in lines):
            return Verdict(REFUSED)
    messages = [f"missing line: {line}" for line in want_lines - lines]
    messages += [f"extra line: {line}" for line in lines - want_lines]
    others = []
    if status != want_status:
        others.append(f"status {status}, not {want_status}")
    elif status == 0:
        registrations = {contents(job.work / f"{stem}.reg.c") for stem in ("reference", "candidate")}
        if len(registrations) > 1 and not messages:
            return Verdict(FAILED, ["the registration file differs"])
        others = cubin_differences(want, got)
    if messages or others:
        names, unexplained = explain(linker, job, messages, others)
        return Verdict(FAILED, unexplained) if unexplained else Verdict(KNOWN, names)
    if status == 0 and want and got and (other_bytes := first_difference(want, got)):
        return Verdict(FAILED, [other_bytes]) if promises_same_bytes(job) else Verdict(EQUAL)
    return Verdict(REFUSED if status else SAME)


def promises_same_bytes(job: Job) -> bool:
    return not OWN_ORDER & {argument.split("=")[0] for argument in job.arguments}


def jobs_of(linker: str, recipe: Recipe, work: Path) -> Iterable[Job]:
    kind = recipe.source.split("/")[0]
    if kind in ("ptx", "random", "wide"):
        return [wide_job(linker, recipe, work) if kind == "wide" else jobs.from_ptx(recipe, work)]
    return jobs.from_cuda(recipe, work) if kind == "cuda" else jobs.from_directory(recipe)


def attempt(linker: str, recipe: Recipe) -> Verdict:
    kind, work = recipe.source.split("/")[0], Path(tempfile.mkdtemp(prefix="nvlink-rs-job-"))
    try:
        for job in jobs_of(linker, recipe, work):
            if (verdict := judge(linker, job)).outcome == FAILED:
                verdict.details.append(f"{job.label}: cd {job.work} && nvlink {' '.join(job.arguments)}")
                break
    except jobs.Unbuildable as error:
        is_allowed = kind in ("random", "wide", "cuda") or jobs.is_expected(
            jobs.TESTS / recipe.source, "unbuildable", str(recipe)
        )
        verdict = Verdict(SKIPPED if is_allowed else FAILED, [f"cannot build the inputs: {error}"])
    except subprocess.TimeoutExpired as error:
        verdict = Verdict(FAILED, [str(error)])
    if verdict.outcome != FAILED or not any(work.iterdir()):
        shutil.rmtree(work)
    return verdict


def check_all(linker: str, recipes: Iterable[Recipe]) -> Counter[str]:
    """Prints each failure and a summary, and gives the count of each outcome."""
    recipes, counts, known = list(recipes), Counter[str](), Counter[str]()
    for release in {recipe.release for recipe in recipes} | {"13.0"}:
        jobs.toolkit(release)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for recipe, (outcome, details) in zip(
            recipes, pool.map(partial(attempt, os.path.abspath(linker)), recipes), strict=True
        ):
            counts[outcome] += 1
            known.update(details * (outcome == KNOWN))
            if outcome == FAILED:
                shown = [line[:250] for line in details[:-1][:3]] + details[-1:]
                print(f"FAIL {recipe}", *shown, sep="\n    ", flush=True)
    print(
        ", ".join(f"{counts[outcome]} {outcome}" for outcome in (SAME, EQUAL, REFUSED, KNOWN, SKIPPED, FAILED)),
        dict(known) or "",
    )
    return counts
