"""--size, on files whose parts are known."""

import json
import os
from pathlib import Path

import pytest
from conftest import OURS, compile_cuda, run

from kit.elf import Elf

TEMPLATE = """namespace n { template <int N> __global__ void fill(float *p) { for (int i = 0; i < N; i++) p[i * p[0] > 1] += sinf(p[i]); } }
void NAME() { n::fill<1><<<1, 1>>>(0); n::fill<20><<<1, 1>>>(0); }"""
TARGETS = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 86)]


def size(*arguments):
    return json.loads(run(OURS, "--size", "--json", *arguments).stdout)


def rows(report, table, member="bytes"):
    return {row["name"]: row[member] for row in report[table]}


def library(name, *flags):
    objects = [
        compile_cuda(part, TEMPLATE.replace("NAME", part), "-c", "-Xcompiler=-fPIC", *flags) for part in ("one", "two")
    ]
    run("g++", "-shared", *objects, "-o", name)
    return name


def test_parts_add_up_in_each_kind_of_file(objects):
    run("ar", "rcs", "liball.a", *objects)
    run("nvcc", "-arch=sm_90", *objects, "-o", "app")
    run(OURS, "--targets=sm_90", "--fatbin=out.fatbin", "-o", "out.cubin", *objects)
    lto = compile_cuda("lto", TEMPLATE, "-arch=sm_90", "-dc", "-dlto")
    for name in ["main.o", "liball.a", "app", "out.fatbin", "out.cubin", lto, OURS.parent / "libnvlink_rs.so"]:
        report = size(name)
        assert (report["format"], report["version"], report["bytes"]) == ("nvlink-rs-size", 1, os.path.getsize(name))
        for table in ("kinds", "targets", "sources", "kernels"):
            assert (sum(rows(report, table).values()), sum(rows(report, table, "unpacked_bytes").values())) == (
                report["bytes"],
                report["unpacked_bytes"],
            )
    kinds, sections = rows(size("app"), "kinds"), Elf(Path("app").read_bytes())
    assert kinds["unlinked code"] + kinds["PTX"] + 2 * 16 == len(sections.named("__nv_relfatbin"))
    assert {"main.cu", "scale.cu", "(device link)"} <= set(rows(size("app"), "sources")) and "LTO IR" in rows(
        size(lto), "kinds"
    )


@pytest.mark.extended
def test_each_advice_gains_about_what_it_says():
    usual = library("usual.so", *TARGETS, "-lineinfo")
    report = size(usual)
    gains = {advice["code"]: advice["bytes"] for advice in report["advice"]}
    cures = {
        "served-target": [TARGETS[0], "-lineinfo"],
        "line-information": TARGETS,
        "compression": [*TARGETS, "-lineinfo", "--compress-mode=size", "-Xfatbin=-compress-all"],
    }
    for code, flags in cures.items():
        assert gains[code] == pytest.approx(report["bytes"] - os.path.getsize(library("cured.so", *flags)), rel=0.25), (
            code
        )
    assert gains["repeated-kernels"] == pytest.approx(rows(report, "kernels")["n::fill<…>"] / 2, rel=0.01)
    text = run(OURS, "--size", usual, "--top", "2").stdout
    assert all(
        words in text
        for words in ["█", "n::fill<…>", "… 1 more", "--top COUNT", "drop sm_86: those GPUs also run sm_80"]
    ), text


def test_what_grew():
    old, new = library("old.so", TARGETS[0]), library("new.so", *TARGETS)
    change = size(old, new)
    assert (
        change["format"] == "nvlink-rs-size-change"
        and change["targets"][0]["name"] == "sm_86"
        and change["targets"][0]["old_bytes"] == 0
    )
    assert run(OURS, "--size", old, new).stdout.startswith("old.so to new.so: +")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "absent"),
        (["text"], "'text' is not supported"),
        (["cut.o"], "cut.o"),
        (["--top=x", "main.o"], "--top"),
        ([], "No input"),
    ],
)
def test_bad_input(objects, arguments, cause):
    Path("text").write_text("words")
    Path("cut.o").write_bytes(Path("main.o").read_bytes()[:3000])
    assert cause in run(OURS, "--size", *arguments, status=1).stderr
