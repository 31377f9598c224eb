"""--size, on files whose parts are known."""

import json
import os
import re
from pathlib import Path

import pytest
from conftest import OURS, TOOLKIT, cases, compile_cuda, run

from kit.elf import Elf

TEMPLATE = """namespace n { template <int N> __global__ void fill(float *p) { for (int i = 0; i < N; i++) p[i * p[0] > 1] += sinf(p[i]); } }
#ifdef ONCE
EXTERN template __global__ void n::fill<1>(float *);
EXTERN template __global__ void n::fill<20>(float *);
#endif
void NAME() { n::fill<1><<<1, 1>>>(0); n::fill<20><<<1, 1>>>(0); }"""
TARGETS = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 86)]


def size(*arguments):
    return json.loads(run(OURS, "--size", "--json", *arguments).stdout)


def rows(report, table, member="bytes"):
    return {row["name"]: row[member] for row in report[table]}


def library(name, *flags, start=()):
    objects = [
        compile_cuda(part, TEMPLATE.replace("NAME", part), "-c", "-Xcompiler=-fPIC", f"-DEXTERN={extern}", *flags)
        for part, extern in (("one", ""), ("two", "extern"))
    ]
    run(*start, "g++", "-shared", *objects, f"-L{TOOLKIT}/lib", "-l:libcudart.so.13", "-Wl,-z,defs", "-o", name)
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


def follow(advice, flags):
    """Builds the library as the words of the advice say."""
    action = advice["action"]
    if linker := re.search(r"link with nvlink-rs (.*--host-link)", action):
        return library("cured.so", *flags, start=[OURS, *linker[1].split()])
    if strip := re.search(r"with (strip .*)", action):
        run(*strip[1].split(), "usual.so", "-o", "cured.so")
        return "cured.so"
    if dropped := re.match(r"drop (\w+):", action):
        return library("cured.so", *(flag for flag in flags if not flag.endswith(f"code={dropped[1]}")))
    if without := re.match(r"compile without (\S+) and (\S+)", action):
        return library("cured.so", *(flag for flag in flags if flag not in without.groups()))
    assert "extern template" in action, action
    return library("cured.so", *flags, "-DONCE", re.search(r"compile with (\S+)", action)[1])


ADVISED = {
    "whole": (
        [*TARGETS, "-lineinfo", "-g"],
        "compression gpus host-debug-information line-information repeated-kernels served-target",
    ),
    "relocatable": ([TARGETS[0], "-gencode=arch=compute_80,code=lto_80", "-rdc=true"], "compression lto-ir slim"),
}


@pytest.mark.parametrize("kind", cases([], ADVISED))
def test_each_advice_as_printed_gains_about_what_it_says(kind):
    flags, codes = ADVISED[kind]
    report = size(library("usual.so", *flags, start=[OURS, "--host-link"]))
    followed = [advice for advice in report["advice"] if advice["code"] in codes.split()]
    assert sorted(advice["code"] for advice in followed) == codes.split()
    for advice in followed:
        gain = report["bytes"] - os.path.getsize(follow(advice, flags))
        # The host linker rounds each segment to pages.
        assert advice["bytes"] == pytest.approx(gain, rel=0.25 if advice["estimated"] else 0, abs=4096), advice


@pytest.mark.extended
def test_an_object_is_advised_to_be_compiled_again():
    report = size(compile_cuda("one", TEMPLATE, "-c", *TARGETS))
    advice = next(advice for advice in report["advice"] if advice["code"] == "compression")
    cured = compile_cuda("one", TEMPLATE, "-c", *TARGETS, *advice["action"].partition("with nvcc")[2].split())
    assert advice["bytes"] == pytest.approx(report["bytes"] - os.path.getsize(cured), rel=0.25)


def actions(*inputs):
    run("ar", "rcs", "liball.a", *inputs)
    return {advice["code"]: advice["action"] for advice in size("liball.a")["advice"]}


def test_a_target_stays_where_it_alone_has_a_kernel():
    newer = "#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 860\n__global__ void newer(int *p) { *p = 1; }\n#endif"
    objects = [compile_cuda(name, source, "-c", *TARGETS) for name, source in (("one", TEMPLATE), ("two", newer))]
    assert re.search(r"but keep it in the 1 module .*two", actions(*objects)["served-target"])


def test_static_kernels_are_not_advised_to_be_shared():
    for linkage, is_advised in (("", True), ("static", False)):
        source = TEMPLATE.replace("__global__ void fill", f"{linkage} __global__ void fill")
        objects = [compile_cuda(name, source.replace("NAME", name), "-c", "-arch=sm_90") for name in ("one", "two")]
        assert ("repeated-kernels" in actions(*objects)) == is_advised


def test_text():
    text = run(OURS, "--size", library("usual.so", *TARGETS), "--top", "2").stdout
    for words in ["█", "n::fill<…>", "… 1 more", "--top COUNT", "drop sm_86: those GPUs also run sm_80"]:
        assert words in text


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
