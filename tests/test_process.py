"""The command among other processes: signals, make's jobserver, and a terminal."""

import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import OURS, PTX_HEADER, TOOLKIT, link, needs, run

from kit.generating import jobs


def stand_in_ptxas(script, inputs=1):
    """Gives the arguments of a link whose ptxas first runs `script`."""
    Path("ptxas").write_text(f'#!/bin/sh\n{script}\nexec {TOOLKIT}/bin/ptxas "$@"\n')
    Path("ptxas").chmod(0o755)
    for at in range(inputs):
        Path(f"{at}.ptx").write_text(f"{PTX_HEADER}.visible .entry k{at}() {{ ret; }}")
    return ["--ptxas=./ptxas", *(f"{at}.ptx" for at in range(inputs))]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_leaves_nothing_behind(number):
    arguments = stand_in_ptxas("touch started/$$; exec sleep 60", 2)
    for name in ("started", "temporary"):
        os.mkdir(name)
    os.mkfifo("tokens")
    tokens = os.open("tokens", os.O_RDWR | os.O_NONBLOCK)
    os.write(tokens, b"+++")
    before = sorted(os.listdir())
    environment = os.environ | {"TMPDIR": "temporary", "MAKEFLAGS": "-j4 --jobserver-auth=fifo:tokens"}
    command = [OURS, "-arch=sm_90", *arguments, "--fatbin=out"]
    linker = subprocess.Popen(command, env=environment, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    while len(os.listdir("started")) < min(2, len(os.sched_getaffinity(0))):
        assert linker.poll() is None
        time.sleep(0.01)
    linker.send_signal(number)
    assert linker.wait(30) == -number
    assert os.read(tokens, 9) == b"+++" and sorted(os.listdir()) == before and os.listdir("temporary") == []
    assert [pid for pid in os.listdir("started") if Path("/proc", pid).exists()] == []


def make_of(version):
    if f"Make {version}" in run("make", "--version").stdout:
        return shutil.which("make")
    prefix = jobs.CACHE / f"make-{version}"
    if not (prefix / "bin/make").exists():
        needs("micromamba")
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"make={version}")
    return prefix / "bin/make"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
@pytest.mark.parametrize("version", ["4.3", "4.4"])
def test_threads_under_make(version):
    # Each run waits a while for the other, and records how many it saw.
    script = "touch run.$$; for _ in 1 2 3 4 5 6 7 8; do [ $(ls run.* | wc -l) = 2 ] || sleep 0.2; done; ls run.* | wc -l >> seen; sleep 0.5; rm run.$$"
    command = f"{OURS} -arch=sm_90 -o out.cubin {' '.join(stand_in_ptxas(script, 2))}"
    Path("Makefile").write_text(
        f"plain: ; {command}\nmarked: ; +{command}\ncrowded: marked busy\nbusy: ; while [ ! -e out.cubin ]; do sleep 0.1; done\n"
    )
    for arguments, most in [("-j8 plain", "2"), ("-j8 marked", "2"), ("-j2 busy crowded", "1")]:
        assert run(make_of(version), *arguments.split(), timeout=60).stderr == ""
        assert max(Path("seen").read_text().split()) == most, arguments
        run("rm", "seen", "out.cubin")


def test_our_heap_settings_do_not_reach_ptxas():
    link(*stand_in_ptxas("env > environment; grep THP /proc/self/status > status"), env={"PATH": os.defpath})
    assert "hugetlb" not in Path("environment").read_text()
    assert Path("status").read_text() in Path("/proc/self/status").read_text()


ADOPT_AND_COUNT = """
import ctypes, os, subprocess, sys
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
subprocess.run(sys.argv[1:], check=True, capture_output=True)
try:
    while True:
        print(os.wait()[1])
except ChildProcessError:
    pass
"""


def test_no_process_outlives_a_large_link():
    Path("a.ptx").write_text(f"{PTX_HEADER}.visible .global .b8 table[{32 << 20}] = {{1}};")
    assert (
        run(sys.executable, "-c", ADOPT_AND_COUNT, OURS, "-arch=sm_90", "a.ptx", "-o", "out.cubin", timeout=60).stdout
        == ""
    )


def test_progress_on_a_terminal():
    reader, terminal = pty.openpty()
    subprocess.run(
        [OURS, "-arch=sm_90", "-o", "o", "--threads=1", *stand_in_ptxas("sleep 0.4", 2)],
        stderr=terminal,
        env={"PATH": os.defpath},
        check=True,
    )
    shown = os.read(reader, 4096)
    assert b"compiling PTX 2/2" in shown and shown.endswith(b"\r\x1b[K")
