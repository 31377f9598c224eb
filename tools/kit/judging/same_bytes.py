"""same-bytes REFERENCE CANDIDATE: exit 0 if two cubins are the same file.

The text of the linker's own entry in the tool note is free, though not its length. So are, from sm_100, the scheduling
bits of instructions, and the room that is left for the system's shared variables, which have no contents.
"""

from __future__ import annotations

import sys
from pathlib import Path

from kit.elf import Section, notes
from kit.judging.cubin_diff import Cubin

NOTE_HEADER = 24
EMPTY_ROOM = ".nv.merc.nv.shared.reserved.0"


def has_room(section: Section, cubin: Cubin) -> bool:
    """From 13.5 the next section starts in its place."""
    others = (other for other in cubin.sections if other is not section and other.data)
    return not any(0 <= other.offset - section.offset < section.size for other in others)


def masked(cubin: Cubin) -> bytearray:
    image = bytearray(cubin.image)
    for section in cubin.sections:
        if section.name in cubin.scheduling:
            image[section.offset : section.offset + section.size] = section.data
        elif section.name == EMPTY_ROOM and has_room(section, cubin):
            image[section.offset : section.offset + section.size] = bytes(section.size)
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
