"""What the notes say about each kind of failure."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from conftest import OURS, PTX_HEADER, SOURCES, TOOLKIT, compile_cuda, defined_symbols, enter_case, link, run


def notes(text):
    return "\n".join(line for line in text.splitlines() if line.startswith(("nvlink-rs note", " ")))


@pytest.mark.parametrize(
    ("case", "wanted"),
    {
        "undefined-library-not-passed": ["in 'caller.o'\n", "calls comm::peer(int, float)", "add -lcomm"],
        "undefined-not-rdc": ["'libscale.a:scale.o'", "without -rdc=true"],
        "multiple-definition-header": ["tally::twice(int)", "'one.o' defines", "'two.o' defines", "inline"],
        "prototype-mismatch": ["declares it as (32-bit) -> 32-bit", "defines it as (64-bit, 64-bit) -> 64-bit"],
        "arch-not-found": ["holds code for sm_90, compute_90", "-gencode arch=compute_75,code=sm_75"],
        "callee-regcount": ["limited to 32", "bounded(float*)", "calls middle(float*)", "calls heavy(float*)"],
        "shared-overflow": ["32000 bytes  stage(int)::scratch in 'stage.o'"],
        "constant-overflow": ["36000 bytes  one_table in 'one.o'"],
        "stack-size-recursion": ["the cycle is", "calls even_step(int*, int)", "calls odd_step(int*, int)"],
    }.items(),
)
def test_reported_failure(case, wanted):
    done = subprocess.run([OURS, *enter_case(f"reports/{case}"), "-o", "o"], capture_output=True, text=True)
    assert [phrase for phrase in wanted if phrase not in notes(done.stderr)] == [], done.stderr


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("__device__ int scale(long x) { return x; }", "scale(long), which differs in its signature"),
        ('extern "C" __device__ int scale(int x) { return x; }', 'declare it extern "C"'),
        ("int scale(int x) { return x; }", "for the host only"),
    ],
)
def test_near_miss(objects, source, wanted):
    assert wanted in notes(link("main.o", compile_cuda("near", source), status=255).stderr)


def test_definition_for_another_target(objects):
    run("nvcc", "-gencode=arch=compute_80,code=sm_80", "-dc", SOURCES[1])
    assert "defines it, but for sm_80 only" in notes(link(*objects, status=255).stderr)


def test_definition_in_a_shared_library(objects):
    run("nvcc", "-arch=sm_90", "-rdc=true", "-shared", "-Xcompiler=-fPIC", SOURCES[1], "-o", "libscale.so")
    assert "under nvlink-rs --host-link" in notes(link("main.o", "-L.", "-lscale", status=255).stderr)


def test_size_mismatch():
    one = compile_cuda("one", "extern __device__ int table[4]; __global__ void k(int* p) { *p = table[*p]; }")
    text = notes(link(one, compile_cuda("two", "__device__ int table[9];"), status=1).stderr)
    assert all(phrase in text for phrase in ["'one.o'", "16 bytes", "'two.o'", "36 bytes"])


def test_recursion_through_an_indirect_call():
    source = """
        extern __device__ int (*next)(int);
        __device__ int step(int x) { return x ? next(x - 1) + 1 : 0; }
        __device__ int (*next)(int) = step;
        __global__ void k(int* p) { *p = next(*p); }"""
    assert "through a pointer" in notes(link(compile_cuda("indirect", source)).stderr)


@pytest.mark.parametrize(("argument", "wanted"), [("--verbos", "'--verbose'"), ("-cpu-arch=x86_64", "'X86_64'")])
def test_nearest_option_or_value(argument, wanted):
    assert f"did you mean {wanted}" in notes(link(argument, status=1).stderr)


@pytest.mark.parametrize("switch", ["-w", "--no-notes"])
def test_notes_can_be_switched_off(objects, switch):
    assert link("main.o", switch, status=255).stderr.count("\n") == 1


def test_missing_and_failing_ptxas():
    Path("a.ptx").write_text("nonsense")
    assert "Missing .version directive" in link("a.ptx", status=1).stderr
    assert "Could not find ptxas" in link("a.ptx", status=1, env={}).stderr


@pytest.mark.parametrize("environment", [{}, {"NO_COLOR": "1"}])
def test_colour_on_a_terminal(environment):
    reader, terminal = pty.openpty()
    subprocess.run([OURS, "--verbos"], stderr=terminal, env=environment)
    assert (b"\x1b[" in os.read(reader, 4096)) == (not environment)


# The advice, as a command and as more arguments for the link.
CURES = {
    "archive-for-other-cpu": ("nvcc -arch=sm_90 -lib -rdc=true scale.cu -o libscale.a", []),
    "cudadevrt-not-on-path": ("true", [f"-L{TOOLKIT}/lib"]),
    "cudadevrt-lacks-target": ("nvcc -arch=sm_86 -dc cdp.cu", ["-arch=sm_86"]),
    "library-in-two-flavours": ("rm libcomm.a", []),
    "kernel-declared-as-function": ("ptxas -c -arch=sm_80 empty.ptx -o user.cubin", []),
    "host-lto-object": ("nvcc -arch=sm_90 -Xcompiler -flto -Xcompiler -fno-lto -dc scale.cu", []),
    "lto-ir-newer-arch": ("nvcc -gencode arch=compute_80,code=lto_80 -dc scale.cu", []),
}


@pytest.mark.parametrize("case", CURES)
def test_advice_cures_the_link(case):
    command, (cure, more) = [OURS, *enter_case(f"notes/{case}"), "-o", "o"], CURES[case]
    text = notes(
        run(*command, status=1 if case in ("library-in-two-flavours", "kernel-declared-as-function") else 255).stderr
    )
    assert re.search(Path("note.pattern").read_text().strip(), text) and "lto.cubin" not in text, text
    Path("empty.ptx").write_text(PTX_HEADER.replace("90", "80"))
    run(*cure.split())
    run(*command, *more)


def test_kernel_that_only_the_driver_launches():
    source = """
        #include <cuda.h>
        extern "C" __global__ void by_name() {}
        __global__ void launched() {}
        void go(CUmodule module, CUfunction* found) { launched<<<1, 1>>>(); cuModuleGetFunction(found, module, "by_name"); }"""
    assert "-Xnvlink --ignore-host-info" in notes(link(compile_cuda("host", source)).stderr)
    assert "by_name" not in defined_symbols("out.cubin")
    assert link("host.o", "--ignore-host-info").stderr == "" and "by_name" in defined_symbols("out.cubin")


def test_struct_of_two_sizes():
    def compile_with(name, count, rest):
        return compile_cuda(name, f"struct S {{ int x[{count}]; }};\n{rest}")

    caller = compile_with("caller", 2, "__device__ int f(S); __global__ void k(S s, int* p) { *p = f(s); }")
    callee = "__device__ int f(S s) { return s.x[1]; }"
    text = notes(link(caller, compile_with("callee", 5, callee), status=1).stderr)
    assert all(words in text for words in ["struct of 8 bytes", "struct of 20 bytes", "define that struct once"])
    link(caller, compile_with("callee", 2, callee))


def test_c_library_call_from_offloaded_code():
    Path("a.ptx").write_text(PTX_HEADER + ".extern .func abort();\n.visible .entry k() { call.uni abort; }")
    assert "define a device version" in notes(link("a.ptx", status=255).stderr)
    Path("b.ptx").write_text(PTX_HEADER + ".visible .func abort() { trap; }")
    link("a.ptx", "b.ptx")


def test_limit_behind_a_function_pointer():
    def program(parameter):
        source = f"""
            __device__ int large({parameter} x) {{ __shared__ volatile int tile[8000]; tile[x] = 1; return tile[x + 1]; }}
            __device__ int small(int x) {{ return x; }}
            __device__ auto elsewhere = large;
            __device__ auto chosen = small;
            __global__ void k(int* p) {{ __shared__ volatile int own[8000]; own[*p] = chosen(*p); }}"""
        return compile_cuda("pointer", source)

    text = notes(link(program("int"), status=255).stderr)
    assert "reaches large(int) only through a function pointer" in text and "other parameters" in text
    link(program("long"))


def test_source_that_was_compiled_for_the_host(objects):
    Path("scale.cpp").write_text("#include <cuda_runtime.h>\n__device__ int scale(int x) { return x; }")
    run("nvcc", "-arch=sm_90", "-dc", "scale.cpp")
    text = notes(link(*objects, status=255).stderr)
    assert "scale.cpp was compiled as host code" in text and "nvcc -x cu -dc" in text
    run("nvcc", "-arch=sm_90", "-x", "cu", "-dc", "scale.cpp")
    link(*objects)
