"""The options whose effect is neither in the cubin nor in the messages."""

import json
import os
import re
from pathlib import Path

import pytest
from conftest import NVLINK, OURS, ROOT, SOURCES, assert_links_like_nvlink, compile_cuda, enter_case, link, run


@pytest.mark.parametrize("flags", ["-ghls=lcs-aug", "-ghls=lcs-abs", "-ghls --shared", "-ghls -r"])
def test_host_linker_script(flags):
    for linker, script in [(NVLINK, "reference"), (OURS, "ours")]:
        run(linker, *flags.split(), "-o", script)
    assert Path("ours").read_text() == Path("reference").read_text()


def test_time_has_nvlinks_columns():
    run("nvcc", "-arch=compute_90", "-dc", *SOURCES)
    tables = []
    for linker in (NVLINK, OURS):
        link("main.o", "scale.o", f"--time={linker.name}.csv", linker=linker)
        tables.append([line.split(",") for line in Path(f"{linker.name}.csv").read_text().splitlines()])
    assert tables[0][0] == tables[1][0] and len(tables[1]) == 3
    assert {len(row) for row in tables[1]} == {len(tables[0][0])}


def listed_graph(text):
    rows = re.findall(r"(?m)^(\d+): (\S.*?) ->(.*)$", text)
    names = {number: name for number, name, _ in rows}
    return {name: {names[callee] for callee in callees.split()} for _, name, callees in rows}


@pytest.mark.parametrize("case", ["calls", "indirect", "recursion"])
def test_call_graphs(case):
    arguments, graphs = enter_case(f"corpus/{case}"), []
    for linker in (NVLINK, OURS):
        flags = ["-dump-callgraph", "-dump-callgraph-no-demangle"]
        texts = [run(linker, *arguments, "-o", "o", flag, "-dot=g").stderr for flag in flags]
        propagated = sorted(re.findall(r"(?m)^regcount .*", texts[0]))
        graphs.append(
            (
                [listed_graph(text) for text in texts],
                propagated,
                set(Path("g").read_text().replace('"', "").splitlines()),
            )
        )
    assert graphs[0] == graphs[1] and any(graphs[0][0][0].values())


def test_virtual_target_writes_only_the_registration(objects):
    for linker in (NVLINK, OURS):
        run(linker, "-arch=compute_90", *objects, "-o", "out.cubin", f"--register-link-binaries={linker.name}.c")
    assert Path("nvlink.c").read_text() == Path("nvlink-rs.c").read_text() and not Path("out.cubin").exists()


def test_debug_link_without_debug_information(objects):
    assert_links_like_nvlink(*objects, "-g", "--suppress-debug-info")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_nested_options_files(objects, encoding):
    os.rename("scale.o", "größe 1.o")
    Path("inner").write_text('"größe 1.o"\r\n', encoding=encoding)
    Path("outer").write_text("main.o\r\n@inner\r\n", encoding=encoding)
    link("--options-file=outer")


def test_path_that_is_not_utf8(objects):
    os.rename("scale.o", b"\xff.o")
    Path("list").write_bytes(b"main.o \xff.o")
    link("@list")


def test_cycle_of_options_files():
    Path("self").write_text("@self")
    assert "Too many options file opened 'self'" in link("@self", status=1).stderr


def test_internal_options_need_the_switch(objects):
    assert "Unknown option" in link(*objects, "--edbg=1", status=1).stderr
    assert "linking 'scale.o'" in link(*objects, "--edbg=1", env={"NVLINK_RS_INTERNAL": "1"}).stderr


def test_unified_index_is_refused(objects):
    assert "is refused" in link(*objects, "--uidx-file=main.o", status=1).stderr


def test_version_names_us_and_the_release():
    text = run(OURS, "--version").stdout
    assert "nvlink-rs" in text and re.search(r"release 13\.0, V13\.0\.88", text)


def test_bytes_do_not_depend_on_threads():
    run(ROOT / "tools/make-workload", "app", "0.25", ".")
    outputs = set()
    for threads in (1, 2, 7):
        run(OURS, "@link.args", "-o", "out.cubin", f"--threads={threads}")
        outputs.add(Path("out.cubin").read_bytes())
    assert len(outputs) == 1


def test_time_phases(objects):
    assert re.search(r"resolve +[\d.]+ ms", link(*objects, "--time-phases").stderr)


def test_why_live(objects):
    assert re.search(r"apply\(int\*\) in 'main.o'\s+calls scale\(int\)", link(*objects, "--why-live=scale(int)").stdout)


def test_map():
    arguments = enter_case("corpus/dead-code")
    text = run(OURS, *arguments, "-o", "out.cubin", "--map=-").stdout
    run(OURS, *arguments, "-o", "out.cubin", "--map=map.json")
    report = json.loads(Path("map.json").read_text())
    kernel = next(kernel for kernel in report["kernels"] if kernel["name"] == "_Z18launched_from_herePx")
    assert report["version"] == 1 and kernel["registers"] == {"count": 24, "set_by": "_Z18launched_from_herePx"}
    assert {"name": "dead", "demangled": "dead", "kind": "global", "size": 4000, "file": "kernels.o"} in report[
        "symbols"
    ]
    assert "dead_helper(int)" in [symbol["demangled"] for symbol in report["removed"]]
    assert "dead_helper(int)" in text.split("\nRemoved\n")[1]


STACKS = """
#define FRAME(n) volatile int a[n]; a[x] = x;
template <class... T> struct a_long_name_for_a_wrapper {};
using W = a_long_name_for_a_wrapper<a_long_name_for_a_wrapper<a_long_name_for_a_wrapper<a_long_name_for_a_wrapper<int>>>>;
__device__ __noinline__ int small(int x) { FRAME(8) return a[1]; }
__device__ __noinline__ int large(int x) { FRAME(100) return a[1] + small(x); }
__device__ __noinline__ int odd(int x);
__device__ __noinline__ int even(int x) { return x ? odd(x - 1) * x : 1; }
__device__ int (*pointer)(int) = even;
__device__ __noinline__ int odd(int x) { return x ? pointer(x - 1) + x : 0; }
template <class T> __global__ void bounded(int *p) { *p = small(*p) + large(*p); }
template __global__ void bounded<W>(int *);
__global__ void endless(int *p) { *p = large(*p) + even(*p); }
"""


def test_map_shows_what_sets_the_stack():
    name = compile_cuda("stacks", STACKS)
    text = link(name, "--ignore-host-info", "--map=-").stdout
    assert re.search(
        r"\d+ bytes  void bounded<\S*…>.*\n +4\d\d bytes  calls large\(int\)\n +\d+ bytes  calls small\(int\)\n  shared",
        text,
    )
    assert re.search(
        r"no bound.*\n.*endless.*\n.*calls even.*\n.*calls odd.*\n.*through a pointer, may call even\(int\) again\n  shared",
        text,
    )
    sizes = [int(size) for size in re.findall(r"(\d+) bytes", text.split("\nSymbols\n")[1].split("\nRemoved")[0])]
    assert sizes == sorted(sizes, reverse=True) and "of code in 2 kernels" in text.split("\nKernel")[0]
    kernels = json.loads(link(name, "--ignore-host-info", "--map=-", "--map-format=json").stdout)["kernels"]
    assert [
        sum(frame["bytes"] for frame in each["stack"]["chain"]) == each["stack"]["bytes"] for each in kernels
    ].count(True) == 1
