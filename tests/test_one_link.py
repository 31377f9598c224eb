"""docs/one-link.md shows what real files hold. `UPDATE_DOCS=1 pytest tests/test_one_link.py` rewrites its listings."""

import os
import re
from pathlib import Path

import pytest
from conftest import OURS, ROOT, link, run

from kit.one_link import (
    APPLY,
    BANK,
    FRAME_SIZE,
    MIN_STACK_SIZE,
    PICK,
    REGCOUNT,
    RELOCATION_NAMES,
    Cubin,
    Link,
    with_listings,
)

PAGE = ROOT / "docs/one-link.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.S | re.M)
NUMBER = re.compile(r"\b\d\w*")
# The field of the relocation that the page follows.
START, OFFSET_BITS, BANK_BITS = 38, 16, 5


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The page's own sources, after its own commands."""
    directory = tmp_path_factory.mktemp("one-link")
    environment = os.environ | {"PATH": f"{OURS.parent}{os.pathsep}{os.environ['PATH']}"}
    for language, body in BLOCK.findall(PAGE.read_text()):
        if language == "cuda":
            (directory / body.split()[1]).write_text(body)
        elif language == "sh":
            run("bash", "-euc", body, cwd=directory, env=environment)
    return Link(directory)


def fields(made, cubin):
    """The offset, the bank and all other bits of the instruction that reads `bias`."""
    bits = int.from_bytes(cubin.instruction(made.read_of_bias.offset), "little")
    bank, offset = divmod((bits >> START) % (1 << OFFSET_BITS + BANK_BITS), 1 << OFFSET_BITS)
    return offset, bank, bits - ((bank << OFFSET_BITS | offset) << START)


def needs(made, attribute):
    """Of `apply` and of the strong `pick`, before the link."""
    return made.apply.need(APPLY, attribute), made.pick.need(PICK, attribute)


def test_the_listings_are_current(made):
    wanted = with_listings(PAGE.read_text(), made.listings())
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(wanted)
    assert PAGE.read_text() == wanted, "stale: run UPDATE_DOCS=1 pytest tests/test_one_link.py"


def test_each_number_in_the_prose_is_true(made):
    at = made.read_of_bias.offset
    before, after = made.apply.instruction(at), made.linked.instruction(at)
    (changed,) = [index for index in range(len(before)) if before[index] != after[index]]
    offset, bank, _ = fields(made, made.linked)
    registers, frames = needs(made, REGCOUNT), needs(made, FRAME_SIZE)
    claims = [
        f"with CUDA {re.findall(r'release ([0-9.]+)', run('nvcc', '--version').stdout)[0]}",
        f"`{BANK}` is bank {bank}",
        f"starts it at offset {made.apply.symbol('limits').value}",
        f"the {len(made.pick.code(PICK))} bytes of `pick.o`, and the {len(made.apply.code(PICK))} bytes of the weak",
        f"`limits` comes first and takes {made.linked.symbol('limits').size} bytes",
        f"`bias` moves from offset {made.pick.symbol('bias').value} to offset {made.linked.symbol('bias').value}",
        f"the instruction at {at:#x}. An instruction has {len(after)} bytes",
        f"`{RELOCATION_NAMES[made.read_of_bias.kind]}` means a field of {OFFSET_BITS + BANK_BITS} bits",
        f"starts at bit {START}: {OFFSET_BITS} bits for the offset, and then {BANK_BITS} for the bank",
        f"the linker writes the offset {offset}",
        f"{offset} shifted left by {START} bits shows as `{after[changed]:02x}` in byte {changed}",
        f"`apply` needs {registers[0]} and `pick` needs {registers[1]}, so the kernel gets {max(registers)}",
        f"{frames[0]} bytes for `pair` and {frames[1]} for `pick`, so the kernel gets {sum(frames)}",
    ]
    without_list_numbers = re.sub(r"(?m)^\d\. ", "", BLOCK.sub("", PAGE.read_text()))
    prose = " ".join(without_list_numbers.split())
    for claim in claims:
        assert claim in prose
        prose = prose.replace(claim, "")
    assert NUMBER.findall(prose) == [], "the prose has a number that nothing checks"


def test_each_number_in_the_pictures_is_true(made):
    apply, pick, linked = made.apply, made.pick, made.linked
    registers, frames = needs(made, REGCOUNT), needs(made, FRAME_SIZE)
    (old_offset, old_bank, _), (offset, bank, _) = fields(made, apply), fields(made, linked)
    first_bank_bit, end = START + OFFSET_BITS, START + OFFSET_BITS + BANK_BITS
    labels = {
        "one-link-join.svg": [
            f"weak pick, {len(apply.code(PICK))} bytes",
            f"apply, {len(apply.code(APPLY))} bytes",
            f"limits at {apply.symbol('limits').value}",
            f"bias at {pick.symbol('bias').value}",
            f"strong pick, {len(pick.code(PICK))} bytes",
            f"apply, {len(linked.code(APPLY))} bytes",
            f"limits at {linked.symbol('limits').value}",
            f"bias at {linked.symbol('bias').value}",
            f"pick, {len(linked.code(PICK))} bytes",
        ],
        "one-link-field.svg": [
            f"bits {8 * len(linked.instruction(0)) - 1} to {end}",
            f"bank: {end - 1} to {first_bank_bit}",
            f"offset: {first_bank_bit - 1} to {START}",
            f"bits {START - 1} to 0",
            f"{old_bank:05b} = {old_bank}",
            f"{old_offset:016b} = {old_offset}",
            f"{bank:05b} = {bank}",
            f"{offset:016b} = {offset}",
        ],
        "one-link-needs.svg": [
            f"apply: {registers[0]}",
            f"pick: {registers[1]}",
            f"the kernel: {linked.need(APPLY, REGCOUNT)}",
            f"apply: {frames[0]}",
            f"pick: {frames[1]}",
            f"the kernel: {linked.need(APPLY, MIN_STACK_SIZE)}",
        ],
    }
    assert re.findall(r"\]\((\S+\.svg)\)", PAGE.read_text()) == [*labels]
    for name, wanted in labels.items():
        texts = re.findall(r">([^<]+)</text>", (PAGE.parent / name).read_text())
        assert [text for text in texts if NUMBER.search(text)] == wanted


def test_the_link_follows_the_rules_that_the_page_states(made):
    assert made.linked.code(PICK) == made.pick.code(PICK) != made.apply.code(PICK)
    assert made.linked.file.named(BANK) == made.apply.file.named(BANK) + made.pick.file.named(BANK)
    _, bank, other_bits = fields(made, made.apply)
    assert fields(made, made.linked) == (made.linked.symbol("bias").value, bank, other_bits)
    assert made.linked.need(APPLY, REGCOUNT) == max(needs(made, REGCOUNT)) > made.apply.need(APPLY, REGCOUNT)
    assert made.linked.need(APPLY, MIN_STACK_SIZE) == sum(needs(made, FRAME_SIZE))


def test_the_other_order_moves_the_variables_but_keeps_the_winner(made):
    link(made.directory / "pick.o", made.directory / "apply.o")
    swapped = Cubin("swapped", Path("out.cubin"))
    assert swapped.code(PICK) == made.pick.code(PICK)
    assert swapped.file.named(BANK) == made.pick.file.named(BANK) + made.apply.file.named(BANK)
