"""Give NVIDIA's nvlink and LINKER the same random command lines, right and wrong, and compare.

Compared byte for byte: exit status, standard output, standard error (the candidate may add `note`
lines, and indented lines after them) and the option string recorded in .note.nv.tkinfo.

If LINKER ends in .exe, it and nvlink.exe run under wine, and Windows's names of files are among the arguments.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from kit.elf import Elf
from kit.generating import coff
from kit.places import WINDOWS, WINE, toolkit

SOURCES = {
    "a.cu": "extern __device__ int scale(int); __device__ int counter = 3;\n"
    "__global__ void first(int* p) { *p = scale(*p) + counter; } __global__ void second() {}\n"
    "void run(int* p) { first<<<1, 1>>>(p); }\n",
    "b.cu": "__device__ int scale(int x) { return 3 * x; }\n",
}
SWITCHES = """--debug -g -disable-infos --disable-warnings -w -dlto -lto -emit-ptx -extrawarn -ignore-host-info -use-host-info
-keep-system-libraries -preserve-relocs --relocatable-link -r -report-arch -suppress-arch-warning -suppress-debug-info
--suppress-stack-size-warning --verbose -v -Werror --shared --reserve-null-pointer --dont-reserve-null-pointer
--allow-undefined-globals --force-rela --force-partial-lto --force-whole-lto --fdcmpt --uumn --no-opt --verbose-keep""".split()
NUMBERS = ["64", "32", "0", "-1", "0x40", "0100", "+7", "2147483647", "4294967296", "1e3", "7x", " 8", ""]
WORDS = ["first", "a,b", "a,,b", ",", "x=y", "two words", '"a,b"', "a\\,b", "[a,b]", '"open', "-g", "é", ""]
TRUTH = ["true", "false", "TRUE", "1", "0", "yes", ""]
VALUES = {
    "--arch -arch": ["sm_90", "sm_90a", "sm_80", "sm_70", "SM_90", "compute_90", "lto_90", "90", ""],
    "--cpu-arch -cpu-arch": ["X86_64", "AARCH64", "unknown", "x86_64"],
    "--machine -m --maxrregcount -maxrregcount -split-compile --split-compile-extended --syscall-const-offset": NUMBERS,
    "--library -l --library-path -L -Xptxas --Xnvvm -Xlinker -kernels-used --variables-used --host-ccbin": WORDS,
    "-device-stack-protector --verbose-tkinfo --enable-extended-smem --disable-smem-reservation": TRUTH,
    "--Ofast-compile -Ofc": ["0", "min", "max", "fast"],
    "--cuda-api-version": ["13.0", "13.9", "12.4", "13", "x"],
    "--output-file -o": ["out.cubin"],
    "--tool-name": ["ld.gpu"],
}
# Ways to name the second object, or not quite. The directory `lib s` holds b.lib and a copy of b.o.
WINDOWS_INPUTS = [
    [r".\b.o"],
    [r"lib s\b.o"],
    ["lib s/b.lib"],
    [r"LIB S\\B.O"],
    ["b.lib"],
    ["b.LIB"],
    ["-Llib s", "b.lib"],
    ["-Llib s\\", "-lb"],
    [r"-L.\lib s", "-lb.lib", "kernel32.lib"],
    [r"no\b.lib"],
    ['"b.o"'],
    [r"b\".o"],
    ["é.o"],
    ["b.o", "-ghls"],
]
# That of wine, in which nvlink.exe reads and prints.
CODE_PAGE = "cp1252"


def option(rng: random.Random) -> list[str]:
    if rng.random() < 0.45:
        words = [rng.choice(SWITCHES) + ("=true" if rng.random() < 0.04 else "")]
    else:
        names = rng.choice(list(VALUES))
        name, values = rng.choice(names.split()), VALUES[names]
        value = values[0] if rng.random() < 0.5 else rng.choice(values)
        words = rng.choices([[name, value], [f"{name}={value}"], [name + value], [name]], [9, 9, 2, 1])[0]
    if rng.random() < 0.04:
        words[0] = rng.choice(["-" + words[0], words[0][1:], words[0][:-1], "--no-" + words[0].lstrip("-")])
    return words


def command_line(rng: random.Random, is_windows: bool = False) -> tuple[list[str], str]:
    """The arguments, and the text of the options file that they may name."""
    groups = [group for group in (["-arch=sm_90"], ["a.o"], ["b.o"], ["-o", "out.cubin"]) if rng.random() < 0.98]
    if is_windows and ["b.o"] in groups and rng.random() < 0.5:
        groups[groups.index(["b.o"])] = rng.choice(WINDOWS_INPUTS)
    groups += [option(rng) for _ in range(rng.randint(1, 4))]
    rng.shuffle(groups)
    text = ""
    if rng.random() < 0.25:
        cut = rng.randint(1, len(groups))
        gap = rng.choice([" ", "\n", "\r\n", "\t", "  \n\n"])
        text = gap.join(
            f'"{word}"' if " " in word or rng.random() < 0.1 else word for group in groups[:cut] for word in group
        )
        groups[:cut] = [rng.choice([["-optf", "options"], ["--options-file=options"]])]
    return [word for group in groups for word in group], text


def recorded_options(output: Path) -> bytes | None:
    if not output.exists():
        return None
    note = Elf(output.read_bytes()).named(".note.nv.tkinfo")
    start = 48 + struct.unpack_from("<I", note, 44)[0]
    return note[start : note.index(0, start)]


def observe(linker: str, arguments: list[str], work: Path, encoding: str = "utf-8") -> tuple[object, ...]:
    (work / "out.cubin").unlink(missing_ok=True)
    if linker.endswith(".exe"):
        command, program = ["wine", linker, *arguments], str(WINE)
    else:
        command, program = ["nvlink", *arguments], linker
    done = subprocess.run(
        command, executable=program, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
    )
    streams = [re.sub(rb"(?m)^\S+ note\b.*\n(?:[ \t].*\n)*", b"", text) for text in (done.stdout, done.stderr)]
    streams = [text.decode(encoding, "surrogateescape").encode("utf-8", "surrogateescape") for text in streams]
    return done.returncode, *streams, None if done.returncode else recorded_options(work / "out.cubin")


def is_known_on_windows(want: tuple[object, ...], got: tuple[object, ...]) -> bool:
    """Those that docs/windows.md lists."""
    is_relocatable = got[0] == 0 and " -r " in str(got[3])
    # With -v, the executable that nvlink.exe writes in its place lacks the kernel that nothing launches.
    lacks_kernel = want[2:] == got[2:] and "_Z6secondv" in str(got[1]) and "_Z6secondv" not in str(want[1])
    ignores_r = is_relocatable and ("Undefined reference" in str(want[1]) or lacks_kernel)
    names_other_error = "Could not open input file" in str(want[1]) and "Invalid argument for option" in str(got[1])
    return ignores_r or names_other_error


def prepare_for_windows(linker: str, work: Path) -> str:
    """Gives a copy of the linker under nvlink's name, with which its messages start."""
    for name in ("a.o", "b.o"):
        coff.convert(work / name, work / name)
    (work / "lib s").mkdir()
    shutil.copy(work / "b.o", work / "lib s")
    shutil.copy(work / "b.o", work / "é.o")
    coff.library(work / "lib s/b.lib", [work / "b.o"])
    return str(shutil.copy(linker, work / "nvlink.exe"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=2000)
    options = parser.parse_args()
    rng, passed, failed, linked = random.Random(options.seed), 0, 0, 0
    known = 0
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        for name, source in SOURCES.items():
            (work / name).write_text(source)
        subprocess.run([f"{toolkit()}/bin/nvcc", "-arch=sm_90", "-dc", *SOURCES], cwd=work, check=True)
        is_windows = options.linker.endswith(".exe")
        linker, reference, encoding = os.path.abspath(options.linker), f"{toolkit()}/bin/nvlink", "utf-8"
        if is_windows:
            linker = prepare_for_windows(linker, work)
            reference, encoding = f"{toolkit(WINDOWS)}/bin/nvlink.exe", CODE_PAGE
        for _ in range(options.count):
            arguments, text = command_line(rng, is_windows)
            (work / "options").write_bytes(text.encode(encoding))
            want = observe(reference, arguments, work, encoding)
            if is_windows and want == (1, b"", b"", None):
                # About one run in a thousand under wine ends without a word.
                want = observe(reference, arguments, work, encoding)
            if want[0] not in (0, 1, 255):
                continue  # the reference crashed
            got = observe(linker, arguments, work)
            if is_windows and is_known_on_windows(want, got):
                known += 1
                continue
            passed, failed, linked = passed + (got == want), failed + (got != want), linked + (want[0] == 0)
            if got != want and failed <= 15:
                print(
                    f"FAIL {shlex.join(arguments)}{f'  [options: {text!r}]' if text else ''}\n  want {want}\n  got  {got}"
                )
    print(
        f"the reference accepted {linked} of the command lines\n{passed} passed, {failed} failed, {known} known differences"
    )
    return bool(failed or not passed)
