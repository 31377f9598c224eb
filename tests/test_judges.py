"""The judges fail a planted fault of each kind, and no known difference hides one."""

import struct
from pathlib import Path

import pytest
from conftest import OURS, ROOT, link, run

from kit.elf import INFO, RELA, SYMTAB, Elf
from kit.generating.jobs import Recipe
from kit.judging import verdict
from kit.judging.known_differences import ALL, HARMLESS, KNOWN, MENDED, table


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


def resize_bystander(subjects):
    """Changes the size of a symbol that the cause does not touch, which only the comparison with nvlink can notice."""

    def plant(image):
        cubin = Elf(image)
        others = [
            at
            for at, symbol in enumerate(cubin.read_symbols())
            if at and not any(name and name in symbol.name for name in subjects)
        ]
        at = start(cubin, lambda section: section.type == SYMTAB) + 24 * others[-1] + 16
        return image[:at] + struct.pack("<Q", 12345) + image[at + 8 :]

    return plant


@pytest.mark.parametrize("entry", KNOWN, ids=lambda entry: entry.name)
def test_known_difference_shows_and_hides_nothing_else(entry, tmp_path):
    shown = 0
    for job in verdict.jobs_of(str(OURS), Recipe.parse(entry.example), tmp_path):
        outcome, details = verdict.judge(str(OURS), job)
        assert outcome != verdict.FAILED, details
        if entry.name in details:
            shown += 1
            want, got = (verdict.contents(job.work / f"{stem}.cubin") for stem in ("reference", "candidate"))
            subjects = set() if entry.subjects is ALL else entry.subjects(verdict.evidence_of(job, want, got))
            # Where nvlink gives no cubin to compare with, the verifier is the judge.
            has_reference = entry.name not in ("nvlink-crashes", "r-of-cuda-12", "relinked-dynamic-arrays")
            plant = (
                resize_bystander(subjects)
                if has_reference
                else lambda image: flipped(image, PLACES["code"](Elf(image)))
            )
            assert verdict.judge(str(OURS), job, plant).outcome == verdict.FAILED
    assert shown


def test_known_differences_are_in_the_manual():
    assert all(table(group) in (ROOT / "docs/compatibility.md").read_text() for group in (MENDED, HARMLESS))
