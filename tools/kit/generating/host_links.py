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
OPTIONS += ["-Wl,--gc-sections", "-Wl,--as-needed", "-flto", "-flto", "-Wl,--dependency-file=own.d"]
# One name each: mold 1.10 runs out of memory on a list.
OPTIONS += ["-rdynamic -Wl,--exclude-libs,libp0.a,--exclude-libs,libp1.a"]
# It picks by the names of files, which only GNU ld and lld can add to their own layout.
SCRIPT = "SECTIONS { .picked : { *libp0.a:*(.text) *libp1.a:m3.o(.text) */m1.o(.text) } } INSERT AFTER .text;"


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
    """Leaves m0.o to m6.o, device-only copies of the relocatable ones as copy0.o to copy5.o, and libruntime.so."""
    for module in MODULES:
        (directory / f"m{module}.cu").write_text(source(module))
    for mode, modules in (("-dc", RELOCATABLE), ("-c", [6])):
        jobs.make(
            ["nvcc", "-arch=sm_90", "-Xcompiler=-fPIC", mode, *(f"m{module}.cu" for module in modules)],
            directory,
            "13.0",
        )
    for module in RELOCATABLE:
        jobs.make(["objcopy", "-j", ".nv*", "-j", "__nv*", f"m{module}.o", f"copy{module}.o"], directory, "13.0")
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
    # The objects and archives that nvcc would give to its device link.
    device_inputs: list[str]


class Generator:
    def __init__(self, seed: int, linker: str, parts: Path, work: Path) -> None:
        self.rng, self.linker, self.parts, self.work = random.Random(seed), linker, parts, work
        self.device_inputs: list[str] = []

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
        if rng.random() < 0.3:
            self.run(self.linker, "--host-link", "g++", "-shared", *self.objects(modules), "-o", f"lib{name}.so")
            return [f"-l{name}"]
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
        self.device_inputs.append(f"lib{name}.a")
        word = self.rng.choice([f"-l{name}", f"lib{name}.a", f"-l:lib{name}.a"])
        forms = ["{}"] * 4 + [
            "-Wl,--whole-archive {} -Wl,--no-whole-archive",
            "-Wl,--push-state,--whole-archive {} -Wl,--pop-state",
            "-Wl,-Bstatic {} -Wl,-Bdynamic",
        ]
        return self.rng.choice(forms).format(word).split()

    def with_device_only_copy(self, name: str, modules: list[int]) -> list[str]:
        """A shared library, whose users take its device code from a static twin without host code."""
        library = self.shared_library(name, modules)
        copies = [f"{self.parts}/copy{module}.o" for module in modules if module in RELOCATABLE]
        return [*self.archive(f"{name}_nv", copies), *library]

    def piece(self, kind: str, name: str, modules: list[int]) -> list[str]:
        if kind == "objects":
            self.device_inputs += self.objects(modules)
            return self.objects(modules)
        if kind == "archive":
            return self.archive(name, self.objects(modules))
        if kind == "shared":
            return self.shared_library(name, modules)
        return self.with_device_only_copy(name, modules)

    def in_response_file(self, inputs: list[str]) -> list[str]:
        """One of the driver's, or of the linker's own."""
        if self.rng.random() < 0.5:
            (self.work / "inputs.rsp").write_text(shlex.join([*inputs, r"-Wl,-rpath,/a b/\$ORIGIN"]))
            return ["@inputs.rsp"]
        parts = [part for word in inputs for part in (word.split(",")[1:] if word.startswith("-Wl,") else [word])]
        (self.work / "inputs.rsp").write_text(shlex.join(part for part in parts if part != "-Xlinker"))
        return ["-Wl,@inputs.rsp"]

    def options(self, driver: str) -> list[str]:
        linker = self.rng.choice(["bfd", "gold", "lld", "mold"])
        options = [f"-fuse-ld={linker}", *" ".join(self.rng.sample(OPTIONS, self.rng.randint(0, 3))).split()]
        if linker in ("bfd", "lld") and self.rng.random() < 0.3:
            (self.work / "layout.ld").write_text(SCRIPT)
            options.append("-Wl,-T,layout.ld")
        # lld has no plugin for gcc's LTO, and the others need one for clang's that may not be installed.
        if (linker == "lld") != (driver == "clang++"):
            options = [option for option in options if option != "-flto"]
        return options

    def generate(self) -> HostLink:
        rng = self.rng
        driver = rng.choice(["gcc", "g++", "clang++"])
        options = self.options(driver)
        (self.work / "main.c").write_text(main_source(rng.sample(MODULES, rng.randint(1, 2))))
        self.run(driver, "-xc", "-fPIC", *["-flto"] * ("-flto" in options), "-c", "main.c")
        present = [module for module in rng.sample(MODULES, len(MODULES)) if rng.random() < 0.96]
        pieces, own = list[list[str]](), list[int]()
        while present:
            count, kind = rng.randint(1, 4), rng.choices(["objects", "archive", "shared", "twin"], [9, 12, 3, 1])[0]
            group, present = present[:count], present[count:]
            own += group * (kind in ("objects", "archive"))
            pieces.append(self.piece(kind, f"p{len(pieces)}", group))
        covered = rng.choice([[], [], [], own, own, own[1:], [*RELOCATABLE]])
        device_link = self.device_link("device.o", covered)
        place = rng.choice([0, rng.randint(0, len(pieces))])
        if device_link and rng.random() < 0.25:
            pieces.insert(place, self.archive("device", device_link))
        else:
            pieces.insert(place, device_link)
            self.device_inputs += device_link
        inputs = [word for piece in pieces for word in piece]
        inputs = rng.choice(
            [inputs, ["-Wl,--start-group", *inputs, "-Wl,--end-group"], ["-Xlinker", "-(", *inputs, "-Xlinker", "-)"]]
        )
        if rng.random() < 0.25:
            inputs = self.in_response_file(inputs)
        runtime = [f"-L{self.parts}", "-lruntime", f"-Wl,-rpath,{self.parts}:$ORIGIN"]
        command = [driver, *options, "main.o", "-L.", *inputs, *runtime, "-lstdc++", "-o", "app"]
        return HostLink(command, self.device_inputs)
