"""Makes the zip archive and the wheel for 64-bit Windows: there with Microsoft's tools, or on Linux with MinGW-w64.

Usage: windows_packages.py DIRECTORY
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cargo_build
import wheel_backend
from cargo_build import NOTICES, ROOT

VERSION = wheel_backend.MANIFEST["version"]
IMPORT_LIBRARY = "nvlink_rs.dll.lib"
# Each toolchain makes two of these.
LIBRARIES = [IMPORT_LIBRARY, "nvlink_rs.lib", "libnvlink_rs.dll.a", "libnvlink_rs.a"]
# The programs contain the start-up code of MinGW-w64.
MINGW_LICENCE = Path("/usr/share/doc/mingw-w64-common/copyright")


def write_import_library(output: Path) -> None:
    """In the form of Microsoft's linker, for a DLL that MinGW has made."""
    exports = sorted(set(re.findall(r"\b(nvl_[a-z_]+)\(", (ROOT / "include/nvlink_rs.h").read_text("utf-8"))))
    definition = output.with_suffix(".def")
    definition.write_text("\n".join(["LIBRARY nvlink_rs.dll", "EXPORTS", *exports, ""]))
    subprocess.run(["lld-link", "/machine:x64", f"/def:{definition}", f"/out:{output}"], check=True)
    definition.unlink()


def fill(tree: Path, built: Path, notices: str) -> None:
    files = {
        "bin": [built / "nvlink-rs.exe", built / "nvlink_rs.dll"],
        "lib": [built / name for name in LIBRARIES if (built / name).exists()],
        "include": [ROOT / "include/nvlink_rs.h"],
        "share/doc/nvlink-rs": [
            ROOT / name for name in ("LICENSE-MIT", "LICENSE-APACHE", "README.md", "docs/windows.md")
        ],
    }
    for folder, paths in files.items():
        (tree / folder).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, tree / folder)
    if not (tree / "lib" / IMPORT_LIBRARY).exists():
        write_import_library(tree / "lib" / IMPORT_LIBRARY)
        notices += f"\n{'=' * 78}\nThe MinGW-w64 runtime\n\n{MINGW_LICENCE.read_text('utf-8')}"
    (tree / "share/doc/nvlink-rs" / NOTICES).write_text(notices, "utf-8")
    (tree / "lib/cmake/nvlink_rs").mkdir(parents=True)
    for template in (ROOT / "packaging").glob("*.cmake"):
        (tree / "lib/cmake/nvlink_rs" / template.name).write_text(template.read_text().replace("@VERSION@", VERSION))


def pack(built: Path, notices: str, directory: Path) -> None:
    """`built` holds what cargo has made."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as stage:
        tree = Path(stage, f"nvlink-rs-{VERSION}")
        fill(tree, built, notices)
        shutil.make_archive(str(directory / f"{tree.name}-x86_64-windows"), "zip", stage)
        command, library = tree / "bin/nvlink-rs.exe", tree / "bin/nvlink_rs.dll"
        wheel_backend.pack(command, library, tree / "share/doc/nvlink-rs" / NOTICES, "win_amd64", directory)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    release = cargo_build.build(["build"] if sys.platform == "win32" else ["build", "--target=x86_64-pc-windows-gnu"])
    pack(release, (release / NOTICES).read_text("utf-8"), Path(sys.argv[1]).absolute())
