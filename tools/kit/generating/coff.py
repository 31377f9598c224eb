"""Makes Windows objects and libraries that hold the device code of nvcc's Linux objects.

nvcc.exe runs only beside Microsoft's compiler. Its objects have the same sections, as cudadevrt.lib shows.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path

from kit.elf import Elf

MINGW = "x86_64-w64-mingw32-"
NVCC_SECTION = re.compile(r"__nv_|\.nv")


def device_sections(elf: Path) -> dict[str, bytes]:
    return {
        section.name: section.data for section in Elf(elf.read_bytes()).sections if NVCC_SECTION.match(section.name)
    }


def assemble(sections: dict[str, bytes], output: Path, is_big: bool = False, symbols: tuple[str, ...] = ()) -> None:
    with tempfile.TemporaryDirectory() as directory:
        source = "".join(f".globl {symbol}\n{symbol}: ret\n" for symbol in symbols)
        for number, (name, data) in enumerate(sections.items()):
            Path(directory, str(number)).write_bytes(data)
            # No alignment, and so no padding: nvlink.exe takes a padded empty list of kernels for one that names none.
            source += f'.section {name},"dr0"\n.incbin "{number}"\n'
        command = [f"{MINGW}as", *["-mbig-obj"] * is_big, "-o", str(output.absolute())]
        subprocess.run(command, input=source.encode(), cwd=directory, check=True)


def convert(elf: Path, output: Path, is_big: bool = False) -> None:
    assemble(device_sections(elf), output, is_big)


def library(output: Path, members: list[Path]) -> None:
    """LLVM's counterpart of Microsoft's lib.exe makes it."""
    names = [member.name for member in members] or ["/llvmlibempty"]
    where = members[0].parent if members else None
    subprocess.run(["lld-link", "/lib", f"/out:{output.absolute()}", *names], cwd=where, check=True)
