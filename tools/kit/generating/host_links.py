"""Random host links over one set of CUDA objects: archives, groups, shared libraries, device links and linker options."""

from __future__ import annotations

import random
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from kit.generating import jobs

# What each module calls on the host and on the device. Module 6 is compiled without -rdc.
HOST_CALLS = {0: [2], 2: [6], 4: [1]}
DEVICE_CALLS = {0: [1], 1: [3], 4: [5]}
MODULES, RELOCATABLE = range(7), range(6)
OPTIONS = [
    "-Wl,--gc-sections",
    "-Wl,--as-needed",
    "-Wl,--no-as-needed",
    "-rdynamic",
    "-no-pie",
    "-Wl,-z -Wl,now",
    "-Wl,--exclude-libs,ALL",
    "-s",
]
OPTIONS += ["-Xlinker -rpath -Xlinker /nowhere", "-Wl,-Map,own.map", "-u run4", "-Wl,--defsym,x=0"]


def source(module: int) -> str:
    devices, hosts = DEVICE_CALLS.get(module, []), HOST_CALLS.get(module, [])
    return f"""
{"".join(f"__device__ int device{other}(int);" for other in devices)}
{"".join(f'extern "C" void run{other}();' for other in hosts)}
extern "C" void expect_kernel(const void *);
__device__ int variable{module};
__device__ int device{module}(int x) {{ return x + variable{module} {"".join(f"+ device{other}(x)" for other in devices)}; }}
static __global__ void kernel{module}(int *p) {{ *p = device{module}(*p); }}
__attribute__((constructor)) static void expect() {{ expect_kernel((const void *)kernel{module}); }}
extern "C" void run{module}() {{ kernel{module}<<<1, 1>>>(0); {"".join(f"run{other}();" for other in hosts)} }}
"""


def build_parts(directory: Path) -> None:
    """Leaves m0.o to m6.o, and libruntime.so."""
    for module in MODULES:
        (directory / f"m{module}.cu").write_text(source(module))
    for mode, modules in (("-dc", RELOCATABLE), ("-c", [6])):
        jobs.make(
            ["nvcc", "-arch=sm_90", "-Xcompiler=-fPIC", mode, *(f"m{module}.cu" for module in modules)],
            directory,
            "13.0",
        )
    jobs.make(
        [
            "gcc",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-shared",
            "-fPIC",
            str(jobs.TESTS / "host/runtime.c"),
            "-o",
            "libruntime.so",
        ],
        directory,
        "13.0",
    )


def main_source(called: list[int]) -> str:
    calls = [f"run{module}();" for module in called]
    return f"{''.join(f'void {call}' for call in calls)} int count_missing_kernels(); int main(int count, char **words) {{ if (count > 1) {{ {''.join(calls)} }} return count_missing_kernels(); }}"


class HostLink(NamedTuple):
    command: list[str]
    # The relocatable modules of its objects and archives.
    modules: list[int]
    has_device_link: bool


class Generator:
    def __init__(self, seed: int, linker: str, parts: Path, work: Path) -> None:
        self.rng, self.linker, self.parts, self.work = random.Random(seed), linker, parts, work

    def run(self, *command: str | Path) -> bool:
        return subprocess.run([*map(str, command)], cwd=self.work, capture_output=True).returncode == 0

    def objects(self, modules: list[int]) -> list[str]:
        return [f"{self.parts}/m{module}.o" for module in modules]

    def device_link(self, name: str, modules: list[int], visibility: str = "default") -> list[str]:
        modules = [module for module in modules if module in RELOCATABLE]
        options = ["--targets=sm_90", f"--host-visibility={visibility}", "--host-object", name]
        return [name] if modules and self.run(self.linker, *options, *self.objects(modules)) else []

    def shared_library(self, name: str, modules: list[int]) -> list[str]:
        rng = self.rng
        modules = sorted(
            {
                *modules,
                *(
                    other
                    for _ in range(2)
                    for module in [*modules, 1]
                    for other in DEVICE_CALLS.get(module, [])
                    if {0, 1} & {*modules} or module != 1
                ),
            }
        )
        own_link = (
            self.device_link(f"{name}.o", modules, rng.choice(["default", "hidden"])) if rng.random() < 0.9 else []
        )
        self.run(
            "g++",
            "-shared",
            *own_link,
            *self.objects(modules),
            *["-Wl,-Bsymbolic"] * (rng.random() < 0.2),
            "-o",
            f"lib{name}.so",
        )
        return [f"-l{name}"]

    def archive(self, name: str, members: list[str]) -> list[str]:
        self.run("ar", "rcsT" if self.rng.random() < 0.2 else "rcs", f"lib{name}.a", *members)
        word = self.rng.choice([f"-l{name}", f"lib{name}.a", f"-l:lib{name}.a"])
        forms = ["{}"] * 4 + [
            "-Wl,--whole-archive {} -Wl,--no-whole-archive",
            "-Wl,--push-state,--whole-archive {} -Wl,--pop-state",
            "-Wl,-Bstatic {} -Wl,-Bdynamic",
        ]
        return self.rng.choice(forms).format(word).split()

    def generate(self) -> HostLink:
        rng = self.rng
        called = rng.sample(MODULES, rng.randint(1, 2))
        (self.work / "main.c").write_text(main_source(called))
        self.run("gcc", "-c", "main.c")
        present = [module for module in rng.sample(MODULES, len(MODULES)) if rng.random() < 0.96]
        pieces, own = list[list[str]](), list[int]()
        while present:
            count, kind, name = (
                rng.randint(1, 4),
                rng.choices(["objects", "archive", "shared"], [3, 4, 1])[0],
                f"p{len(pieces)}",
            )
            group, present = present[:count], present[count:]
            own += group * (kind != "shared")
            pieces.append(
                self.objects(group)
                if kind == "objects"
                else self.archive(name, self.objects(group))
                if kind == "archive"
                else self.shared_library(name, group)
            )
        covered = rng.choice([[], [], own, own, own[1:], [*RELOCATABLE]])
        device_link = self.device_link("device.o", covered)
        pieces.insert(
            rng.choice([0, rng.randint(0, len(pieces))]),
            self.archive("device", device_link) if device_link and rng.random() < 0.25 else device_link,
        )
        inputs = [word for piece in pieces for word in piece]
        inputs = rng.choice(
            [inputs, ["-Wl,--start-group", *inputs, "-Wl,--end-group"], ["-Xlinker", "-(", *inputs, "-Xlinker", "-)"]]
        )
        if rng.random() < 0.2:
            (self.work / "inputs.rsp").write_text(shlex.join(inputs))
            inputs = ["@inputs.rsp"]
        options = [
            f"-fuse-ld={rng.choice(['bfd', 'gold', 'lld', 'mold'])}",
            *" ".join(rng.sample(OPTIONS, rng.randint(0, 2))).split(),
        ]
        runtime = [f"-L{self.parts}", "-lruntime", f"-Wl,-rpath,{self.parts}:$ORIGIN"]
        return HostLink(
            [
                rng.choice(["gcc", "g++", "clang++"]),
                *options,
                "main.o",
                "-L.",
                *inputs,
                *runtime,
                "-lstdc++",
                "-o",
                "app",
            ],
            own,
            bool(device_link),
        )
