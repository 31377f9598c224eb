"""Links in memory from a Python process of 2 GiB, with nvJitLink and with our module in turn, and prints both times.

python3 -m kit.benchmarking.jit_host NVJITLINK "OUR OPTIONS" "ITS OPTIONS" INPUT...
"""

from __future__ import annotations

import ctypes
import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

INPUT_ANY = 10
SECONDS = 8


def link_with_nvjitlink(library: ctypes.CDLL, options: list[str], inputs: dict[str, bytes]) -> bytes:
    def call(name: str, *arguments: object) -> None:
        if status := library[f"nvJitLink{name}"](*arguments):
            sys.exit(f"nvJitLink{name} gave {status}")

    handle, size = ctypes.c_void_p(), ctypes.c_size_t()
    call("Create", ctypes.byref(handle), len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options)))
    for name, data in inputs.items():
        kind = {".a": 6, ".o": 5}.get(Path(name).suffix, INPUT_ANY)
        call("AddData", handle, kind, data, ctypes.c_size_t(len(data)), name.encode())
    call("Complete", handle)
    call("GetLinkedCubinSize", handle, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    call("GetLinkedCubin", handle, cubin)
    call("Destroy", ctypes.byref(handle))
    return cubin.raw


def main() -> None:
    library, ours, theirs, *names = sys.argv[1:]
    inputs, nvjitlink = {name: Path(name).read_bytes() for name in names}, ctypes.CDLL(library)
    nvlink_rs, _ballast = importlib.import_module("nvlink_rs"), b"x" * (2 << 30)
    links: dict[str, Callable[[], bytes]] = {
        "reference.cubin": lambda: link_with_nvjitlink(nvjitlink, ["-no-cache", *theirs.split()], inputs),
        "candidate.cubin": lambda: nvlink_rs.link(inputs, *ours.split()).cubin,
    }
    times: dict[str, list[float]] = {name: [] for name in links}
    for name, link in links.items():
        Path(name).write_bytes(link())
    while sum(map(sum, times.values())) < SECONDS:
        for name, link in links.items():
            start = time.perf_counter()
            link()
            times[name].append(time.perf_counter() - start)
    print(*map(median, times.values()))


if __name__ == "__main__":
    main()
