"""Reads the files of docs/one-link.md, and makes that page's listings from them."""

from __future__ import annotations

import re
import struct
import subprocess
from pathlib import Path

from kit import elf

APPLY, PICK = "_Z5applyPi", "_Z4pickPi"
BANK = ".nv.constant3"
FRAME_SIZE, MIN_STACK_SIZE, REGCOUNT = 0x11, 0x12, 0x2F
INSTRUCTION_SIZE = 16
STB_WEAK = 2
RELOCATION_NAMES = {
    56: "R_CUDA_ABS32_LO_32",
    57: "R_CUDA_ABS32_HI_32",
    66: "R_CUDA_CONST_FIELD21_38",
    75: "R_CUDA_ABS55_16_34",
}
ENTRY = re.compile(r"(\w) (__cudaRegisterLinkedBinary\w+)")

# Stands in for the CUDA runtime. With ld's --wrap it also sees the constructors' calls.
PRINTING_RUNTIME = r"""
#include <stdio.h>
#include <stdlib.h>

void apply(int *);
extern int limits[], bias;

static void pair(const char *call, void *host, const char *name) {
    const char *found = host == (void *)apply ? "apply" : host == limits ? "limits" : host == &bias ? "bias" : "?";
    printf("    %s pairs &%s with \"%s\"\n", call, found, name);
}

#define WATCH(entry) \
    void __real_##entry(void *, void *, void *, void *); \
    void __wrap_##entry(void *a, void *b, void *c, void *d) { puts(#entry); __real_##entry(a, b, c, d); }

extern "C" {
void *__cudaRegisterFatBinary(void *fatbin) { printf("    %s\n", __func__); return fatbin; }
void __cudaRegisterFatBinaryEnd() { printf("    %s\n", __func__); }
void __cudaRegisterFunction(void *, void *host, char *, char *name) { pair(__func__, host, name); }
void __cudaRegisterVar(void *, void *host, char *, char *name) { pair(__func__, host, name); }
void __cudaUnregisterFatBinary() {}
void __cudaInitModule() { abort(); }
void __cudaGetKernel() { abort(); }
void __cudaLaunchKernel() { abort(); }
void __cudaPopCallConfiguration() { abort(); }
ENTRIES
}

int main() { puts("main"); }
"""


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def columns(rows: list[list[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["   ".join(str(cell).ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def without_hashes(text: str) -> str:
    """A module's name has a hash that depends on where its source lies."""
    return re.sub(r"(?<=LinkedBinary_)[0-9a-f]{8}", "…", text)


class Cubin:
    def __init__(self, title: str, path: Path) -> None:
        self.title, self.path = title, path
        self.file = elf.Elf(path.read_bytes())
        self.symbols = self.file.read_symbols()

    def number(self, name: str) -> int:
        return [symbol.name for symbol in self.symbols].index(name)

    def symbol(self, name: str) -> elf.Symbol:
        return self.symbols[self.number(name)]

    def code(self, function: str) -> bytes:
        return self.file.named(f".text.{function}")

    def need(self, function: str, attribute: int) -> int | None:
        for code, _, words in elf.attributes(self.file.named(".nv.info")):
            if code == attribute and words[0] == self.number(function):
                return words[1]
        return None

    def callees(self, function: str) -> list[str]:
        calls = struct.iter_unpack("<ii", self.file.named(".nv.callgraph"))
        return [self.symbols[callee].name for caller, callee in calls if caller == self.number(function)]

    def kernel_relocations(self) -> list[elf.Relocation]:
        return elf.relocations(next(table for table in self.file.sections if table.name == f".rela.text.{APPLY}"))

    def instruction(self, offset: int) -> bytes:
        return self.code(APPLY)[offset : offset + INSTRUCTION_SIZE]

    def assembly(self, offset: int) -> str:
        listing = output_of("cuobjdump", "-sass", "-fun", APPLY, self.path)
        return re.findall(rf"/\*{offset:04x}\*/ +(.*?) *;", listing)[0]

    def contents(self) -> list[str]:
        """The sections of code and data, each with the source's symbols in it."""
        named = [symbol for symbol in self.symbols if symbol.name in (APPLY, PICK, "limits", "bias")]
        rows: list[list[object]] = [[self.title, "bytes", "symbols"]]
        for index, section in enumerate(self.file.sections):
            if section.flags & elf.SHF_ALLOC:
                inside = [describe(symbol) for symbol in named if symbol.home == index]
                rows.append([f"  {section.name:24}", section.size, ", ".join(inside)])
        rows += [["  undefined", "", symbol.name] for symbol in named if not symbol.home]
        return columns(rows)


def describe(symbol: elf.Symbol) -> str:
    strength = "weak" if symbol.info >> 4 == STB_WEAK else "strong"
    return f"{symbol.name} ({strength}) at {symbol.value}"


class Link:
    """What the page's commands leave in a directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.apply = Cubin("apply.o", next(directory.glob("apply.*.cubin")))
        self.pick = Cubin("pick.o", next(directory.glob("pick.*.cubin")))
        self.linked = Cubin("linked.cubin", directory / "linked.cubin")
        self.read_of_bias = next(
            entry for entry in self.apply.kernel_relocations() if entry.symbol == self.apply.number("bias")
        )

    def listings(self) -> dict[str, list[str]]:
        """By the name of their markers on the page."""
        return {
            "inputs": [*self.apply.contents(), "", *self.pick.contents()],
            "output": self.linked.contents(),
            "bank": self.bank(),
            "relocations": self.relocations(),
            "instruction": self.instruction(),
            "needs": self.needs(),
            "attribute": self.attribute(),
            "registration": self.registration(),
            "start-up": self.start_up(),
        }

    def bank(self) -> list[str]:
        rows: list[list[object]] = []
        for cubin in self.apply, self.pick, self.linked:
            words = struct.iter_unpack("4s", cubin.file.named(BANK))
            rows.append([cubin.title, "  ".join(word.hex(" ") for (word,) in words)])
        return columns(rows)

    def relocations(self) -> list[str]:
        kept = {entry.offset for entry in self.linked.kernel_relocations()}
        rows: list[list[object]] = [["place", "type", "symbol", "addend", "filled by"]]
        for offset, kind, symbol, addend in self.apply.kernel_relocations():
            filler = "the driver" if offset in kept else "the linker"
            rows.append([hex(offset), RELOCATION_NAMES[kind], self.apply.symbols[symbol].name, f"{addend:#x}", filler])
        return columns(rows)

    def instruction(self) -> list[str]:
        at = self.read_of_bias.offset
        return columns([[c.title, c.instruction(at).hex(" "), c.assembly(at)] for c in (self.apply, self.linked)])

    def needs(self) -> list[str]:
        rows: list[list[object]] = [["", "function", "registers", "frame", "whole stack", "calls"]]
        for cubin in self.apply, self.pick, self.linked:
            for function in filter(cubin.code, (APPLY, PICK)):
                needs = [cubin.need(function, code) for code in (REGCOUNT, FRAME_SIZE, MIN_STACK_SIZE)]
                cells = ["" if need is None else need for need in needs]
                rows.append([cubin.title, function, *cells, ", ".join(cubin.callees(function))])
        return columns(rows)

    def attribute(self) -> list[str]:
        rows: list[list[object]] = [["", "form", "code", "length", "symbol", "registers", ""]]
        for cubin in self.apply, self.linked:
            table = cubin.file.named(".nv.info")
            start = table.index(struct.pack("<BBHI", 4, REGCOUNT, 8, cubin.number(APPLY)))
            fields = struct.unpack_from("1s1s2s4s4s", table, start)
            rows.append([cubin.title, *(field.hex(" ") for field in fields), f"= {cubin.need(APPLY, REGCOUNT)}"])
        return columns(rows)

    def entries(self, name: str) -> list[tuple[str, str]]:
        """The registering functions that an object names, each after nm's letter for it."""
        return ENTRY.findall(output_of("nm", self.directory / name))

    def registration(self) -> list[str]:
        rows: list[list[object]] = []
        for name in "apply.o", "pick.o", "device.o":
            for letter, entry in sorted(self.entries(name), key=lambda found: without_hashes(found[1])):
                rows.append([name, {"U": "calls", "T": "defines"}[letter], without_hashes(entry)])
        return columns(rows)

    def start_up(self) -> list[str]:
        entries = [entry for _, entry in self.entries("device.o")]
        source, program = self.directory / "runtime.cc", self.directory / "app"
        source.write_text(PRINTING_RUNTIME.replace("ENTRIES", "\n".join(f"WATCH({entry})" for entry in entries)))
        objects = [self.directory / name for name in ("apply.o", "pick.o", "device.o")]
        wraps = [f"-Wl,--wrap={entry}" for entry in entries]
        output_of("g++", source, *objects, *wraps, "-o", program)
        return without_hashes(output_of(program)).splitlines()


def with_listings(page: str, listings: dict[str, list[str]]) -> str:
    for name, lines in listings.items():
        marker = f"<!-- {name} -->"
        before, _, after = page.split(marker)
        page = "\n".join([before + marker, "```text", *lines, "```", marker + after])
    return page
