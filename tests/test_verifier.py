"""tools/verify finds each kind of fault that is put into a good output."""

import struct
from pathlib import Path

import pytest
from conftest import PTX_HEADER, link, run

from kit.elf import SYMTAB
from kit.judging import verify

PROGRAM = """
    .visible .global .align 8 .u64 g[2];
    .visible .const .u32 n, m;
    .shared .align 4 .u32 one[4], two[4];
    .visible .func f() {
        .local .u32 frame[64]; .reg .u32 r; .reg .u64 a;
        ld.const.u32 r, [m]; st.volatile.shared.u32 [one], r; bar.sync 5; st.volatile.shared.u32 [two], r;
        mov.u64 a, frame; st.volatile.u64 [g], a; ret;
    }
    .visible .entry k() { call f; }"""


def set_attribute(file, section, code, value):
    found = next(each for each in file.sections if each.name == section)
    if code == verify.BARRIERS:
        return found.offset + bytes(found.data).index(bytes([2, code])) + 2, bytes([value])
    kernel = next(at for at, symbol in enumerate(file.symbols) if symbol.name == "k")
    return found.offset + bytes(found.data).index(struct.pack("<BBHI", 4, code, 8, kernel)) + 8, struct.pack(
        "<I", value
    )


def set_symbol(file, name, value):
    table = next(each for each in file.sections if each.type == SYMTAB)
    index = next(at for at, symbol in enumerate(file.symbols) if symbol.name == name)
    return table.offset + 24 * index + 8, struct.pack("<Q", value)


def set_field(file, name, value):
    """Changes what the link filled in for a variable."""
    source, code = verify.File(Path("a.cubin").read_bytes()), next(s for s in file.sections if s.name == ".text.f")
    entries = (entry for entries in source.relocations.values() for entry in entries)
    offset, kind, *_ = next(e for e in entries if e[1] in verify.FIELDS and source.symbols[e[2]].name == name)
    start, width, shift = verify.FIELDS[kind]
    word = int.from_bytes(code.data[offset : offset + 16], "little") & ~((1 << width) - 1 << start)
    return code.offset + offset, (word | value >> shift << start).to_bytes(16, "little")


FAULTS = {
    "past the end of .nv.global": lambda file: [set_symbol(file, "g", 8)],
    "misaligned": lambda file: [set_symbol(file, "n", 1)],
    "registers": lambda file: [set_attribute(file, ".nv.info", verify.REGISTERS, 4)],
    "stack": lambda file: [set_attribute(file, ".nv.info", verify.STACK, 8)],
    "barriers": lambda file: [set_attribute(file, ".nv.info.k", verify.BARRIERS, 1)],
    "where it is not": lambda file: [set_field(file, "m", 64)],
    "overlap": lambda file: [set_field(file, "one", 0), set_field(file, "two", 4)],
    "past the shared memory": lambda file: [set_field(file, "two", 4096)],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_found(fault):
    Path("a.ptx").write_text(PTX_HEADER + PROGRAM)
    run("ptxas", "-arch=sm_90", "-c", "a.ptx", "-o", "a.cubin")
    link("a.cubin")
    image, inputs = bytearray(Path("out.cubin").read_bytes()), [Path("a.cubin").read_bytes()]
    assert verify.faults(bytes(image), inputs) == []
    for offset, data in FAULTS[fault](verify.File(bytes(image))):
        image[offset : offset + len(data)] = data
    assert fault in " ".join(verify.faults(bytes(image), inputs))
