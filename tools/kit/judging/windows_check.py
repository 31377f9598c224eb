"""Link each case under wine with NVIDIA's nvlink.exe and with LINKER, an nvlink-rs.exe, and compare what they do.

The cases are those of link-check whose inputs are objects and static libraries. Each is linked from COFF objects and
.lib files, of which every second object is a /bigobj one, and from bare fatbins. Compared: the exit status, the
messages, the registration file, and the cubin by same-bytes.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from kit.generating import coff, jobs
from kit.judging.same_bytes import first_difference
from kit.judging.verdict import FAILED, IGNORED_LINE, REFUSED, SAME, SKIPPED, contents
from kit.places import TESTS, WINDOWS, WINE, toolkit, windows_path

FORMS = ("coff", "fatbin")


@dataclass
class Observed:
    status: int
    messages: Counter[str]
    registration: bytes | None
    cubin: bytes | None


def members(archive: Path, work: Path) -> list[Path]:
    folder = work / f"{archive.stem}-members"
    folder.mkdir()
    subprocess.run(["ar", "x", archive], cwd=folder, check=True)
    return [folder / name for name in subprocess.check_output(["ar", "t", archive], text=True).splitlines()]


def as_coff(built: Path, words: list[str], work: Path) -> list[str]:
    for number, elf in enumerate(sorted(built.glob("*.o"))):
        coff.convert(elf, work / f"{elf.stem}.obj", is_big=number % 2 == 1)
    for archive in built.glob("lib*.a"):
        objects = [work / f"{member.stem}.obj" for member in members(archive, work)]
        coff.library(work / f"{archive.stem.removeprefix('lib')}.lib", objects)
    return [re.sub(r"^lib(.*)\.a$", r"\1.lib", re.sub(r"\.o$", ".obj", word)) for word in words]


def as_fatbins(built: Path, words: list[str], work: Path) -> list[str]:
    objects = []
    for word in words:
        path = built / re.sub(r"^-l(.*)", r"lib\1.a", word)
        if path.is_file():
            objects += members(path, work) if path.suffix == ".a" else [path]
    names = []
    for elf in objects:
        if fatbin := coff.device_sections(elf).get("__nv_relfatbin"):
            names.append(f"{elf.stem}.fatbin")
            (work / names[-1]).write_bytes(fatbin)
    return names


def observe(linker: Path, arguments: list[str], work: Path) -> Observed:
    outputs = [work / "out.cubin", work / "out.c"]
    for output in outputs:
        output.unlink(missing_ok=True)
    command = [str(WINE), str(linker), *arguments, "-o", "out.cubin", "--register-link-binaries=out.c"]
    done = subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800)
    lines = re.sub(r"(?m)^nvlink-rs ", "nvlink ", done.stdout + done.stderr).splitlines()
    messages = Counter(line for line in lines if not re.match(IGNORED_LINE, line))
    return Observed(done.returncode, messages, contents(outputs[1]), contents(outputs[0]))


def difference(want: Observed, got: Observed) -> str | None:
    if (want.status, want.messages) != (got.status, got.messages):
        return f"status {got.status} and {[*got.messages]}, not {want.status} and {[*want.messages]}"
    if want.status != 0:
        return None
    if want.registration != got.registration:
        return "the registration file differs"
    if want.cubin is None or got.cubin is None:
        return "a linker wrote no cubin"
    return first_difference(want.cubin, got.cubin)


def judge(linker: Path, case: Path, config: str, form: str) -> str:
    label = str(jobs.Recipe(f"{case.parent.name}/{case.name}", config=config))
    if jobs.is_expected(case, "unbuildable", label):
        return SKIPPED
    built = jobs.build(case, config)
    root = toolkit(WINDOWS)
    arch, *flags = config.split()
    arguments = ["-m64", f"--arch={arch}", f"-L{windows_path(root / 'lib/x64')}", "-cpu-arch=X86_64"]
    arguments += ["-g"] * ("-G" in flags) + ["-dlto", f"-nvvmpath={windows_path(root / 'nvvm')}"] * ("-dlto" in flags)
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        words = (built / "link.args").read_text().splitlines()
        arguments += [*(as_coff if form == "coff" else as_fatbins)(built, words, work), "-lcudadevrt"]
        want = observe(root / "bin/nvlink.exe", arguments, work)
        found = difference(want, observe(linker, arguments, work))
    if want.status != 0 and not jobs.is_expected(case, "fails", label):
        found = found or f"the link should succeed: {[*want.messages]}"
    if found:
        print(f"FAIL {label} from {form}\n    {found[:600]}", flush=True)
        return FAILED
    return REFUSED if want.status else SAME


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("linker", type=Path)
    parser.add_argument("cases", nargs="*", type=Path, help="default: the whole corpus")
    parser.add_argument("-c", "--config", action="append", help="target and compile flags; default sm_90")
    parser.add_argument("-f", "--form", action="append", choices=FORMS, help="of the inputs; default both")
    options = parser.parse_intermixed_args()
    cases = options.cases or sorted(path for path in (TESTS / "corpus").iterdir() if path.is_dir())
    counts = Counter(
        judge(options.linker.absolute(), case.absolute(), config, form)
        for case in cases
        for config in options.config or ["sm_90"]
        for form in options.form or FORMS
    )
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in (SAME, REFUSED, SKIPPED, FAILED)))
    return bool(counts[FAILED] or counts[SKIPPED] == counts.total())
