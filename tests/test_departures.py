"""Each listed departure from nvlink shows in its example, and hides no fault that is planted beside it."""

from pathlib import Path

import pytest
from conftest import OURS, ROOT, cases

from kit import elf
from kit.elf import Elf
from kit.generating import jobs
from kit.generating.jobs import Recipe
from kit.judging import verdict
from kit.judging.known_differences import DEPARTURES, ONLY_IN_MESSAGES, compare

API_VERSION = 0x37


def script(text):
    Path("nvlink").write_text(f"#!/bin/bash\n[[ $1 == --version ]] && exit\n{text}\n")
    Path("nvlink").chmod(0o755)
    return str(Path("nvlink").resolve())


def places(theirs, ours, verdict_words):
    """Bits to flip in nvlink's cubin. Most are in the functions that differ, where an excuse might cover too much."""
    own = {section.name: section.data for section in ours.sections}
    code = [it for it in theirs.sections if it.name.startswith(".text.")]
    assert code
    yield f"the flags of {code[0].name}", theirs.shoff + 64 * theirs.sections.index(code[0]) + 8
    if "not proved" in verdict_words:
        # The examples' functions that nvlink leaves as they are.
        code = [it for it in code if "native" in it.name or "parent" in it.name]
    code = [it for it in code if own.get(it.name) != it.data] or code
    assert code or "debug-code-in-plain-links" in verdict_words
    for section in code[:3]:
        yield f"the first opcode of {section.name}", section.offset
        yield f"the last opcode of {section.name}", section.offset + section.size - 16
        yield f"the flags of {section.name}", theirs.shoff + 64 * theirs.sections.index(section) + 8
        attributes = next(it for it in theirs.sections if it.name == section.name.replace(".text", ".nv.info"))
        if (at := attributes.data.find(bytes([4, API_VERSION, 4, 0]))) >= 0:
            yield f"an attribute of {section.name}", attributes.offset + at + 4
    table = next(section for section in theirs.sections if section.type == elf.SYMTAB)
    last = max(at for at, symbol in enumerate(theirs.read_symbols()) if symbol.info & 0xF == 2 and symbol.home)
    yield "a function's binding", table.offset + 24 * last + 4


@pytest.mark.parametrize("entry", DEPARTURES, ids=lambda entry: entry.name)
def test_departure_shows_and_hides_nothing_else(entry, tmp_path):
    (tmp_path / "job").mkdir()
    for job in verdict.jobs_of(str(OURS), Recipe.parse(entry.example), tmp_path / "job"):
        saving = script(f'{jobs.toolkit(job.release)}/bin/nvlink "$@" && cp "${{@: -1}}" {tmp_path}/theirs')
        found = compare(str(OURS), job, saving)
        assert found.passes, found.words
        if entry.name in ONLY_IN_MESSAGES:
            assert verdict.judge(str(OURS), job) == (verdict.KNOWN, [entry.name])
        else:
            assert entry.name in found.names, found.words
        assert ("not proved" in found.words) == (entry.group == "Anew")
        if found.is_refusal:
            assert "the same" not in found.words
            for line in ["error   : Undefined reference to 'planted' in 'a.o'", "fatal   : planted"]:
                failing = script(f'{jobs.toolkit(job.release)}/bin/nvlink "$@"; echo "nvlink {line}"; exit 1')
                assert not compare(str(OURS), job, failing).passes or entry.name == "r-of-cuda-12" and "Undef" in line
            continue
        image = Path("theirs").read_bytes()
        planting = script(f'cp {tmp_path}/planted "${{@: -1}}"')
        planted = list(places(Elf(image), Elf((job.work / "compared.out").read_bytes()), found.words))
        for name, at in planted[: 2 if len(image) > 10**7 else None]:
            Path("planted").write_bytes(image[:at] + bytes([image[at] ^ 0x10]) + image[at + 1 :])
            assert not compare(str(OURS), job, planting).passes, name


@pytest.mark.parametrize("config", cases(["sm_120"], ["sm_100", "sm_103", "sm_110 -lineinfo"]))
def test_shortened_fences_are_explained_exactly(config):
    assert verdict.attempt(str(OURS), Recipe("known/fences", config=config)) == (verdict.KNOWN, ["shortened-fences"])


def test_every_example_is_in_the_list():
    named = {entry.example.split()[0] for entry in DEPARTURES}
    assert {f"known/{case.name}" for case in (ROOT / "tests/known").iterdir() if case.is_dir()} <= named
