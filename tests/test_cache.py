"""The cache of compile results: what its key covers, and that trouble with it costs only time."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import (
    LTO,
    OURS,
    PTX_HEADER,
    SOURCES,
    TOOLKIT,
    counts,
    link,
    run,
)

from kit.generating import jobs

KERNEL = ".visible .entry k(.param .u64 p) {{ .reg .u64 a; ld.param.u64 a, [p]; st.u32 [a], {}; }}"


def is_hit(*arguments, **options):
    found = counts(*arguments, **options)
    assert found
    return not any(compiled for _, compiled in found.values())


def entries():
    return list(Path("cache/v1").iterdir())


@pytest.fixture
def ptx():
    Path("a.ptx").write_text(PTX_HEADER + KERNEL.format(1))
    assert not is_hit("a.ptx") and is_hit("a.ptx")


@pytest.fixture(scope="session")
def built_lto(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lto")
    (directory / "other.cu").write_text(
        "__global__ void other(float* p) { *p /= p[2]; }\nvoid go() { other<<<1, 1>>>(0); }"
    )
    run("nvcc", "-arch=lto_90", "-dc", "other.cu", *SOURCES, cwd=directory)
    return directory


@pytest.fixture
def lto(built_lto):
    shutil.copytree(built_lto, ".", dirs_exist_ok=True)
    arguments = [*LTO, "main.o", "scale.o", "other.o"]
    assert counts(*arguments)["whole program"] == (0, 1) and counts(*arguments) == {"LTO result": (1, 0)}
    return arguments


def test_key_covers_the_content_but_not_the_name(ptx):
    shutil.copy("a.ptx", "b.ptx")
    assert is_hit("b.ptx")
    Path("a.ptx").write_text(PTX_HEADER + KERNEL.format(2))
    assert not is_hit("a.ptx")


def test_key_covers_options_and_target(ptx):
    for option in ["-Xptxas=-O0", "-maxrregcount=24", "-g", "-device-stack-protector=true"]:
        assert not is_hit("a.ptx", option), option
    assert not is_hit("a.ptx", arch="sm_90a")


def test_key_covers_the_source_files_that_line_information_names():
    Path("a.ptx").write_text(f'{PTX_HEADER}.visible .entry k() {{ .loc 1 2 3\nret; }}\n.file 1 "a.cu"\n')
    for text in ("short", "and longer"):
        Path("a.cu").write_text(text)
        assert not is_hit("a.ptx") and is_hit("a.ptx")


def test_key_covers_the_assembler_and_a_wrapper_is_not_cached(ptx):
    assert not is_hit("a.ptx", f"--ptxas={jobs.toolkit('13.5')}/bin/ptxas")
    Path("script").write_text(f'#!/bin/sh\n# Ptx optimizing assembler\nexec {TOOLKIT}/bin/ptxas "$@"\n')
    Path("script").chmod(0o755)
    Path("program.c").write_text(
        f'#include <unistd.h>\nint main(int, char **words) {{ execv("{TOOLKIT}/bin/ptxas", words); }}'
    )
    run("c++", "program.c", "-o", "program")
    for wrapper in ["script", "script", "program", "program"]:
        assert not is_hit("a.ptx", f"--ptxas=./{wrapper}")


def test_lto_key_covers_each_part(lto):
    newer = jobs.toolkit("13.5")
    changes = [
        ["--thin-lto"],
        ["-Xnvvm=-ftz=1"],
        ["-Xptxas=-O1"],
        ["-maxrregcount=24"],
        ["--kernels-used=other"],
        ["--ignore-host-info"],
    ]
    changes += [["--force-partial-lto"], [f"--ptxas={newer}/bin/ptxas"], [f"--cuda-home={newer}"]]
    for change in changes:
        assert not is_hit(*lto, *change), change
    assert not is_hit(*lto, arch="sm_100")


def test_hit_repeats_warnings_under_the_new_name():
    for name in ("a.ptx", "b.ptx"):
        Path(name).write_text(PTX_HEADER + ".visible .entry k() .minnctapersm 2 { ret; }")
        assert "minnctapersm" in link(name, "--cache-dir=cache").stderr
    assert is_hit("b.ptx")


@pytest.mark.parametrize("damage", ["cut", "flip", "empty", "swap", "writable", "pipe"])
def test_damaged_entry_is_compiled_again(ptx, damage):
    stored = {path: path.read_bytes() for path in entries()}
    for (path, data), other in zip(stored.items(), reversed(stored.values()), strict=True):
        flipped = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
        path.write_bytes({"cut": data[:-1], "flip": flipped, "empty": b"", "swap": other}.get(damage, data))
        if damage == "writable":
            path.chmod(0o666)
        elif damage == "pipe":
            path.unlink()
            os.mkfifo(path)
    assert not is_hit("a.ptx") and is_hit("a.ptx")


def test_entries_are_private(ptx):
    assert {path.stat().st_mode & 0o077 for path in [Path("cache"), Path("cache/v1"), *entries()]} == {0}


@pytest.mark.parametrize("directory", ["/proc/self/cache", "a.ptx"])
def test_unusable_directory(ptx, directory):
    assert counts("a.ptx", cache=[f"--cache-dir={directory}"]) == {"PTX module": (0, 1)}


def test_entry_that_cannot_be_stored(ptx):
    for path in entries():
        path.unlink()
        path.mkdir()
    for _ in range(2):
        assert not is_hit("a.ptx") and not [*Path("cache/v1").glob("new-*")]


def test_parallel_and_killed_links_share_it(lto):
    shutil.rmtree("cache")
    links = [subprocess.Popen([OURS, "-arch=sm_90", *lto, "--cache-dir=cache", "-o", f"{at}.cubin"]) for at in range(5)]
    while not Path("cache/v1").exists():
        assert any(each.poll() is None for each in links)
    links[4].kill()
    assert [each.wait() for each in links][:4] == [0] * 4
    assert {Path(f"{at}.cubin").read_bytes() for at in range(4)} == {Path("out.cubin").read_bytes()}
    assert is_hit(*lto)


def test_oldest_entries_are_pruned(ptx):
    old, stray = Path("cache/v1", "0" * 64), Path("cache/v1/notes.txt")
    for path in (old, stray):
        path.write_bytes(bytes(1 << 20))
        os.utime(path, (1, 1))
    link("a.ptx", "-g", "--cache-dir=cache", "--cache-size=1")
    assert not old.exists() and stray.exists() and is_hit("a.ptx")


def test_ways_to_switch_it_on(ptx):
    assert counts("a.ptx", cache=[]) == {}
    assert is_hit("a.ptx", cache=[], env=os.environ | {"NVLINK_RS_CACHE_DIR": "cache"})
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, "--cache-dir=cache")
    assert is_hit("a.ptx", cache=[], linker="cuda/bin/nvlink")
    assert "ptxas (cached)" in link("a.ptx", "--cache-dir=cache", "--time=-").stdout
