"""same-bytes REFERENCE CANDIDATE: exit 0 if two cubins are the same file.

Two things are free: the text of the linker's own entry in the tool note, though not its length, and from sm_100 the
scheduling bits of instructions.
"""

from __future__ import annotations

import sys
from pathlib import Path

from kit.elf import notes
from kit.judging.cubin_diff import Cubin

NOTE_HEADER = 24


def masked(cubin: Cubin) -> bytearray:
    image = bytearray(cubin.image)
    for section in cubin.sections:
        if section.name in cubin.scheduling:
            image[section.offset : section.offset + section.size] = section.data
        elif section.name == ".note.nv.tkinfo":
            size = len(next(notes(section.data)))
            image[section.offset + NOTE_HEADER : section.offset + size] = bytes(size - NOTE_HEADER)
    return image


def first_difference(want: bytes, got: bytes) -> str | None:
    reference = Cubin(want)
    one, other = masked(reference), masked(Cubin(got))
    if one == other:
        return None
    # Any change of size shows in the ELF header, which says least about the cause.
    at = next((at for at in range(64, min(len(one), len(other))) if one[at] != other[at]), 0)
    place = next(
        (section.name for section in reference.sections if 0 <= at - section.offset < len(section.data)), "the headers"
    )
    return f"other bytes: the files have {len(one)} and {len(other)}, and first differ at {at:#x}, in {place}"


def main() -> int | str | None:
    if len(sys.argv) != 3:
        return __doc__
    found = first_difference(*(Path(name).read_bytes() for name in sys.argv[1:]))
    print(found or "the same bytes")
    return bool(found)
