"""Builds a release, writes the licence notices of all that it contains beside it, and prints that directory.

Usage: cargo_build.py CARGO_COMMAND [ARGUMENT...]
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICES = "THIRD-PARTY-NOTICES"
PREFACE = """nvlink-rs contains the following libraries, each under its own licence. It also contains Rust's standard
library, Copyright (c) The Rust Project Contributors, under the MIT licence or Apache-2.0.
"""


def cargo(*arguments: str) -> list[str]:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, encoding="utf-8").splitlines()


def notices(crates: set[Path], target: list[str]) -> str:
    """`crates` also has those that only the build runs."""
    tree = cargo("tree", *target, "--edges=normal,no-proc-macro", "--prefix=none", "--format={p}|{l}|{r}")
    rows = {tuple(line.removesuffix(" (*)").split("|")) for line in tree[1:]}
    text = PREFACE
    for package, licence, home in sorted(rows):
        folder = next(crate for crate in crates if crate.name in (package.replace(" v", "-"), package.split()[0]))
        files = [
            path
            for pattern in ("LICEN[CS]E*", "license-*", "COPYING*", "NOTICE*", "zstd/LICENSE")
            for path in sorted(folder.glob(pattern))
        ]
        text += f"\n{'=' * 78}\n{package}: {licence} {home}\n"
        text += "".join(
            f"\n--- {path.relative_to(folder)}\n\n{path.read_text('utf-8')}"
            for path in dict.fromkeys(files)
            if path.is_file()
        )
    return text


def build(command: list[str]) -> Path:
    """Where the files go depends on cargo's settings, so cargo is asked."""
    lines = cargo(*command, "--release", "--message-format=json-render-diagnostics")
    artifacts = [message for message in map(json.loads, lines) if message["reason"] == "compiler-artifact"]
    built = next(Path(artifact["executable"]).parent for artifact in artifacts if artifact["executable"])
    # zigbuild takes a version of glibc after the target, which cargo itself does not know.
    target = [word.split(".")[0] for word in command if word.startswith("--target=")]
    crates = {Path(artifact["manifest_path"]).parent for artifact in artifacts}
    (built / NOTICES).write_text(notices(crates, target), "utf-8")
    return built


if __name__ == "__main__":
    print(build(sys.argv[1:]))
