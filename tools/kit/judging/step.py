"""Compares the fatbins in two objects from `nvcc -dlink`."""

from __future__ import annotations

import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kit.elf import Elf
from kit.generating import jobs
from kit.judging.verdict import cubin_differences

# In an entry's header: the sizes of the payload, which depend on the order of the cubin's tables.
SIZES = (slice(8, 20), slice(56, 64))


def fatbin_of(host_object: Path) -> bytes:
    return Elf(host_object.read_bytes()).named(".nv_fatbin")


def entries(fatbin: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 16
    while at < len(fatbin):
        header_size, size = struct.unpack_from("<IQ", fatbin, at + 4)
        yield fatbin[at : at + header_size], fatbin[at + header_size : at + header_size + size]
        at += header_size + size


def headers(host_object: Path) -> list[str]:
    found = [bytearray(header) for header, _ in entries(fatbin_of(host_object))]
    for header in found:
        for field in SIZES:
            header[field] = bytes(len(header[field]))
        if start := struct.unpack_from("<I", header, 20)[0]:
            header[start + 8 :] = sorted(header[start + 8 :])  # .nv.compat, whose order is free
    return [header.hex() for header in found]


def cubins(host_object: Path, folder: Path) -> list[Path]:
    folder.mkdir()
    command = [f"{jobs.toolkit()}/bin/cuobjdump", "-xelf", "all", str(host_object.absolute())]
    subprocess.run(command, cwd=folder, capture_output=True, check=bool(headers(host_object)))
    return sorted(folder.iterdir(), key=lambda path: path.name.split(".")[-2])


def differences(reference: Path, candidate: Path) -> list[str]:
    if (want := headers(reference)) != (got := headers(candidate)):
        return [f"the entries are {got}, not {want}"]
    with tempfile.TemporaryDirectory() as work:
        pairs = list(
            zip(cubins(reference, Path(work, "reference")), cubins(candidate, Path(work, "candidate")), strict=True)
        )
        unread = ["cuobjdump does not find every cubin"] * (len(pairs) != len(want))
        return unread + [
            line for one, other in pairs for line in cubin_differences(one.read_bytes(), other.read_bytes())
        ]
