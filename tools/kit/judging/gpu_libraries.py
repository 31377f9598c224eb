"""The programs of tests/across, for tools/gpu-check. Ours has shared libraries, and the control has nvcc's one link."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from kit.generating import jobs

RELEASE = "13.0"
# It lets the driver link the modules from their PTX, which the bundle otherwise forbids.
WITH_JIT = '#!/bin/sh\nunset CUDA_DISABLE_PTX_JIT\nexec "$0.program"\n'


class Way(NamedTuple):
    # ARCH stands for the bundle's target.
    flags: str = "-arch=ARCH"
    # Ours, and the host compiler's, for each library.
    options: str = ""
    host_options: str = ""
    nvcc_links_core: bool = False


WAYS = {
    "plain": Way(),
    "debug": Way("-arch=ARCH -G"),
    "lto": Way("-arch=ARCH -dlto"),
    "jit": Way("-arch=sm_75"),
    "deferred": Way(options="--defer-device-link"),
    "nvcc": Way(nvcc_links_core=True),
    "stripped": Way(host_options="-fuse-ld=lld -s -Wl,--gc-sections,-Bsymbolic-functions"),
}


def add(case: Path, way: Way, arch: str, linker: Path, folder: Path, runtime: Path) -> None:
    def make(*command: str | Path) -> None:
        jobs.make([*map(str, command)], folder, RELEASE)

    folder.mkdir(parents=True)
    home = jobs.toolkit(RELEASE)
    nvcc = [f"{home}/bin/nvcc", *way.flags.replace("ARCH", arch).split(), "-Xcompiler=-fPIC"]
    sources = sorted(case.glob("*.cu"))
    make(*nvcc, "-dc", *sources)
    objects = [f"{source.stem}.o" for source in sources]
    end = [f"-L{home}/lib", "-L.", "-lcudadevrt", str(runtime), "-ldl", "-Wl,-rpath,$ORIGIN"]
    make(*nvcc, "-dlink", *objects, "-o", "control.o")
    make("g++", "-s", "control.o", *objects, *end, "-o", "nvlink")
    common = []
    if "common.o" in objects:
        make("ar", "rcs", "libcommon.a", "common.o")
        common = ["libcommon.a"]
    libraries: list[str] = []
    for name in (name for name in ("core", "mid", "plugin") if f"{name}.o" in objects):
        link = ["g++", "-shared", f"{name}.o", *common, *libraries, *end, "-o", f"lib{name}.so"]
        if name == "core" and way.nvcc_links_core:
            make(*nvcc, "-dlink", "core.o", *common, "-o", "core-link.o")
            make(link[0], "core-link.o", *link[1:])
        else:
            options = way.options.split() * (name != "plugin")
            make(linker, *options, "--host-link", *link, *way.host_options.split())
        libraries = [] if name == "plugin" else [f"-l{name}", *libraries]
    make(linker, "--host-link", "g++", "-s", "main.o", *libraries, *end, "-o", "ours")
    for path in [*folder.glob("*.o"), *folder.glob("*.a")]:
        path.unlink()
    if arch not in way.flags.replace("ARCH", arch):
        for side in ("nvlink", "ours"):
            (folder / side).rename(folder / f"{side}.program")
            (folder / side).write_text(WITH_JIT)
            (folder / side).chmod(0o755)
