"""verify OUTPUT [INPUT...]: checks what must hold in a linked cubin, whatever nvlink does.

Each symbol lies inside its section, and each kernel's registers, stack and barriers cover its callees'. Given the
input cubins too: variables keep their alignment and value, code changes only at relocations, each value that the link filled
in is the right one and so fits its field, a kernel finds its callees' literals, and the shared variables that it
reaches do not overlap.
"""

from __future__ import annotations

import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from kit import elf
from kit.elf import ET_REL, Section, Symbol
from kit.judging.cubin_diff import Cubin

STT_FUNC, STT_SECTION, STO_KERNEL, SHARED, CONSTANT, SHN_COMMON = 2, 3, 0x10, 0x40, 0x80, 0xFFF2
FRAME, STACK, REGISTERS, BARRIERS, UNKNOWN_STACK = 0x11, 0x12, 0x2F, 0x4C, 0xFFFFFFFF
# The relocations that hold an offset in shared or constant memory: first bit, width, and low bits left out.
FIELDS = {42: (20, 32, 0), 45: (20, 24, 0), 46: (20, 16, 0), 50: (20, 14, 2), 54: (20, 16, 0), 55: (32, 32, 0)}
FIELDS |= {59: (32, 16, 0), 60: (32, 24, 0), 64: (40, 14, 2), 66: (38, 16, 0), 74: (40, 24, 0), 100: (44, 20, 0)}
FIELDS |= {115: (37, 17, 0)}


class Use(NamedTuple):
    """A variable, and where a function's code has it."""

    offset: int
    variable: Symbol
    # For a literal that has no relocations.
    contents: bytes | None


class File:
    def __init__(self, image: bytes) -> None:
        self.cubin = Cubin(image)
        self.sections, self.symbols, self.named = self.cubin.sections, self.cubin.read_symbols(), self.cubin.named
        self.sm = image[49] if image[8] == 8 else image[48]
        self.code = {s.info & 0xFFFFFF: at for at, s in enumerate(self.sections) if s.flags & elf.SHF_EXECINSTR}
        self.relocations: dict[int, list[elf.Relocation]] = defaultdict(list)
        for section in self.sections:
            if section.type in (elf.REL, elf.RELA):
                self.relocations[section.info] += elf.relocations(section)

    def section_of(self, symbol: Symbol) -> Section | None:
        return self.sections[symbol.home] if 0 < symbol.home < len(self.sections) else None


def records(data: bytes) -> Iterator[tuple[int, list[int]]]:
    return ((code, words) for code, _, words in elf.attributes(data))


def field(code: bytes, offset: int, kind: int) -> int:
    start, width, shift = FIELDS[kind]
    return (int.from_bytes(code[offset : offset + 16], "little") >> start & (1 << width) - 1) << shift


def misplaced_symbols(output: File, inputs: list[File]) -> Iterator[str]:
    alignments = defaultdict(list)
    for file in inputs:
        for symbol in file.symbols:
            section = file.section_of(symbol)
            if symbol.home == SHN_COMMON or section and symbol.other & 0xE0 == SHARED:
                alignments[symbol.name].append(max(symbol.value, 1) if file.cubin.header[1] == ET_REL else 1)
            elif section:
                alignments[symbol.name].append(min(symbol.value & -symbol.value or section.align, section.align))
    for symbol in output.symbols:
        section = output.section_of(symbol)
        if not section or not symbol.size or output.cubin.header[1] == ET_REL and "shared" in section.name:
            continue
        if symbol.value + symbol.size > section.size:
            yield f"{symbol.name} ends at {symbol.value + symbol.size:#x}, past the end of {section.name}"
        # Libraries that are not among the inputs can have strings of the same name.
        if not symbol.name.startswith("$") and symbol.value % max(min(alignments[symbol.name], default=1), 1):
            yield f"{symbol.name} is misaligned at {symbol.value:#x}"


def changed_values(output: File, inputs: list[File]) -> Iterator[str]:
    def value(file: File, symbol: Symbol) -> bytes | None:
        """`None` for a variable that the link or the driver fills in."""
        is_relocated = any(0 <= entry.offset - symbol.value < symbol.size for entry in file.relocations[symbol.home])
        return None if is_relocated else file.sections[symbol.home].data[symbol.value :][: symbol.size]

    def variables(file: File) -> Iterator[tuple[Symbol, str]]:
        homes = (
            (symbol, file.section_of(symbol))
            for symbol in file.symbols
            if symbol.size and not symbol.name.startswith("$")
        )
        return (
            (symbol, home.name) for symbol, home in homes if home and home.name in (".nv.global.init", ".nv.constant3")
        )

    values = defaultdict(list)
    for file in inputs:
        for symbol, _ in variables(file):
            values[symbol.name].append(value(file, symbol))
    for symbol, home in variables(output):
        if (known := values[symbol.name]) and None not in known and value(output, symbol) not in known:
            yield f"{symbol.name} has lost its value in {home}"


def call_graph(output: File) -> dict[int, set[int]]:
    lists: dict[int, list[tuple[int, int]]] = defaultdict(list)
    current = 0
    for source, target in struct.iter_unpack("<Ii", output.named(".nv.callgraph")):
        if source:
            lists[current].append((source, target))
        else:
            current = target
    strings = output.named(".strtab")
    candidates, callees = defaultdict(set), defaultdict(set)
    for function, signature in lists[-2]:
        if not output.symbols[function].other & STO_KERNEL:
            candidates[elf.string_at(strings, signature)].add(function)
    for caller, callee in lists[-1]:
        callees[caller].add(callee)
    for caller, signature in lists[-3]:
        callees[caller] |= candidates[elf.string_at(strings, signature)]
    return callees


def reached(callees: dict[int, set[int]], kernel: int) -> set[int]:
    found, queue = {kernel}, [kernel]
    for function in queue:
        queue += callees[function] - found
        found |= callees[function]
    return found


def uncovered_needs(output: File, callees: dict[int, set[int]], values: dict[int, dict[int, int]]) -> Iterator[str]:
    barriers = {function: output.sections[at].flags >> 20 & 0x7F for function, at in output.code.items()}
    for section in output.sections:
        if section.type == elf.INFO and section.info:
            stated = (words[0] for code, words in records(section.data) if code == BARRIERS)
            function = output.sections[section.info].info & 0xFFFFFF
            barriers[function] = max(stated, default=barriers[function])
    for kernel, stack in values[STACK].items():
        name, functions = output.symbols[kernel].name, reached(callees, kernel)
        for noun, amounts in (("registers", values[REGISTERS]), ("barriers", barriers)):
            if (most := max(amounts.get(function, 0) for function in functions)) > amounts.get(kernel, 0):
                yield f"{name} has {amounts.get(kernel, 0)} {noun}, and a callee needs {most}"
        depths: dict[int, int] = {}
        try:
            for function in TopologicalSorter({each: callees[each] for each in functions}).static_order():
                depths[function] = values[FRAME].get(function, 0) + max(
                    map(depths.__getitem__, callees[function]), default=0
                )
        except CycleError:
            depths[kernel] = UNKNOWN_STACK
        if depths[kernel] > stack:
            yield f"{name} has a stack of {stack} bytes, and needs {depths[kernel]}"


def literal(file: File, symbol: Symbol) -> bytes | None:
    home = file.section_of(symbol)
    is_literal = home and home.name.startswith(".nv.constant2.") and not file.relocations[symbol.home]
    return home.data[symbol.value :][: symbol.size] if home and is_literal else None


def filled_uses(output: File, function: int, file: File, source: int) -> list[Use] | None:
    """What the link filled into a function, if `source` in `file` is that function's code but for relocations."""
    target = output.code[function]
    before, after = file.sections[source].data, output.sections[target].data
    sites = {(entry[0] + byte) // 8 for entry in file.relocations[source] for byte in (0, 8)}
    words = range(len(before) // 8)
    if len(before) != len(after) or any(before[8 * at :][:8] != after[8 * at :][:8] for at in words if at not in sites):
        return None
    kept = {entry[0] for entry in output.relocations[target]}

    def filled(offset: int, kind: int, addend: int | None) -> int:
        _, width, shift = FIELDS[kind]
        return (field(after, offset, kind) - (field(before, offset, kind) if addend is None else addend)) % (
            1 << width + shift
        )

    return [
        Use(filled(offset, kind, addend), file.symbols[index], literal(file, file.symbols[index]))
        for offset, kind, index, addend in file.relocations[source]
        if kind in FIELDS and offset not in kept
    ]


def wrong_values(output: File, inputs: list[File], callees: dict[int, set[int]], kernels: list[int]) -> Iterator[str]:
    sources, constants, shared, literals = defaultdict(list), defaultdict(set), {}, {}
    for file in inputs:
        for function, section in file.code.items():
            sources[file.symbols[function].name].append((file, section))
    for symbol in output.symbols:
        if (home := output.section_of(symbol)) and home.name == ".nv.constant3":
            constants[symbol.name].add(symbol.value)
    for function in output.code:
        name = output.symbols[function].name
        matches = [uses for source in sources[name] if (uses := filled_uses(output, function, *source)) is not None]
        if sources[name] and not matches:
            yield f"the code of {name} is that of no input"
        # Copies with the same code can differ in their variables, and then it is not known which was taken.
        uses = matches[0] if matches and all(other == matches[0] for other in matches) else []
        shared[function] = {use for use in uses if use.variable.other & 0xE0 == SHARED}
        literals[function] = [use for use in uses if use.contents is not None]
        for offset, variable, contents in uses:
            if (
                variable.size
                and contents is None
                and variable.other & 0xE0 == CONSTANT
                and offset not in constants.get(variable.name, [offset])
            ):
                yield f"{name} has the constant {variable.name} at {offset:#x}, where it is not"
    homes = {s.info: s.size for s in output.sections if s.name.startswith(".nv.shared.") and s.flags & 0x40}
    banks = {s.info: s.data for s in output.sections if s.name.startswith(".nv.constant2.")}
    sized = {symbol.name for file in inputs for symbol in file.symbols if symbol.size}
    for kernel in kernels:
        name, uses = (
            output.symbols[kernel].name,
            [use for each in reached(callees, kernel) for use in shared.get(each, ())],
        )
        spans = sorted(
            {(offset, offset + variable.size, variable.name) for offset, variable, _ in uses if variable.size}
        )
        yield from (f"{one[2]} and {other[2]} overlap in {name}" for one, other in pairwise(spans) if one[1] > other[0])
        if spans and spans[-1][1] > homes.get(output.code[kernel], 0):
            yield f"{spans[-1][2]} lies past the shared memory of {name}"
        for offset, variable, _ in uses:
            if offset % max(variable.value, 1):
                yield f"{variable.name} is misaligned at {offset:#x} in {name}"
            if not variable.size and variable.name not in sized and spans and offset < spans[-1][1]:
                yield f"the dynamic array {variable.name} overlaps {spans[-1][2]} in {name}"
        bank = banks.get(output.code[kernel], b"")
        for offset, variable, contents in (use for each in reached(callees, kernel) for use in literals.get(each, ())):
            if bank[offset : offset + variable.size] != contents:
                yield f"the literal {variable.name} is not at {offset:#x} in {name}"


def faults(image: bytes, input_images: list[bytes]) -> list[str]:
    output = File(image)
    inputs = [file for file in map(File, input_images) if file.sm == output.sm]
    found = [*misplaced_symbols(output, inputs), *changed_values(output, inputs)]
    if output.cubin.header[1] == ET_REL:
        found += wrong_values(output, inputs, {}, [])
    else:
        values: dict[int, dict[int, int]] = defaultdict(dict)
        for code, words in records(output.named(".nv.info")):
            if code in (FRAME, STACK, REGISTERS):
                values[code][words[0]] = words[1]
        callees = call_graph(output)
        found += [
            *uncovered_needs(output, callees, values),
            *wrong_values(output, inputs, callees, [at for at in values[STACK] if at in output.code]),
        ]
    return found


def main() -> str | None:
    if len(sys.argv) < 2:
        return __doc__
    linked, *modules = (Path(name).read_bytes() for name in sys.argv[1:])
    return "\n".join(faults(linked, modules)) or None
