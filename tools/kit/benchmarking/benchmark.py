"""Time NVIDIA's tools and nvlink-rs in turn, and check that their outputs are equal.

With --write it replaces those parts' figures in docs/performance.md, and draws docs/speed.svg from that page.
The jobs are cached. All parts take about 5 GB and 40 minutes.
"""

from __future__ import annotations

import argparse
import heapq
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from kit.benchmarking import vendor_libraries
from kit.benchmarking.measure import FLOOR, Command, Cost, side_by_side
from kit.benchmarking.speed_plot import plot
from kit.generating.jobs import build, link_arguments
from kit.judging import step
from kit.judging.same_bytes import first_difference
from kit.judging.thin_check import LAST_RESORT
from kit.judging.verdict import cubin_differences
from kit.judging.verify import REGISTERS, STACK, STO_KERNEL, File, faults, records
from kit.places import CACHE, ROOT, TOOLS, toolkit

OURS = ROOT / "target/release/nvlink-rs"
SHAPES = ["app", "templates", "dispatch", "archive", "debug"]
NCCL_TARGETS = [75, 80, 90, 100, 110, 120]
HEADER = "| Workload | NVIDIA, ms | Ours, ms | Floor, ms | Times faster | NVIDIA, MB | Ours, MB | Our share of the memory | Output |\n|---|--:|--:|--:|--:|--:|--:|--:|---|"
# The jobs of a thin LTO link. Each stage waits for the one before.
LTO_STAGES = ["survey of a module", "thin job", "piece of a thin job"]
# What CMake gives to the device link in a Release build.
RELEASE_FLAGS = (
    "-forward-unknown-to-host-compiler -O3 -DNDEBUG -Xcompiler=-fPIC -Wno-deprecated-gpu-targets -shared -dlink".split()
)
DIFFERENT = "DIFFERENT"


class Job(NamedTuple):
    directory: Path
    arguments: list[str]

    def reference(self) -> Command:
        return Command([str(toolkit() / "bin/nvlink"), *self.arguments, "-o", "reference.cubin"], self.directory)

    def ours(self, *more: str, output: str = "candidate.cubin") -> Command:
        return Command([str(OURS), *self.arguments, *more, "-o", output], self.directory)

    def verdict(self, output: str = "candidate.cubin") -> str:
        want, got = ((self.directory / name).read_bytes() for name in ("reference.cubin", output))
        return DIFFERENT if cubin_differences(want, got) else "equal" if first_difference(want, got) else "same bytes"


class Timed(NamedTuple):
    seconds: float
    purpose: str
    subject: str


class Row(NamedTuple):
    name: str
    nvidia: Cost
    ours: Cost
    verdict: str
    floor: float | None = None

    @property
    def speedup(self) -> float:
        return self.nvidia.seconds / self.ours.seconds

    def __str__(self) -> str:
        times = " | ".join(milliseconds(value) for value in (self.nvidia.seconds, self.ours.seconds, self.floor))
        memory = f"{self.nvidia.megabytes:.0f} | {self.ours.megabytes:.0f} | {self.ours.megabytes / self.nvidia.megabytes:.2f}"
        return f"| {self.name} | {times} | {self.speedup:.1f} | {memory} | {self.verdict} |"


Lines = Iterator[Row | str]


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e3:,.{max(0, -1 - math.floor(math.log10(seconds * 10)))}f}"


def workload(shape: str, scale: int, sm: int = 90) -> Job:
    work = CACHE / "jobs" / f"{shape}-{scale}-sm{sm}"
    if not (work / "link.args").exists():
        subprocess.run([ROOT / "tools/make-workload", shape, str(scale), work, f"--arch=sm_{sm}"], check=True)
    return Job(work, (work / "link.args").read_text().splitlines())


def real(name: str, *more: str) -> Job:
    work = Path(subprocess.check_output([ROOT / "tools/real-workload", name], text=True).strip())
    return Job(work, [*more, *(work / "link.args").read_text().splitlines()])


def case(path: Path, config: str = "sm_90") -> Job:
    work = build(ROOT / path, config)
    return Job(work, link_arguments(work, config))


def link(name: str, job: Job, floor_for: int | None = None) -> Row:
    inputs = [path.name for path in job.directory.iterdir() if path.suffix in (".o", ".a", ".fatbin")]
    floors: list[float] = []

    def measure_floor() -> None:
        """Before each of our runs, so that both meet the same load on the machine."""
        if floor_for:
            command = [str(FLOOR), "floor", str(floor_for), "reference.cubin", *inputs]
            floors.append(float(subprocess.check_output(command, cwd=job.directory)))

    nvidia, ours = side_by_side(job.reference(), job.ours()._replace(prepare=measure_floor))
    row = Row(name, nvidia, ours, job.verdict(), median(floors) if floors else None)
    for stem in ("reference", "candidate"):
        (job.directory / f"{stem}.cubin").unlink()
    return row


def whole_steps() -> Lines:
    shadow, app = CACHE / "jobs/shadow", workload("app", 1)
    subprocess.run([OURS, "--shadow-toolkit", shadow, "--cuda-home", toolkit()], check=True, stdout=subprocess.DEVNULL)
    jobs = {
        "nvcc -dlink, NCCL, six targets": real(
            "nccl", *(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in NCCL_TARGETS)
        ),
        "nvcc -dlink, GPU4PySCF, sm_90": real("pyscf", "-arch=sm_90"),
        "nvcc -dlink, app-1": Job(
            app.directory, ["-arch=sm_90", *(name for name in app.arguments if name.endswith(".o"))]
        ),
    }
    for name, job in jobs.items():
        outputs = {toolkit(): shadow.with_name("reference.o"), shadow: shadow.with_name("candidate.o")}
        commands = [
            [f"{home}/bin/nvcc", *RELEASE_FLAGS, *job.arguments, "-o", str(output)] for home, output in outputs.items()
        ]
        nvidia, ours = side_by_side(*(Command(words, job.directory) for words in commands))
        if b"nvl_record_module" not in outputs[shadow].read_bytes():
            sys.exit(f"{name}: the shadow left the step to nvcc")
        yield Row(name, nvidia, ours, DIFFERENT if step.differences(*outputs.values()) else "equal")


def host_links() -> Lines:
    home, work, app, nvshmem = toolkit(), CACHE / "jobs", workload("app", 1), real("nvshmem")
    subprocess.run(["nvcc", "-arch=sm_90", "-dc", *(ROOT / "examples/cuda").glob("*.cu")], cwd=work, check=True)
    flags = ["-gencode=arch=compute_90,code=sm_90", "-Xcompiler=-fPIC"]
    subprocess.run(
        ["nvcc", *flags, "-dc", f"-I{nvshmem.directory}/wheel/nvidia/nvshmem/include", nvshmem.directory / "kernel.cu"],
        cwd=work,
        check=True,
    )
    jobs = {
        "two small objects": (Job(work, ["main.o", "scale.o"]), []),
        "a kernel with NVSHMEM": (Job(work, ["kernel.o", str(nvshmem.directory / nvshmem.arguments[-1])]), ["-shared"]),
        "app-1": (
            Job(app.directory, [name for name in app.arguments if name.endswith(".o")]),
            ["-Wl,--unresolved-symbols=ignore-all,-z,muldefs"],
        ),
    }
    for name, (job, options) in jobs.items():
        host = [*job.arguments, *options, f"-L{home}/lib", "-lcudart_static", "-o"]
        steps = [
            ["nvcc", *flags, "-dlink", *job.arguments, "-o", f"{work}/device.o"],
            ["g++", f"{work}/device.o", *host, f"{work}/reference"],
        ]
        words = [str(OURS), "--host-link", "g++", *host, f"{work}/usual"]
        nvidia, ours = side_by_side(
            Command(["sh", "-c", " && ".join(map(shlex.join, steps))], job.directory), Command(words, job.directory)
        )
        is_whole = subprocess.run([OURS, "--check", work / "usual"], capture_output=True).returncode == 0
        yield Row(f"Host link, {name}", nvidia, ours, "registered" if is_whole else DIFFERENT)
        if "-shared" in options:
            subprocess.run([words[0], "--slim", *words[1:-1], f"{work}/slim"], cwd=job.directory, check=True)
            usual, slim = ((work / stem).stat().st_size / 1e6 for stem in ("reference", "slim"))
    yield f"\nWith `--slim` the NVSHMEM library has {slim:.2f} MB in place of {usual:.2f}, which is {slim / usual:.2f} of it."
    yield from links_without_cuda(work)


def links_without_cuda(work: Path) -> Iterator[str]:
    """What --host-link adds to a link that has no use for it."""
    work = work / "plain"
    work.mkdir(exist_ok=True)
    for number in range(40):
        body = f"std::map<int, std::string> m; while (n--) m[n * {number}] += std::to_string(n); return m.size();"
        (work / f"f{number}.cpp").write_text(f"#include <map>\n#include <string>\nint f{number}(int n) {{ {body} }}")
    calls = [f"f{number}(n)" for number in range(40)]
    declarations = "".join(f"int f{number}(int);" for number in range(40))
    (work / "main.cpp").write_text(f"{declarations} int main(int n, char **) {{ return {' + '.join(calls)}; }}")
    sources = sorted(path.name for path in work.glob("*.cpp"))
    yield "\n| Link of 41 C++ objects without CUDA | Plain, ms | With `--host-link`, ms | Added, ms |\n|---|--:|--:|--:|"
    for driver in (["g++"], ["g++", "-flto"], ["clang++"]):
        subprocess.run([*driver, "-O2", "-c", *sources], cwd=work, check=True)
        command = [*driver, "-O2", *(f"{name[:-4]}.o" for name in sources), "-o", "app"]
        plain, ours = side_by_side(Command(command, work), Command([str(OURS), "--host-link", *command], work))
        before, after = plain.seconds * 1e3, ours.seconds * 1e3
        yield f"| {' '.join(driver)} | {before:,.0f} | {after:,.0f} | {after - before:.0f} |"


def real_links() -> Lines:
    for name, title in [("nccl", "NCCL"), ("pyscf", "GPU4PySCF")]:
        yield from (link(f"Link, {title}, sm_{sm}", real(name, f"-arch=sm_{sm}"), sm) for sm in (90, 120))
    yield link("Link, a callback with cuFFT", case(Path("tests/libraries/cufft")))


def time_on(cores: int, jobs: list[Timed]) -> float:
    """The longest job goes first, to the core that is free first."""
    total = 0.0
    for stage in LTO_STAGES:
        busy = [0.0] * cores
        for seconds in sorted((job.seconds for job in jobs if job.purpose == stage), reverse=True):
            heapq.heapreplace(busy, busy[0] + seconds)
        total += max(busy)
    return total


def on_16_cores(name: str, command: Command, nvidia: Cost) -> str:
    start = time.perf_counter()
    said = subprocess.run(
        [*command.words, "--time-phases"], cwd=command.directory, capture_output=True, text=True, check=True
    ).stderr
    seconds, rows = time.perf_counter() - start, re.findall(r"(?m)job +([\d.]+) ms, (.*?)(?: \((.*)\))?$", said)
    jobs = [Timed(float(taken) / 1e3, purpose, subject) for taken, purpose, subject in rows]
    taken, longest = max(0, seconds - time_on(len(os.sched_getaffinity(0)), jobs)) + time_on(16, jobs), max(jobs)
    bound = f"the {longest.purpose}{f' for {longest.subject}' * bool(longest.subject)}, with {longest.seconds:.1f} s"
    return f"- {name}: {taken:.1f} s, {nvidia.seconds / taken:.1f} times faster. The longest of its {len(jobs)} jobs is {bound}."


def resources(cubin: Path) -> dict[str, tuple[int, int]]:
    """The registers and the stack of each kernel."""
    file = File(cubin.read_bytes())
    values = {
        (code, words[0]): words[1] for code, words in records(file.named(".nv.info")) if code in (REGISTERS, STACK)
    }
    kernels = (at for at in file.code if file.symbols[at].other & STO_KERNEL)
    return {file.symbols[at].name: (values[REGISTERS, at], values[STACK, at]) for at in kernels}


def register_class(count: int) -> int:
    """A GPU hands registers out in eights, and up to 32 they do not limit how many threads run."""
    return math.ceil(max(count, 32) / 8)


def thin_verdict(job: Job, output: str) -> str:
    want, got = resources(job.directory / "reference.cubin"), resources(job.directory / output)
    if want.keys() != got.keys() or faults((job.directory / output).read_bytes(), []):
        return DIFFERENT
    worse = sum(register_class(got[name][0]) > register_class(want[name][0]) for name in want)
    return f"{worse} of {len(want)} need more registers"


def lto_of(name: str, title: str) -> Lines:
    before = real(name, "-arch=sm_90")
    edited = next((before.directory / "edited").glob("*.o")).name
    job = before._replace(arguments=[f"edited/{word}" if word == edited else word for word in before.arguments])
    earlier, cache = CACHE / "jobs/earlier-cache", CACHE / "jobs/cache"

    def restore() -> None:
        shutil.rmtree(cache, ignore_errors=True)
        shutil.copytree(earlier, cache)

    # The default's entry is for the edited program, and thin LTO's are for the program before the edit.
    shutil.rmtree(earlier, ignore_errors=True)
    for filling in (job.ours(f"--cache-dir={earlier}"), before.ours("--thin-lto", "-v", f"--cache-dir={earlier}")):
        done = subprocess.run(filling.words, cwd=job.directory, check=True, capture_output=True, text=True)
        if LAST_RESORT in done.stderr:
            sys.exit(f"{title}: thin LTO left the link to the default")
    cached = f"--cache-dir={cache}"
    runs = {
        "default, no cache": job.ours(output="default-cold.cubin"),
        "default, unchanged": job.ours(f"--cache-dir={earlier}", output="default-warm.cubin"),
        "thin, no cache": job.ours("--thin-lto", output="thin-cold.cubin"),
        "thin, one file edited": job.ours("--thin-lto", cached, output="thin-edited.cubin")._replace(prepare=restore),
        "thin, unchanged": job.ours("--thin-lto", cached, output="thin-warm.cubin"),
    }
    nvidia, *costs = side_by_side(job.reference(), *runs.values(), least_runs=2)
    for (label, command), cost in zip(runs.items(), costs, strict=True):
        yield Row(
            f"LTO, {title}, {label}",
            nvidia,
            cost,
            (partial(thin_verdict, job) if "thin" in label else job.verdict)(command.words[-1]),
        )
    shares = (cost.busy_seconds / nvidia.busy_seconds for cost in (costs[0], costs[2]))
    yield "\nWithout a cache the default takes {:.2f} times nvlink's processor time, and thin LTO {:.2f}. Estimated for 16 cores:\n".format(
        *shares
    )
    yield on_16_cores("Thin", runs["thin, no cache"], nvidia)


def lto_step() -> Lines:
    job, shadow = real("ggml"), CACHE / "jobs/shadow"
    subprocess.run([OURS, "--shadow-toolkit", shadow, "--cuda-home", toolkit()], check=True, stdout=subprocess.DEVNULL)
    words = ["-dlink", "-dlto", *(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (100, 120))]
    words += [word for word in job.arguments if word.endswith(".o")]
    outputs = {toolkit(): shadow.with_name("reference.o"), shadow: shadow.with_name("candidate.o")}
    commands = (Command([f"{home}/bin/nvcc", *words, "-o", str(path)], job.directory) for home, path in outputs.items())
    nvidia, ours = side_by_side(*commands)
    want, got = (cubins_of(path) for path in outputs.values())
    is_same = len(want) == len(got) == 2 and want == got
    yield Row("nvcc -dlink -dlto, ggml, sm_100 and sm_120", nvidia, ours, "same bytes" if is_same else DIFFERENT)


def cubins_of(host_object: Path) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cuobjdump", "-xelf", "all", host_object], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return [path.read_bytes() for path in sorted(Path(folder).iterdir())]


def ptx_links() -> Lines:
    ptx, cache = case(Path("benches/ptx-only")), CACHE / "jobs/cache"
    cached = ptx.ours(f"--cache-dir={cache}", output="warm.cubin")
    subprocess.run(cached.words, cwd=ptx.directory, check=True)
    reference, cold, warm = side_by_side(ptx.reference(), ptx.ours(), cached)
    yield Row("ptx-only, no cache", reference, cold, ptx.verdict())
    yield Row("ptx-only, unchanged", reference, warm, ptx.verdict("warm.cubin"))


def from_python(name: str, work: Path, sm: int, inputs: list[str], is_lto: bool = False) -> str:
    package = CACHE / "jobs/python/nvlink_rs"
    shutil.copytree(ROOT / "python/nvlink_rs", package, dirs_exist_ok=True)
    (package / "lib").mkdir(exist_ok=True)
    shutil.copy(OURS.with_name("libnvlink_rs.so"), package / "lib/libnvlink_rs.so.0")
    options = [f"-arch=sm_{sm}" + " -lto" * is_lto] * 2
    command = [
        sys.executable,
        "-m",
        "kit.benchmarking.jit_host",
        str(toolkit() / "lib/libnvJitLink.so.13"),
        *options,
        *inputs,
    ]
    nvidia, ours = map(
        float,
        subprocess.check_output(
            command, cwd=work, env=os.environ | {"PYTHONPATH": f"{TOOLS}:{package.parent}"}
        ).split(),
    )
    want, got = (resources(work / f"{stem}.cubin") for stem in ("reference", "candidate"))
    return f"| {name} | {milliseconds(nvidia)} | {milliseconds(ours)} | {nvidia / ours:.2f} | {'the same' if want == got else DIFFERENT} |"


def jit() -> Lines:
    work, home, sources = CACHE / "jobs", toolkit(), [*(ROOT / "examples/cuda").glob("*.cu")]
    yield "| Workload | nvJitLink, ms | Ours, ms | Times faster | Kernels and their needs |\n|---|--:|--:|--:|---|"
    nvshmem = real("nvshmem")
    for sm in (90, 100):
        yield from_python(f"A kernel with NVSHMEM's device library, sm_{sm}", nvshmem.directory, sm, nvshmem.arguments)
    subprocess.run(["nvcc", "-arch=lto_90", "-dc", *sources], cwd=work, check=True)
    yield from_python("Two small modules of LTO IR", work, 90, ["main.o", "scale.o"], is_lto=True)
    subprocess.run(["nvcc", "-arch=sm_90", "-rdc=true", "-ptx", *sources], cwd=work, check=True)
    libraries = [
        OURS.with_name("libnvlink_rs.a"),
        home / "lib/libnvptxcompiler_static.a",
        home / "lib/libnvJitLink.so.13",
    ]
    flags = ["-O2", f"-I{ROOT}/include", f"-I{home}/include", f"-Wl,-rpath,{home}/lib", "-lm"]
    subprocess.run(["cc", ROOT / "benches/jit.c", *libraries, *flags, "-o", "jit"], cwd=work, check=True)
    nvidia, ours = map(float, subprocess.check_output(["./jit", "main.ptx", "scale.ptx"], cwd=work).split())
    yield f"| Two small modules of PTX, from C with nvPTXCompiler | {milliseconds(nvidia)} | {milliseconds(ours)} | {nvidia / ours:.2f} | |"


def synthetic() -> Lines:
    means = []
    for scale in (1, 4, 10):
        rows = [link(f"{shape}-{scale}", workload(shape, scale), 90) for shape in SHAPES]
        means.append(f"{geometric_mean(row.speedup for row in rows):.1f} at scale {scale}")
        yield from rows
    yield link("app-4, sm_100", workload("app", 4, 100), 100)
    yield link("tiny", case(Path("benches/tiny")))
    yield f"\nThe geometric means of the five shapes are {', '.join(means)}."


PARTS: dict[str, Callable[[], Lines]] = {"step": whole_steps, "host": host_links, "real": real_links}
PARTS |= {name.lower(): partial(lto_of, name.lower(), name) for name in ("LightGBM", "ggml")}
PARTS |= {"lto-step": lto_step, "ptx": ptx_links, "jit": jit, "synthetic": synthetic}
PARTS |= {"slim": partial(vendor_libraries.table, OURS)}


def rewrite(part: str, lines: list[Row | str]) -> None:
    page, marker = ROOT / "docs/performance.md", f"<!-- {part} -->"
    before, _, after = page.read_text().split(marker)
    text = "\n".join([before + marker, *[HEADER] * isinstance(lines[0], Row), *map(str, lines), marker + after])
    page.write_text(text)
    cells = (
        line.split(" | ")
        for line in text.splitlines()
        if re.match(r"\| (nvcc -dlink,|Link,|LTO, LightGBM, \w+, [no])", line)
    )
    (ROOT / "docs/speed.svg").write_text(plot({row[0][2:]: float(row[4]) for row in cells}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--write", action="store_true")
    options, is_equal = parser.parse_args(), True
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    subprocess.run(["cargo", "build", "--release", "--lib", "--bins", "--example", "floor"], cwd=ROOT, check=True)
    os.environ["PATH"] = f"{toolkit()}/bin:{os.environ['PATH']}"
    os.environ.pop("NVLINK_RS_CACHE_DIR", None)
    (CACHE / "jobs").mkdir(exist_ok=True)
    print(HEADER)
    for part in options.parts or PARTS:
        lines = []
        for line in PARTS[part]():
            print(line, flush=True)
            lines.append(line)
            is_equal &= DIFFERENT not in str(line)
        if options.write:
            rewrite(part, lines)
    return not is_equal
