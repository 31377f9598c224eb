"""The judges fail a planted fault of each kind."""

from pathlib import Path

import pytest
from conftest import OURS, ROOT, link, run

from kit.elf import INFO, RELA, SYMTAB, Elf


def flipped(image, at):
    return image[:at] + bytes([image[at] ^ 0x10]) + image[at + 1 :]


def start(cubin, wanted):
    return next(section.offset for section in cubin.sections if wanted(section) and section.size)


def header_of(cubin, prefix):
    return cubin.shoff + 64 * next(at for at, section in enumerate(cubin.sections) if section.name.startswith(prefix))


PLACES = {
    "code": lambda cubin: start(cubin, lambda section: section.name.startswith(".text.")) + 3,
    "constant data": lambda cubin: start(cubin, lambda section: section.name.startswith(".nv.constant")),
    "a symbol's size": lambda cubin: (
        start(cubin, lambda section: section.type == SYMTAB) + 24 * len(cubin.read_symbols()) - 8
    ),
    "a relocation": lambda cubin: start(cubin, lambda section: section.type == RELA),
    "an attribute": lambda cubin: start(cubin, lambda section: section.type == INFO) + 8,
    "a section's flags": lambda cubin: header_of(cubin, ".text.") + 8,
    "a section's alignment": lambda cubin: header_of(cubin, ".nv.constant") + 48,
    "a segment": lambda cubin: cubin.phoff + 56 + 4,
    "the target": lambda cubin: 49,
}


@pytest.mark.parametrize("judge", ["cubin-diff", "same-bytes"])
def test_planted_faults(objects, judge):
    link(*objects)
    image = Path("out.cubin").read_bytes()
    run(ROOT / "tools" / judge, "out.cubin", "out.cubin")
    for name, place in PLACES.items():
        Path(name).write_bytes(flipped(image, place(Elf(image))))
        run(ROOT / "tools" / judge, "out.cubin", name, status=1)


def test_mistyped_case_is_refused():
    done = run("sh", "-c", '"$@" || echo refused', "-", ROOT / "tools/link-check", OURS, "no-such-case")
    assert "refused" in done.stdout and "no-such-case" in done.stderr
