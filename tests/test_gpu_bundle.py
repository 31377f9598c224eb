"""All of tools/gpu-check that needs no GPU."""

import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import OURS, ROOT, needs, run


@pytest.mark.extended
def test_bundle_is_whole_wherever_it_is_put():
    needs("clang", "ld.lld", "ld.gold")
    assert run(ROOT / "tools/gpu-check", OURS, "made", "--case=calls").stdout.startswith("25 pairs")
    shutil.move("made", "moved")
    done = subprocess.run(["moved/run"], capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    cells = [cell.strip() for row in done.stdout.splitlines()[1:-1] for cell in row.split("|")[1:]]
    # Without a GPU each program gets as far as its first call to the runtime.
    assert len(cells) == 50 and all(cell == "PASS" or cell.startswith("status 1: FAIL: ") for cell in cells), (
        done.stdout
    )
    assert (done.returncode == 0) == ("PASS" in cells)
    assert run(OURS, "--check", "moved/programs/calls-lto/ours", "--gpu=sm_90").stdout.count("by nvlink-rs") == 1
    assert "slimmed" in run(OURS, "--check", "moved/programs/calls-slim/ours").stdout
    for name in ("calls-pruned", "calls-lz4", "no-rdc-pruned", "no-rdc-lz4"):
        run(OURS, "--check", f"moved/programs/{name}/nvlink", "--gpu=sm_75,sm_90")
        run(OURS, "--check", f"moved/programs/{name}/ours", "--gpu=sm_90")
        run(OURS, "--check", f"moved/programs/{name}/ours", "--gpu=sm_75", status=255)
    assert "by nvlink;" in run(OURS, "--check", "moved/programs/calls-plain/nvlink", "--gpu=sm_90").stdout


@pytest.mark.parametrize(("ours", "status"), [("echo PASS", 0), ("echo FAIL", 1), ("echo PASS; kill -SEGV $$", 1)])
def test_verdict(ours, status):
    shutil.copy(ROOT / "tools/kit/judging/gpu-run", "run")
    for name, script in {
        "a/nvlink": "echo PASS",
        "a/ours": "echo PASS",
        "b/nvlink": "echo PASS",
        "b/ours": ours,
    }.items():
        (path := Path("programs", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
    assert f"{2 - status} passed, {status} failed" in run("./run", status=status).stdout
