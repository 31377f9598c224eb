"""Try --host-link on random graphs of shared libraries, whose programs run under a runtime that only watches.

Each kernel must run from the one fatbin that holds the state which it reaches. Otherwise a link or the start must say
why not, and the graph must have something that docs/libraries.md names as an obstacle. --check must agree with the run.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from kit.generating import jobs
from kit.generating.library_graphs import PROGRAM, Node, build_parts, generate
from kit.judging.seeded import run_and_report

INDEPENDENT, JOINED, WARNED = "work on copied code", "work on joined state", "run with a warning"
NOT_LINKED, NOT_STARTED, UNSEEN = "refused by a link", "refused at load time", "split where no link sees both"
OUTCOMES = (INDEPENDENT, JOINED, WARNED, NOT_LINKED, NOT_STARTED, UNSEEN)
OPTIONS_OF_MAKERS = {"deferred": ["--defer-device-link"], "slim": ["--slim", "--drop-lto-ir"]}
CAUSES = (
    "--keep-apart has named|static CUDA runtime|cannot be taken over|--slim has removed|keep to themselves|each had its own"
    "|has gone to another device link|(?i:undefined).*__cudaRegisterLinkedBinary"
)
LOADER_FAILURE, DLOPEN_FAILURE = 127, 4


class Fault(Exception):
    pass


def split_state(output: str) -> str | None:
    """The kind of the first state that two kernels see in different fatbins."""
    events = re.findall(r"(?m)^(?:launch|write) (\w+) in (\w+)$", output)
    homes = dict(events)
    for (before, place_before), (name, place) in zip([("", ""), *events], events, strict=False):
        if (found := re.fullmatch(r"(?:state\d_|base)(\d)", name)) and homes.get(f"variable{found[1]}") != place:
            return "variable"
        if name.startswith("user") and (before, place_before) != ("common", place):
            return "module"

    def places(kind: str) -> set[str]:
        return {place for name, place in events if name.startswith(kind)}

    if len(places("weak")) > 1:
        return "weak copy"
    if places("maker") and places("caller") and len(places("maker") | places("caller")) > 1:
        return "virtual call"
    return None


class Attempt:
    def __init__(self, linker: str, parts: Path, seed: int) -> None:
        self.linker, self.graph, self.work = linker, generate(seed), Path(tempfile.mkdtemp(prefix="library-check-"))
        for part in parts.iterdir():
            (self.work / part.name).symlink_to(part)
        home = jobs.toolkit("13.0")
        self.environment = os.environ | {"CUDA_HOME": str(home), "NVLINK_RS_REFERENCE": str(home / "bin/nvlink")}
        self.commands: list[str] = []
        self.said = ""

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        self.commands.append(shlex.join(words))
        return subprocess.run(
            words, cwd=self.work, env=self.environment, capture_output=True, text=True, errors="replace"
        )

    def link(self, node: Node) -> bool:
        objects = [f"{name}{'.lto' * (node.has_lto and name.startswith('base'))}.o" for name in node.modules]
        objects += ["libcommon.a"] * node.has("user")
        is_program = node.number == PROGRAM
        output = "app" if is_program else f"lib{node.number}.so"
        start = [self.linker, "--cache-dir=cache", *OPTIONS_OF_MAKERS.get(node.maker, [])]
        start += [f"--keep-apart={output}"] * (node.maker == "apart") + ["--host-link"]
        if node.maker in ("open", "sealed"):
            lto = ["-dlto", f"-nvvmpath={self.environment['CUDA_HOME']}/nvvm"] * node.has_lto
            visibility = f"--host-visibility={'default' if node.maker == 'open' else 'hidden'}"
            self.run(self.linker, "--targets=sm_90", visibility, *lto, f"--host-object={output}.o", *objects)
            start, objects = [], [f"{output}.o", *objects]
        if is_program:
            start = start if self.graph.is_served else []
            # Libraries that only the program's device code needs are left to --as-needed.
            wanted = [other for other in node.needs if not any(name.endswith(f"_{other}") for name in node.modules)]
            objects += ["main.o", *(f"want{other}.o" for other in wanted)]
        runtime = "-lprivate" if node.has_private_runtime else "-lruntime"
        libraries = ["-L.", *(f"-l{other}" for other in node.needs), "-lroster", runtime, "-lstdc++", "-lm", "-ldl"]
        options = [*["-shared"] * (not is_program), *node.options, "-Wl,-rpath,$ORIGIN"]
        done = self.run(*start, "gcc", *options, *objects, *libraries, "-o", output)
        if re.search(r"(?m)^(?!\S+ (info|note) )\S", done.stderr):
            self.said += done.stderr
        if done.returncode != 0 and (self.work / output).exists():
            raise Fault(f"the link of {output} fails, and leaves it")
        return done.returncode == 0

    def refusal(self, outcome: str, said: str) -> str:
        if not self.graph.may_be_refused():
            raise Fault(f"{outcome} without an obstacle: {said}")
        if not re.search(r"lib\d\.so", said) or not re.search(CAUSES, said):
            raise Fault(f"{outcome}, and no library or no obstacle is named: {said}")
        return outcome

    def require_verdict(self, is_right: bool) -> None:
        verdict = self.run(self.linker, "--check", "app", *(f"./lib{number}.so" for number in self.graph.plugins))
        if (verdict.returncode == 0) != is_right:
            raise Fault(f"the run is right: {is_right}, and --check says: {verdict.stderr}{verdict.stdout}")

    def outcome(self) -> str:
        graph = self.graph
        if not all(self.link(node) for node in graph.nodes()):
            return self.refusal(NOT_LINKED, self.said)
        done = self.run("./app", *(f"./lib{number}.so" for number in graph.plugins))
        if done.returncode in (LOADER_FAILURE, DLOPEN_FAILURE):
            self.require_verdict(False)
            return self.refusal(NOT_STARTED, done.stderr)
        said, split = self.said + done.stderr, split_state(done.stdout)
        if done.returncode != 0 or split == "variable":
            # Libraries that we did not link can disturb each other where no link of ours sees both.
            if graph.plugins or not graph.is_served:
                if sum(node.maker == "open" and node.has("user") for node in graph.libraries) > 1:
                    self.require_verdict(False)
                    return UNSEEN
            raise Fault(f"status {done.returncode}, split: {split}: {done.stdout[-200:]}{said}")
        if said:
            return self.refusal(WARNED, said)
        if split:
            return self.unseen(split)
        if not graph.plugins and graph.is_served:
            self.require_verdict(True)
        return JOINED if graph.shares_state() else INDEPENDENT

    def unseen(self, split: str) -> str:
        graph = self.graph
        if any(node.maker == "apart" for node in graph.libraries):
            return WARNED
        if graph.is_served and not graph.plugins:
            raise Fault(f"a {split} is split, and nothing says so")
        self.require_verdict(False)
        return UNSEEN


def attempt(linker: str, parts: Path, seed: int) -> str:
    trial = Attempt(linker, parts, seed)
    try:
        outcome = trial.outcome()
    except Fault as fault:
        return f"FAIL {seed}: {fault}\n    cd {trial.work}\n    " + "\n    ".join(trial.commands)
    shutil.rmtree(trial.work)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker", type=os.path.abspath)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--parts", type=Path, help="a directory that keeps the compiled modules between runs")
    options = parser.parse_args()
    parts = (options.parts or Path(tempfile.mkdtemp(prefix="library-check-parts-"))).absolute()
    if not (parts / "few.map").exists():
        parts.mkdir(exist_ok=True)
        build_parts(parts)
    seeds = range(options.seed, options.seed + options.count)
    failures = run_and_report(partial(attempt, options.linker, parts), seeds, OUTCOMES).failures
    if not failures and not options.parts:
        shutil.rmtree(parts)
    return bool(failures)
