"""Reads 64-bit little-endian ELF files: cubins and host objects."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

ET_REL = 1
SYMTAB, STRTAB, RELA, NOBITS, REL, SYMTAB_SHNDX = 2, 3, 4, 8, 9, 18
CUDA = 0x70000000
INFO, CALLGRAPH, PROTOTYPE, RESOLVED_RELA = CUDA, CUDA + 1, CUDA + 2, CUDA + 3
CAPSULE, MERC_RELA, MERC_INFO, MERC_SYMTAB, COMPAT = (CUDA + n for n in (0x16, 0x82, 0x83, 0x85, 0x86))
MERC_RESOLVED_RELA = CUDA + 0x88
MERC_CALLGRAPH, MERC_PROTOTYPE = CUDA + 0x8A, CUDA + 0x8B  # from CUDA 13.5
# Types without file contents: NOBITS and, in relocatable files, global, local, shared and reserved shared memory.
EMPTY = {NOBITS, CUDA + 7, CUDA + 9, CUDA + 0xA, CUDA + 0x15}
SHF_ALLOC, SHF_EXECINSTR, SHF_INFO_LINK, SHF_MERC = 2, 4, 0x40, 0x10000000
SHN_LORESERVE, SHN_XINDEX = 0xFF00, 0xFFFF
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")


class Malformed(Exception):
    """The file breaks a rule of ELF itself."""


def require(holds: bool, rule: str) -> None:
    if not holds:
        raise Malformed(rule)


def string_at(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode(errors="backslashreplace")


@dataclass
class Section:
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int
    # A later section of the same name has `#1`, `#2` and so on after it.
    name: str = ""
    data: bytes = b""


class Symbol(NamedTuple):
    name: str
    info: int
    other: int
    home: int
    value: int
    size: int


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int | None


class Elf:
    def __init__(self, image: bytes) -> None:
        require(image[:6] == b"\x7fELF\x02\x01", "not a little-endian 64-bit ELF file")
        self.image = image
        self.kind, self.machine, self.version, self.entry, self.phoff, self.shoff, self.flags = struct.unpack_from(
            "<HHIQQQI", image, 16
        )
        ehsize, phentsize, self.phnum, shentsize, count, names = struct.unpack_from("<6H", image, 52)
        require(
            (ehsize, shentsize) == (64, 64) and (phentsize == 56 or not self.phnum),
            "wrong entry sizes in the ELF header",
        )
        first = Section(*SECTION_HEADER.unpack_from(image, self.shoff))
        self.sections = [
            Section(*SECTION_HEADER.unpack_from(image, self.shoff + 64 * at)) for at in range(count or first.size)
        ]
        for section in self.sections[1:]:
            if section.type not in EMPTY and not section.name_offset == section.size == 0:
                section.data = image[section.offset : section.offset + section.size]
        table, seen = self.sections[first.link if names == SHN_XINDEX else names].data, Counter[str]()
        for section in self.sections:
            name = string_at(table, section.name_offset)
            section.name = f"{name}#{seen[name]}" if seen[name] else name
            seen[name] += 1

    def named(self, name: str) -> bytes:
        return next((bytes(section.data) for section in self.sections if section.name == name), b"")

    def read_symbols(self, index: int | None = None) -> list[Symbol]:
        """Of the table with this index, or of the usual one."""
        index = index or next(at for at, section in enumerate(self.sections) if section.type == SYMTAB)
        strings = self.sections[self.sections[index].link].data
        wide = next(
            (section.data for section in self.sections if section.type == SYMTAB_SHNDX and section.link == index), b""
        )
        return [
            Symbol(
                string_at(strings, name),
                info,
                other,
                struct.unpack_from("<I", wide, 4 * at)[0] if home == SHN_XINDEX else home,
                value,
                size,
            )
            for at, (name, info, other, home, value, size) in enumerate(
                struct.iter_unpack("<IBBHQQ", self.sections[index].data)
            )
        ]


def relocations(table: Section) -> list[Relocation]:
    if table.type == REL:
        return [
            Relocation(offset, kind, symbol, None) for offset, kind, symbol in struct.iter_unpack("<QII", table.data)
        ]
    return list(map(Relocation._make, struct.iter_unpack("<QIIq", table.data)))


def attributes(data: bytes) -> Iterator[tuple[int, int, list[int]]]:
    """The code, the form and the words of each."""
    at = 0
    while at < len(data):
        form, code, value = struct.unpack_from("<BBH", data, at)
        size = value if form == 4 else 0
        payload = data[at + 4 : at + 4 + size].ljust(-size // 4 * -4, b"\0")
        yield code, form, [word for (word,) in struct.iter_unpack("<I", payload)] if form == 4 else [value]
        at += 4 + size


def notes(data: bytes) -> Iterator[bytes]:
    while data:
        name, description = struct.unpack_from("<II", data)
        size = 12 + (name + 3 & ~3) + (description + 3 & ~3)
        yield data[:size]
        data = data[size:]
