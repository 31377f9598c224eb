"""Where the project, the cached inputs and NVIDIA's toolkits are."""

from __future__ import annotations

import os
import subprocess
from functools import cache
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent
ROOT = TOOLS.parent
TESTS = ROOT / "tests"
CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("CUDA_TOOLKIT_CACHE") or CACHE_HOME / "nvlink-rs")
WINE = TOOLS / "wine"
# The release, for `toolkit`, of the Windows programs.
WINDOWS = "13.0-windows"


@cache
def toolkit(release: str = "13.0") -> Path:
    """It is installed if it is missing."""
    return Path(subprocess.check_output([TOOLS / "cuda-toolkit", release], text=True).strip())


def windows_path(path: Path) -> str:
    """As a program under wine knows it."""
    return "Z:" + str(path.absolute()).replace("/", "\\")
