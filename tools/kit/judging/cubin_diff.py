"""cubin-diff REFERENCE CANDIDATE: exit 0 if two linked cubins are equal up to table order.

Free to differ: file offsets, string tables, the order of sections, symbols, relocations,
attributes and call-graph edges, and the linker's own entry in .note.nv.tkinfo.
(Sections that share one name keep their order among themselves.)
Must agree: every byte of code, data and debug information, every symbol's value, size and
binding, every relocation, every attribute, and which sections each segment loads.
From sm_100, nvlink reschedules code, so scheduling bits may differ too; this cannot tell whether they are right.
The candidate must also be a well-formed ELF file.
"""

from __future__ import annotations

import hashlib
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kit import elf
from kit.elf import (
    EMPTY,
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_INFO_LINK,
    SHF_MERC,
    Elf,
    Malformed,
    Section,
    notes,
    require,
    string_at,
)

# Attributes whose first word is a symbol index; in EXTERNS every word is.
SYMBOL_FIRST = {0x02, 0x06, 0x07, 0x08, 0x09, 0x0A, 0x11, 0x12, 0x13, 0x14, 0x23, 0x26, 0x2F, 0x3B, 0x45}
EXTERNS = 0x0F

Fact = tuple[Any, ...]


def without_scheduling(code: bytes) -> bytes:
    """Clear bits 105 to 127 of each 128-bit instruction: stalls, scoreboards and reuse flags."""
    masked = bytearray(code)
    masked[13::16] = bytes(byte & 1 for byte in code[13::16])
    masked[14::16] = bytes(len(code[14::16]))
    masked[15::16] = bytes(len(code[15::16]))
    return bytes(masked)


class Cubin(Elf):
    def __init__(self, image: bytes) -> None:
        super().__init__(image)
        self.header = (image[:16].hex(), self.kind, self.machine, self.version, self.entry, hex(self.flags))
        self.scheduling: dict[str, list[bytes]] = {}
        for section in self.sections:
            if section.type in (
                elf.REL,
                elf.RELA,
                elf.MERC_RELA,
            ):  # of several sections with one name, not each has a table
                section.name = section.name.partition("#")[0] + "".join(
                    self.sections[section.info].name.partition("#")[1:]
                )
            if section.flags & SHF_EXECINSTR and image[8] == 8 and self.flags >> 8 & 0xFF >= 100:
                self.scheduling[section.name] = [section.data[at : at + 3] for at in range(13, section.size, 16)]
                section.data = without_scheduling(section.data)
        tables = (at for at, section in enumerate(self.sections) if section.type in (elf.SYMTAB, elf.MERC_SYMTAB))
        self.symbols = {at: list(map(self.describe, self.read_symbols(at))) for at in tables}

    def describe(self, symbol: elf.Symbol) -> str:
        # nvlink writes the section indices 0xff00 and 0xfff2 directly, though ELF reserves them.
        place = self.sections[symbol.home].name if symbol.home < len(self.sections) else hex(symbol.home)
        return f"{symbol.name}<{place}+{symbol.value:#x} size={symbol.size:#x} info={symbol.info:#x} other={symbol.other:#x}>"

    def validate(self) -> None:
        end = 64
        plain = {(s.offset, s.size) for s in self.sections if not s.flags & SHF_MERC}
        for s in sorted(self.sections[1:], key=lambda s: (s.offset, s.size)):
            if s.type in EMPTY or not s.size:
                continue
            require(s.align <= 1 or s.offset % s.align == 0, f"{s.name} is misaligned in the file")
            if s.flags & SHF_MERC and (s.flags & SHF_ALLOC or (s.offset, s.size) in plain):
                continue  # a Mercury twin may share the bytes of its plain section
            require(len(s.data) == s.size, f"{s.name} runs past the end of the file")
            require(s.offset >= end, f"{s.name} overlaps the section before it")
            end = s.offset + s.size
            if s.name == ".note.nv.tkinfo":
                require(
                    s.data[12:24] == b"NVIDIA Corp\0" and sum(map(len, notes(s.data))) == s.size,
                    "a tool note is damaged",
                )
            if s.type == elf.SYMTAB:
                require(0 < s.info <= s.size // 24, "the symbol table's sh_info is out of range")

    def has_late_locals(self) -> bool:
        """ELF forbids them, but nvlink 12.8 and 12.9 write them from sm_100."""
        tables = (s.data[s.info * 24 :] for s in self.sections if s.type == elf.SYMTAB)
        return any(entry[1] >> 4 == 0 for table in tables for entry in struct.iter_unpack("<IBBHQQ", table))

    def facts(self) -> Iterator[Fact]:
        yield ("ELF header", *self.header)
        for index, s in enumerate(self.sections[1:], 1):
            if s.type == elf.SYMTAB_SHNDX:
                continue
            yield (
                s.name,
                "header",
                hex(s.type),
                hex(s.flags),
                s.address,
                s.align,
                s.entry_size,
                self.sections[s.link].name,
                self.info_field(s),
            )
            yield from ((s.name, *fact) for fact in self.contents(index, s))
        for i in range(self.phnum):
            kind, flags, offset, address, _, stored, loaded, align = struct.unpack_from(
                "<IIQQQQQQ", self.image, self.phoff + 56 * i
            )
            members = [
                s
                for s in self.sections
                if s.flags & SHF_ALLOC
                and s.size
                and offset != self.phoff
                and (
                    offset <= s.offset <= offset + stored and loaded > stored
                    if s.type in EMPTY
                    else offset <= s.offset and s.offset + len(s.data) <= offset + stored
                )
            ]
            require(stored <= loaded and offset + stored <= len(self.image), f"segment {i} has impossible sizes")
            zero_filled = sum(s.size for s in members if s.type in EMPTY and not s.flags & SHF_MERC)
            require(loaded >= stored + zero_filled, f"segment {i} is smaller than its sections")
            require(offset != self.phoff or stored >= 56 * self.phnum, f"segment {i} cuts the program headers short")
            yield ("segment", i, kind, flags, address, align, offset == self.phoff)
            yield from (("segment", i, "loads", s.name) for s in members)

    def info_field(self, s: Section) -> object:
        if s.flags & SHF_EXECINSTR or s.type == elf.CAPSULE:
            return s.info >> 24, self.symbols[s.link][s.info & 0xFFFFFF]
        if s.type in (elf.SYMTAB, elf.MERC_SYMTAB):
            return None
        return (
            self.sections[s.info].name if s.flags & SHF_INFO_LINK or s.type in (elf.REL, elf.RELA, elf.INFO) else s.info
        )

    def contents(self, index: int, s: Section) -> Iterator[Fact]:
        symbols = self.symbols.get(s.link, [])
        if s.type == elf.STRTAB:
            return
        if index in self.symbols:
            yield from (("symbol", symbol) for symbol in self.symbols[index])
        elif s.type in (elf.REL, elf.RELA, elf.MERC_RELA, elf.RESOLVED_RELA, elf.MERC_RESOLVED_RELA):
            for offset, kind, symbol, *addend in struct.iter_unpack("<QII" if s.type == elf.REL else "<QIIq", s.data):
                yield ("relocation", hex(offset), hex(kind), symbols[symbol], *addend)
        elif s.type in (elf.INFO, elf.MERC_INFO, elf.COMPAT):
            yield from attributes(s.data, symbols if s.type != elf.COMPAT else None)
        elif s.type in (elf.CALLGRAPH, elf.MERC_CALLGRAPH):
            yield from self.edges(s)
        elif s.type in (elf.PROTOTYPE, elf.MERC_PROTOTYPE):
            for symbol, signature in struct.iter_unpack("<II", s.data):
                yield ("prototype", symbols[symbol], self.signature(s, signature))
        elif s.name == ".note.nv.tkinfo":
            yield from (("note", digest(note)) for note in list(notes(s.data))[1:])
        elif s.type == elf.CAPSULE:  # its first word is the index of the .text section it describes
            yield ("describes", self.sections[struct.unpack_from("<I", s.data)[0]].name)
            yield ("bytes", s.size, digest(s.data[4:]))
        else:
            yield ("bytes", s.size, digest(s.data))

    def signature(self, s: Section, offset: int) -> str:
        return string_at(self.sections[self.sections[s.link].link].data, offset)

    def edges(self, s: Section) -> Iterator[Fact]:
        """Four lists, each opened by (0, -n): calls, address-taken functions, indirect calls, address uses."""
        symbols, group = self.symbols[s.link], 0
        for source, target in struct.iter_unpack("<Ii", s.data):
            if source == 0 and target < 0:
                group = target
                yield ("list", group)
            else:
                yield (
                    "edge",
                    group,
                    symbols[source],
                    self.signature(s, target) if group in (-2, -3) else symbols[target],
                )


def attributes(data: bytes, symbols: list[str] | None) -> Iterator[Fact]:
    for code, form, numbers in elf.attributes(data):
        words = list(map(hex, numbers))
        if form == 4 and symbols is not None and code == EXTERNS:
            words = sorted(symbols[number] for number in numbers)
        elif form == 4 and symbols is not None and code in SYMBOL_FIRST:
            words[0] = symbols[numbers[0]]
        yield ("attribute", hex(code), form, *words)


def digest(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()[:12]


def differences(reference: Cubin, candidate: Cubin) -> list[str]:
    want, got = Counter(reference.facts()), Counter(candidate.facts())
    lines = sorted(
        [(str(f[0]), "missing", f[1:]) for f in want - got] + [(str(f[0]), "extra  ", f[1:]) for f in got - want],
        key=str,
    )
    report = [f"{where}: {side} {' '.join(map(str, fact))}" for where, side, fact in lines]
    theirs = {s.name: s.data for s in candidate.sections}
    missing = want.keys() - got.keys()
    for s in reference.sections:
        if (s.name, "bytes", s.size, digest(s.data)) in missing and s.name in theirs:
            at = next((i for i, (a, b) in enumerate(zip(s.data, theirs[s.name])) if a != b), None)
            if at is not None:
                row = slice(at & ~15, (at & ~15) + 16)
                report.append(f"{s.name}: first at {at:#x}: {s.data[row].hex()} became {theirs[s.name][row].hex()}")
    ours = candidate.scheduling
    rescheduled = [a != b for name, bits in reference.scheduling.items() for a, b in zip(bits, ours.get(name, []))]
    if sum(rescheduled) > 0.6 * len(rescheduled):
        report.append("most instructions have other scheduling bits, which rescheduling does not explain")
    return report


def main() -> int:
    if len(sys.argv) != 3:
        print(__doc__, file=sys.stderr)
        return 2
    reference = Cubin(Path(sys.argv[1]).read_bytes())
    try:
        candidate = Cubin(Path(sys.argv[2]).read_bytes())
        candidate.validate()
        require(
            reference.has_late_locals() or not candidate.has_late_locals(),
            "a local symbol lies past the symbol table's sh_info",
        )
        report = differences(reference, candidate)
    except (Malformed, IndexError, KeyError, ValueError, struct.error) as error:
        print(f"malformed candidate: {error!r}")
        return 1
    for line in report[:40]:
        print(line)
    print(f"{len(report)} differences" if report else "equal")
    return bool(report)
