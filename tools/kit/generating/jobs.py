"""Makes the inputs of a link: from a case's directory, from a small PTX case, or from a random seed."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from kit.generating.ptx_cases import CASES
from kit.generating.random_cuda import Program
from kit.generating.random_header import HeaderProgram
from kit.generating.random_program import program
from kit.places import CACHE, TESTS, TOOLS, toolkit

DEFAULT_BUILD = 'for source in *.cu; do nvcc $NVCC_FLAGS -dc "$source"; echo "${source%.cu}.o" >> link.args; done'
PTX_ONLY = "--ptx-only"  # in a config: the objects hold no machine code
PTX_VERSIONS = {"12.4": "8.4", "12.6": "8.5", "12.8": "8.7", "12.9": "8.8"}


class Unbuildable(Exception):
    """The compiler refuses the inputs."""


@dataclass(frozen=True)
class Recipe:
    """Says how to make a job. As text: `corpus/calls 13.0 sm_90 -G : -r`."""

    source: str  # a directory under tests/, or ptx/NAME, random/SEED, wide/SEED or cuda/SEED
    release: str = "13.0"
    config: str = "sm_90"  # the target, and the compiler's flags
    flags: tuple[str, ...] = ()  # for both linkers

    @classmethod
    def parse(cls, text: str) -> Recipe:
        head, _, flags = text.partition(" : ")
        source, release, config = head.split(maxsplit=2)
        return cls(source, release, config, tuple(flags.split()))

    def __str__(self) -> str:
        return f"{self.source} {self.release} {self.config} : {' '.join(self.flags)}".removesuffix(" : ")


@dataclass
class Job:
    label: str
    work: Path
    release: str
    arguments: list[str]
    # Whether the link should succeed; None if either will do.
    links: bool | None
    cubins: list[Path] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


def run(command: list[str], where: Path, release: str, **env: str) -> subprocess.CompletedProcess[str]:
    env = dict(os.environ) | {"PATH": f"{toolkit(release)}/bin:{TOOLS}:{os.environ['PATH']}"} | env
    return subprocess.run(command, cwd=where, env=env, capture_output=True, text=True, errors="replace", timeout=1800)


def make(command: list[str], where: Path, release: str, **env: str) -> None:
    if (done := run(command, where, release, **env)).returncode:
        raise Unbuildable(done.stderr[-400:])


@contextmanager
def locked(work: Path) -> Iterator[None]:
    """Tests that run side by side share the cached directories."""
    work.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{work}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def build(case: Path, config: str, release: str = "13.0") -> Path:
    """The directory of a case's inputs, which are cached."""
    files = (path for path in sorted(case.rglob("*")) if path.is_file() and path.name != "expect")
    sources = b"".join(path.name.encode() + path.read_bytes() for path in files)
    key = hashlib.sha1(sources + f"{config}{toolkit(release)}".encode()).hexdigest()[:10]
    work = CACHE / "cases" / f"{case.name}-{re.sub(r'[^A-Za-z0-9_]+', '-', config)}-{key}"
    with locked(work):
        if not (work / "built").exists():
            shutil.rmtree(work, ignore_errors=True)
            shutil.copytree(case, work, copy_function=shutil.copyfile)
            script = ["build.sh"] if (work / "build.sh").exists() else ["-c", DEFAULT_BUILD]
            flags = config.replace("sm_", "compute_").replace(PTX_ONLY, "") if PTX_ONLY in config else config
            make(["bash", "-e", *script], work, release, NVCC_FLAGS=f"-arch={flags} -I{TESTS / 'corpus'}")
            (work / "built").touch()
    return work


def link_arguments(work: Path, config: str, release: str = "13.0") -> list[str]:
    """The case's own arguments if they name a target, else inside the command line that nvcc issues."""
    own, root = (work / "link.args").read_text().splitlines(), toolkit(release)
    if any(re.match(r"--?arch\b", argument) for argument in own):
        return own
    arch, *flags = config.split()
    extra = ["-g"] * ("-G" in flags) + ["-dlto", f"-nvvmpath={root}/nvvm"] * ("-dlto" in flags)
    libraries = ["-lcudadevrt", "--host-ccbin", "gcc"]
    return ["-m64", f"--arch={arch}", *extra, f"-L{root}/lib", "-cpu-arch=X86_64", *own, *libraries]


def is_expected(case: Path, outcome: str, label: str) -> bool:
    """A case's file `expect` has lines `fails PATTERN` and `unbuildable PATTERN`, which are matched to the recipe."""
    lines = (case / "expect").read_text().splitlines() if (case / "expect").exists() else []
    return any(
        word == outcome and re.search(pattern, label) for word, _, pattern in (line.partition(" ") for line in lines)
    )


def held_cubins(work: Path) -> list[Path]:
    """The machine code of a case's objects."""
    folder = work / "cubins"
    if not folder.exists():
        folder.mkdir()
        for file in [*work.glob("*.o"), *work.glob("*.a")]:
            run([f"{toolkit()}/bin/cuobjdump", "-all", "-xelf", "all", str(file)], folder, "13.0")
    return [*folder.iterdir(), *(path for path in work.glob("*.cubin") if path.stem not in ("reference", "candidate"))]


def from_directory(recipe: Recipe) -> Iterator[Job]:
    """The directory is locked while the job is in use."""
    case = TESTS / recipe.source
    work = build(case, recipe.config, recipe.release)
    arguments = [*link_arguments(work, recipe.config, recipe.release), *recipe.flags]
    # Code that the link compiles has no input to be checked against.
    compiles = re.search("lto|ptx", str(recipe) + " ".join(arguments).replace(str(CACHE), ""))
    links = not is_expected(case, "fails", str(recipe))
    with locked(work):
        yield Job(str(recipe), work, recipe.release, arguments, links, [] if compiles else held_cubins(work))


def assemble(texts: list[str], recipe: Recipe, work: Path) -> list[Path]:
    arch, *flags = recipe.config.split()
    for index, text in enumerate(texts):
        (work / f"m{index}.ptx").write_text(text)
        make(["ptxas", f"-arch={arch}", "-c", *flags, f"m{index}.ptx", "-o", f"m{index}.cubin"], work, recipe.release)
    return [work / f"m{index}.cubin" for index in range(len(texts))]


def from_ptx(recipe: Recipe, work: Path) -> Job:
    (kind, name), arch = recipe.source.split("/"), recipe.config.split()[0]
    case = CASES[name] if kind == "ptx" else None
    texts = case.texts(arch, PTX_VERSIONS.get(recipe.release, "9.0")) if case else program(int(name), arch)
    cubins = assemble(texts, recipe, work)
    arguments = [f"-arch={arch}", *(cubin.name for cubin in cubins), *recipe.flags]
    return Job(str(recipe), work, recipe.release, arguments, case.links if case else None, cubins)


def from_cuda(recipe: Recipe, work: Path) -> Iterator[Job]:
    """A random program without a cache, with an empty one, and after an edit."""
    seed, (arch, *flags) = int(recipe.source.split("/")[1]), recipe.config.split()
    program = HeaderProgram(seed) if seed % 2 else Program(seed)

    def compile_file(index: int) -> str:
        (work / f"m{index}.cu").write_text(program.file(index))
        make(["nvcc", f"-arch={arch}", *flags, "-w", "-dc", f"m{index}.cu"], work, recipe.release)
        return f"m{index}.o\n"

    (work / "link.args").write_text("".join(map(compile_file, range(program.count))))
    arguments = link_arguments(work, recipe.config, recipe.release) + ["--ignore-host-info"] * (
        program.rng.random() < 0.2
    )
    job = Job(str(recipe), work, recipe.release, [*arguments, *recipe.flags], None)
    yield job
    job = replace(job, label=f"{recipe} (cached)", environment={"NVLINK_RS_CACHE_DIR": "cache"})
    yield job
    compile_file(program.edit())
    yield replace(job, label=f"{recipe} (edited)")
