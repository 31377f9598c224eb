"""The scripts of tests/scripted: host links that once went wrong. Each holds if it ends with status 0."""

import os
import shutil

import pytest
from conftest import OURS, ROOT, TOOLKIT, cases, needs, run

QUICK = """any-driver as-needed-drops-module ccache-stale-under-shadow check-hwcaps check-overwrites-side-outputs
    check-symbol-versions clang-new-driver-lost command-lines device-definer-depends-on-linker exported-kernel-dropped
    failed-trial-ignored member-bound-to-shared-library member-choice plain-link-refused runs-without-modules
    slim-record-gc-sections slim-shadow-ignores-nodlink"""
NEEDS = {"ccache-stale-under-shadow": ["ccache"], "device-definer-depends-on-linker": ["ld.gold"]}


@pytest.mark.parametrize("case", cases(QUICK.split(), sorted(os.listdir(ROOT / "tests/scripted"))))
def test_reported_case(case):
    needs(*NEEDS.get(case, []))
    shutil.copytree(ROOT / "tests/scripted" / case, "case")
    places = {"LINKER": OURS, "CUDA": TOOLKIT, "PROJECT": ROOT, "TOOLS": ROOT / "tests/host"}
    run("bash", "-eu", "run.sh", cwd="case", env=os.environ | {name: str(path) for name, path in places.items()})
