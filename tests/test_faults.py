"""A link that fails leaves no partial file and no stray one, and damages nothing."""

import json
import os
import resource
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from conftest import OURS, PTX_HEADER, link, run


@pytest.fixture
def untouched(objects):
    """Asserts that the directory, with an earlier output in it, ends as it began."""

    def snapshot():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    Path("out.cubin").write_text("earlier")
    before = snapshot()
    yield objects
    assert snapshot() == before


def limit(kind, amount, ignored=None):
    def apply():
        resource.setrlimit(kind, (amount, amount))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if ignored:
            signal.signal(ignored, signal.SIG_IGN)

    return {"preexec_fn": apply}


@pytest.mark.parametrize("ignored", [None, signal.SIGXFSZ])
def test_no_room_for_the_output(untouched, ignored):
    full = limit(resource.RLIMIT_FSIZE, 1000, ignored)
    assert "Could not write output file 'out.cubin'" in link(*untouched, status=1, **full).stderr


@pytest.mark.parametrize("directory", ["missing", "/proc/self"])
def test_unwritable_second_output(untouched, directory):
    assert (
        "Could not open output file" in link(*untouched, f"--register-link-binaries={directory}/r.c", status=1).stderr
    )


def test_output_that_is_an_input(untouched):
    assert "is also an input" in run(OURS, "-arch=sm_90", *untouched, "-o", "./scale.o", status=1).stderr


def test_failed_link(untouched):
    link("main.o", status=255)


def test_devices_and_pipes_as_the_output(objects):
    link(*objects)
    run(OURS, "-arch=sm_90", *objects, "-o", "/dev/null")
    assert Path("/dev/null").is_char_device()
    assert "No space left" in run(OURS, "-arch=sm_90", *objects, "-o", "/dev/full", status=1).stderr
    os.mkfifo("pipe")
    writer = subprocess.Popen([OURS, "-arch=sm_90", *objects, "-o", "pipe"])
    assert Path("pipe").read_bytes() == Path("out.cubin").read_bytes() and writer.wait() == 0


def test_pipe_as_an_input():
    os.mkfifo("pipe.o")
    assert "not a regular file" in link("pipe.o", status=1).stderr


def test_closed_standard_streams(objects):
    link(*objects)
    wanted = Path("out.cubin").read_bytes()
    link(*objects, "--map=-", "--time-phases", preexec_fn=lambda: os.closerange(1, 3))
    assert Path("out.cubin").read_bytes() == wanted


def test_threads_cannot_be_created(objects):
    Path("empty.o").touch()
    no_stack = {"env": {"RUST_MIN_STACK": str(1 << 46)}, **limit(resource.RLIMIT_AS, 1 << 30)}
    link(*objects, *["empty.o"] * 40, "--threads=4", **no_stack)


@pytest.mark.parametrize(("script", "wanted"), [("echo broken >&2; exit 3", "broken"), ("kill -9 $$", "SIGKILL")])
def test_ptxas_fails_or_is_killed(script, wanted):
    Path("ptxas").write_text(f"#!/bin/sh\n{script}\n")
    Path("ptxas").chmod(0o755)
    Path("a.ptx").write_text(PTX_HEADER)
    assert wanted in link("a.ptx", "--ptxas=./ptxas", status=1, env={"TMPDIR": os.getcwd()}).stderr
    assert sorted(os.listdir()) == ["a.ptx", "ptxas"]


def test_cut_member_is_named(objects):
    Path("scale.o").write_bytes(Path("scale.o").read_bytes()[:2000])
    run("ar", "rcS", "lib.a", "scale.o")
    assert "'lib.a:scale.o' is malformed" in link("main.o", "lib.a", status=1).stderr


@pytest.mark.parametrize("size", [1 << 30, 1 << 50])
def test_claimed_size_is_refused_before_allocating(objects, size):
    data = bytearray(Path("scale.o").read_bytes())
    struct.pack_into("<Q", data, data.index(b"\x50\xed\x55\xba") + 16 + 56, size)
    Path("scale.o").write_bytes(data)
    assert (
        "'scale.o' is malformed" in link(*objects, status=1, timeout=5, **limit(resource.RLIMIT_AS, 200 << 20)).stderr
    )


def test_thin_archive_that_holds_itself():
    Path("a.a").write_text(f"!<thin>\n{'a.a/':16}{0:<12}{0:<6}{0:<6}{644:<8}{68:<10}`\n")
    assert "nests more than 8" in link("a.a", status=1, timeout=5, **limit(resource.RLIMIT_AS, 200 << 20)).stderr


def test_deep_call_chain_on_a_small_stack():
    """Nothing recurses on the depth of the input."""
    depth = 3000
    functions = [f".visible .func f{n}() {{ {f'call.uni f{n - 1};' if n else ''} ret; }}\n" for n in range(depth)]
    Path("a.ptx").write_text(PTX_HEADER + "".join(functions) + f".visible .entry k() {{ call.uni f{depth - 1}; }}")
    run("ptxas", "-arch=sm_90", "-c", "-O0", "a.ptx", "-o", "a.cubin")
    done = link("a.cubin", "--why-live=f0", "--map=m", **limit(resource.RLIMIT_STACK, 128 << 10))
    assert "calls f0" in done.stdout


def test_hostile_names_stay_text():
    name = "a\"); $(touch x) `touch x`\n'.ptx"
    Path(name).write_text(PTX_HEADER + ".visible .func fXXX() { ret; }\n.visible .entry k() { call.uni fXXX; }")
    link(name, "--register-link-binaries=r.c", "--map=m.json")
    assert json.loads(Path("m.json").read_text())["kernels"][0]["file"] == name
    assert Path("r.c").read_text().splitlines()[1].removeprefix("DEFINE_REGISTER_FUNC(")[:-1].isidentifier()
    run("ptxas", "-arch=sm_90", "-c", f"./{name}", "-o", "a.cubin")
    Path("a.cubin").write_bytes(Path("a.cubin").read_bytes().replace(b"fXXX", b'f"\n;'))
    link("a.cubin", "--dot-file=g.dot")
    assert '"f\\"\\n;"' in Path("g.dot").read_text()
    run(OURS, "-ghls", "-Xlinker=$(touch x)", "-o", "script")
    assert not Path("x").exists()


def test_descriptors_as_the_output(objects):
    link(*objects)
    wanted, command = Path("out.cubin").read_bytes(), [OURS, "-arch=sm_90", *objects, "-o"]
    assert subprocess.check_output([*command, "/dev/stdout"]) == wanted
    with open("redirected", "w+b") as file:
        subprocess.run([*command, "/dev/stdout"], stdout=file, check=True)
        assert os.pread(file.fileno(), 1 << 20, 0) == wanted
    memory = os.memfd_create("cubin")
    run(*command, f"/proc/self/fd/{memory}", pass_fds=[memory])
    assert os.pread(memory, 1 << 20, 0) == wanted


@pytest.mark.parametrize("other_name", [os.link, os.symlink, shutil.copy])
def test_replaced_file_keeps_its_mode_and_names(objects, other_name):
    Path("other").write_bytes(bytes(1 << 20))
    Path("other").chmod(0o751)
    other_name("other", "out.cubin")
    link(*objects)
    assert Path("out.cubin").stat().st_mode & 0o777 == 0o751 and Path("out.cubin").stat().st_size < 1 << 20
    assert Path("other").samefile("out.cubin") == (other_name != shutil.copy)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--map=./out.cubin", "two outputs"),
        ("--nv-host=out.cubin", "also an input"),
        ("--time=/dev/full", "No space left"),
    ],
)
def test_side_file_that_cannot_be(untouched, option, cause):
    assert cause in link(*untouched, option, status=1).stderr


def test_junk_object_is_named(objects):
    Path("junk.o").write_text("12345678")
    done = subprocess.run([OURS, "-arch=sm_90", *objects, "junk.o", "-o", "o"], capture_output=True, text=True)
    assert "'junk.o'" in done.stderr
