"""Try --check and --host-link on random host links, whose programs run under a runtime that only records.

--check must fail exactly when the link fails or a kernel is not registered, and change no file. --host-link must give a
program whose kernels are all registered, or fail where the link is broken with NVIDIA's device link too. --slim must
change nothing but the device code.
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
from kit.generating.host_links import Generator, build_parts
from kit.judging.seeded import run_and_report

WORKS, MENDED, BROKEN, LACKS_HOST_CODE = "work", "mended by --host-link", "broken with nvcc too", "lack host code"
OUTCOMES = (WORKS, MENDED, BROKEN, LACKS_HOST_CODE)


class Fault(Exception):
    pass


class Attempt:
    def __init__(self, linker: str, parts: Path, seed: int) -> None:
        self.linker, self.work = linker, Path(tempfile.mkdtemp(prefix="host-check-"))
        self.generator = Generator(seed, linker, parts, self.work)
        self.link = self.generator.generate()
        self.said = ""

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(words, cwd=self.work, capture_output=True, text=True, errors="replace")

    def links(self, *command: str) -> bool:
        (self.work / "app").unlink(missing_ok=True)
        done = self.run(*command)
        self.said = done.stderr
        return done.returncode == 0

    def works(self, *command: str) -> bool:
        return self.links(*command) and self.registers_all()

    def registers_all(self) -> bool:
        """NVIDIA's device link counts its calls, so a module that calls twice can hide one that never does. One that
        has joined libraries waits for each copy of a module, and fails at start-up without one."""
        done = self.run("./app")
        if b'"is_joined":true' in (self.work / "app").read_bytes():
            return done.returncode == 0
        fatbins = [re.findall("kernel .*", text) for text in done.stdout.split("fatbin ")]
        return done.returncode == 0 and all(len(set(kernels)) == len(kernels) for kernels in fatbins)

    def files(self) -> dict[Path, int]:
        return {path: path.stat().st_ctime_ns for path in self.work.iterdir()}

    def require_verdict(self, works: bool, *subject: str) -> None:
        before = self.files()
        verdict = self.run(self.linker, "--check", *subject)
        if self.files() != before:
            raise Fault("--check changed a file")
        errors = re.findall("error   : (.*)", verdict.stderr)
        # Two copies of a module can both be registered. tools/library-check judges what becomes of their state.
        if works and errors and all(" may share the state of " in error for error in errors):
            return
        if verdict.returncode != (0 if works else 255):
            raise Fault(f"works: {works}, and --check {subject[0]} says: {verdict.stderr}{verdict.stdout}")

    def all_but_device_code(self) -> list[object]:
        """What the program registers, what it tells the loader, and the order and the sections of its functions."""
        dynamic = re.findall(r"\((?:NEEDED|RPATH|RUNPATH)\).*", self.run("readelf", "-d", "app").stdout)
        exported = {name for name in self.run("nm", "-Dj", "app").stdout.split() if "__fatbinwrap" not in name}
        rows = [line.split("|") for line in self.run("nm", "-n", "--format=sysv", "app").stdout.splitlines()]
        layout = [(row[0], row[6]) for row in rows if len(row) == 7 and "FUNC" in row[3] and "UND" not in row[6]]
        layout = [(name, section) for name, section in layout if "__nvlink_rs_slimmed" not in name]
        return [self.run("./app").stdout, dynamic, exported, layout]

    def with_host_link(self, *options: str) -> list[object] | None:
        if not self.links(self.linker, *options, "--host-link", *self.link.command):
            if (self.work / "app").exists():
                raise Fault("--host-link fails, and leaves an output")
            return None
        if not self.registers_all():
            raise Fault(f"--host-link {options} succeeds, and a kernel is not registered")
        for path in self.work.glob("own.*"):
            if re.search(r"/nvlink-rs-\w{6}/", path.read_text()):
                raise Fault(f"{path.name} names a temporary file")
        self.require_verdict(True, "app")
        return self.all_but_device_code()

    def works_with_nvcc(self) -> bool:
        nvcc, (driver, *rest) = str(jobs.toolkit("13.0") / "bin/nvcc"), self.link.command
        done = self.run(nvcc, "-arch=sm_90", "-Xcompiler=-fPIC", "-dlink", *self.link.device_inputs, "-o", "nvcc.o")
        return done.returncode == 0 and self.works(driver, "nvcc.o", *rest)

    def outcome(self) -> str:
        works = self.works(*self.link.command)
        lacks_host_code = re.search(r"undefined (?:reference to|symbol:) .*\brun\d", self.said)
        self.require_verdict(works, *self.link.command)
        if (self.work / "app").exists():
            self.require_verdict(works, "app")
        usual, said = self.with_host_link(), self.said
        slim = self.with_host_link("--slim")
        if slim != usual:
            raise Fault(f"--slim changes more than the device code: {self.said}")
        if usual is not None:
            return WORKS if works else MENDED
        # nvcc takes every member with device code, which can make up for archives in the wrong order.
        if lacks_host_code:
            return LACKS_HOST_CODE
        if works or self.works_with_nvcc():
            raise Fault(f"--host-link fails a link that can work: {said}")
        return BROKEN


def attempt(linker: str, parts: Path, seed: int) -> str:
    trial = Attempt(linker, parts, seed)
    try:
        outcome = trial.outcome()
    except Fault as fault:
        return f"FAIL {seed}: {fault}\n    cd {trial.work} && {shlex.join(trial.link.command)}"
    shutil.rmtree(trial.work)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker", type=os.path.abspath)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    build_parts(parts := Path(tempfile.mkdtemp(prefix="host-check-parts-")))
    seeds = range(options.seed, options.seed + options.count)
    outcomes, failures = run_and_report(partial(attempt, options.linker, parts), seeds, OUTCOMES)
    if not failures:
        shutil.rmtree(parts)
    return bool(failures) or not all(outcomes[kind] for kind in (WORKS, BROKEN, MENDED))
