"""Tries the installed wheel on Windows itself. It needs only NVIDIA's nvidia-cuda-nvcc wheel beside it."""

import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import nvlink_rs

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
SOURCES = {
    "main.ptx": HEADER + ".extern .func step();\n.visible .entry run() { call step, (); ret; }\n",
    "step.ptx": HEADER + ".visible .func step() { ret; }\n",
}

with tempfile.TemporaryDirectory() as directory:
    for name, text in SOURCES.items():
        Path(directory, name).write_text(text)
    command = [str(Path(sysconfig.get_path("scripts"), "nvlink-rs.exe")), "-arch=sm_90", *SOURCES, "-o", "out.cubin"]
    environment = os.environ | {"NVLINK_RS_REFERENCE": "1"}
    said = subprocess.check_output(command, cwd=directory, env=environment, text=True)
    assert "the same bytes" in said, said
    linked = nvlink_rs.link({name: text.encode() for name, text in SOURCES.items()}, "-arch=sm_90")
    assert linked.cubin == Path(directory, "out.cubin").read_bytes()
