"""The manual's commands work as written, its quoted output is what they print, and its links lead somewhere."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import OURS, ROOT, TOOLKIT, run

from kit.places import CACHE

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "tools/README.md"]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
FILE_NAME = re.compile(r"(?:#|//) ([\w.]+)\n")
# test_packages.py runs the first, in an environment without CUDA. The others measure.
NOT_RUN_HERE = re.compile(r"pip install \.|tools/(benchmark|growth)")
END = "--- end of a block ---"


def sessions():
    """The commands of a page share a shell and a directory, up to each heading of the third level."""
    for page in PAGES:
        for part in re.split(r"^(?=### )", page.read_text(), flags=re.M):
            blocks = [block for block in BLOCK.findall(part) if not NOT_RUN_HERE.search(block[1])]
            if any(language == "sh" for language, _ in blocks):
                needs_checkout = page.name == "CONTRIBUTING.md"
                name = f"{page.stem}: {part.splitlines()[0].lstrip('# ')}"
                yield pytest.param(blocks, needs_checkout, id=name, marks=[pytest.mark.extended] * needs_checkout)


def matches(quoted, printed):
    return re.search(".*".join(map(re.escape, re.split("\n?…\n?|\n", quoted.strip()))), printed, re.S)


@pytest.mark.parametrize(("blocks", "needs_checkout"), [*sessions()])
def test_commands(blocks, needs_checkout, objects):
    shutil.copytree(ROOT / "examples/cuda", ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    Path("examples").symlink_to(ROOT / "examples")
    os.mkdir("home")
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT)
    script, quoted = "", []
    for language, body in blocks:
        if language == "sh":
            script += f"{body}echo '{END}'\n"
            quoted.append(None)
        elif language == "output":
            quoted[-1] = body
        elif name := FILE_NAME.match(body):
            Path(name[1]).write_text(body)
    homes = {
        "CARGO_HOME": f"{Path.home()}/.cargo",
        "RUSTUP_HOME": f"{Path.home()}/.rustup",
        "CUDA_TOOLKIT_CACHE": str(CACHE),
    }
    path = os.pathsep.join([str(OURS.parent), os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = (
        homes | os.environ | {"PATH": path, "HOME": os.path.abspath("home"), "CUDA_HOME": os.path.abspath("cuda")}
    )
    # `set -e` passes over a failure on the left of &&.
    script = re.sub(r"(?m)(?<!^)\s&&\s", "\n", script)
    said = run(
        "bash", "-eu", "-c", f"exec 2>&1\n{script}", env=environment, cwd=ROOT if needs_checkout else None
    ).stdout
    for wanted, printed in zip(quoted, said.split(END)[:-1], strict=True):
        assert wanted is None or matches(wanted, printed), f"the manual says:\n{wanted}but the commands print:{printed}"


def test_quoted_output_can_differ():
    assert matches("a…c\nd\n", "xabc\nd") and not matches("a…c\nd\n", "abd\nc")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_command_escapes_and_each_link_leads_somewhere(page):
    assert all(language for language, _ in BLOCK.findall(page.read_text()))
    prose = BLOCK.sub("", page.read_text())
    assert not re.search(r"\n\n    ", prose), "an indented block would not be run"
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings], (
                anchor
            )
