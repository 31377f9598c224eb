"""Try --check and --host-link on random host links, whose programs run under a runtime that only records.

--check must fail exactly when the link fails or a kernel is not registered. --host-link must mend each link that lacks
only its device link, and --slim must change nothing that the program registers.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from kit.generating.host_links import Generator, build_parts

WORKS, BROKEN, MENDED = "work", "broken", "mended"


def attempt(linker: str, parts: Path, seed: int) -> str:
    work = Path(tempfile.mkdtemp(prefix="nvlink-rs-host-"))
    generator = Generator(seed, linker, parts, work)
    command, modules, has_device_link = generator.generate()

    def run(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(words, cwd=work, capture_output=True, text=True, errors="replace")

    def registered(*link: str) -> str | None:
        """What the program prints, if it links and finds all its kernels."""
        (work / "app").unlink(missing_ok=True)
        done = run("./app") if run(*link).returncode == 0 else None
        return done.stdout if done and done.returncode == 0 else None

    def failure(what: str) -> str:
        return f"FAIL {seed}: {what}\n    cd {work} && {shlex.join(command)}"

    before = sorted(work.iterdir())
    verdict = run(linker, "--check", *command)
    if sorted(work.iterdir()) != before:
        return failure("--check wrote a file")
    outcome = WORKS if registered(*command) is not None else BROKEN
    if verdict.returncode != (0 if outcome == WORKS else 255):
        return failure(f"the program is {outcome}, and --check says: {verdict.stderr}{verdict.stdout}")
    if (work / "app").exists() and (verdict := run(linker, "--check", "app")).returncode != (
        0 if outcome == WORKS else 255
    ):
        return failure(f"the program is {outcome}, and --check app says: {verdict.stderr}{verdict.stdout}")
    lacks_host_code = re.search(
        r"\brun\d", " ".join(re.findall(r"undefined (?:reference to|symbol:) .*", run(*command).stderr))
    )
    explicit = [] if has_device_link or lacks_host_code else generator.device_link("explicit.o", modules, "hidden")
    if outcome == WORKS or explicit and registered(command[0], *explicit, *command[1:]) is not None:
        usual, slim = (registered(linker, *option, "--host-link", *command) for option in ([], ["--slim"]))
        if usual is None or slim != usual:
            return failure("--host-link gives no working program" if usual is None else "--slim changes the program")
        outcome = WORKS if outcome == WORKS else MENDED
    shutil.rmtree(work)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker", type=os.path.abspath)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    build_parts(parts := Path(tempfile.mkdtemp(prefix="nvlink-rs-parts-")))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = Counter(
            pool.map(partial(attempt, options.linker, parts), range(options.seed, options.seed + options.count))
        )
    failures = [text for text in outcomes if text not in (WORKS, BROKEN, MENDED)]
    print(
        *failures,
        f"{outcomes[WORKS]} work, {outcomes[MENDED]} mended by --host-link, {outcomes[BROKEN]} broken otherwise, {len(failures)} failed",
        sep="\n",
    )
    if not failures:
        shutil.rmtree(parts)
    return bool(failures) or not all(outcomes[kind] for kind in (WORKS, BROKEN, MENDED))
