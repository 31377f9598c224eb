"""Links across releases and across the GPUs of a family, and the choice of a fatbin's image."""

import itertools
import re
import struct
from pathlib import Path

import pytest
from conftest import NVLINK, OURS, ROOT, SOURCES, TOOLKIT, assert_links_like_nvlink, compile_cuda, enter_case, link, run

from kit.elf import Elf
from kit.generating import jobs
from kit.judging import verdict

FP64 = "__global__ void k(double* p) { p[0] = p[1] * p[2] + p[3] / p[4]; }"


def old_nvcc(*arguments, release="12.9"):
    jobs.make(["nvcc", *map(str, arguments)], Path(), release)


@pytest.mark.parametrize(("built", "linked"), [("80", "80"), ("80", "86"), ("90", "90"), ("90a", "90a")])
@pytest.mark.parametrize("case", ["resources", "shared-memory"])
def test_cuda_12_objects_in_a_cuda_13_link(case, built, linked):
    work = jobs.build(ROOT / "tests/corpus" / case, f"sm_{built}", "12.9")
    job = jobs.Job(case, work, "13.0", jobs.link_arguments(work, f"sm_{linked}"), True)
    with jobs.locked(work):
        assert verdict.judge(str(OURS), job) == (verdict.SAME, [])


@pytest.mark.parametrize(("built", "linked"), [("sm_100", "sm_100"), ("sm_101", "sm_110"), ("sm_120a", "sm_120a")])
def test_blackwell_cubins_of_cuda_12_in_a_cuda_13_link(built, linked):
    for source in SOURCES:
        old_nvcc(f"-arch={built}", "-rdc=true", "-cubin", source)
    assert_links_like_nvlink("main.cubin", "scale.cubin", f"-L{TOOLKIT}/lib", "-lcudadevrt", arch=linked)


def test_named_release_decides_the_output():
    old_nvcc("-arch=sm_90", "-dc", *SOURCES)
    for release in ("12.9", "13.0", "13.5"):
        link("main.o", "scale.o", linker=jobs.toolkit(release) / "bin/nvlink")
        Path("out.cubin").rename(f"{release}.cubin")
        link("main.o", "scale.o", f"--cuda-release={release}")
        run(ROOT / "tools/cubin-diff", f"{release}.cubin", "out.cubin")
    run(ROOT / "tools/cubin-diff", "12.9.cubin", "out.cubin", status=1)


def test_objects_newer_than_the_named_release(objects):
    assert "newer than toolkit (130 vs 129)" in link(*objects, "--cuda-release=12.9", status=1).stderr


def test_retired_target_gets_sensible_advice(objects):
    text = link(*objects, arch="sm_60", status=1).stderr
    assert "12.9" in text and "sm_80" not in text


def test_dynamic_shared_memory_is_aligned_as_its_ptx_asks():
    run(OURS, *enter_case("edges/aligned-dynamic-shared"), "-o", "out.cubin")
    sections = Elf(Path("out.cubin").read_bytes()).sections
    assert any(
        section.align >= 128 and section.size % 128 == 0
        for section in sections
        if section.name.startswith(".nv.shared.")
    )


def test_code_for_another_schedule_is_compiled_from_its_ptx():
    compile_cuda("k", FP64, "-gencode=arch=compute_100,code=compute_100", "-dc")
    link("k.o", arch="sm_103", linker=NVLINK)
    Path("out.cubin").rename("reference.cubin")
    link(compile_cuda("k", FP64, "-arch=sm_100", "-dc"), arch="sm_103")
    run(ROOT / "tools/cubin-diff", "reference.cubin", "out.cubin")


def test_code_for_another_schedule_is_refused_without_ptx():
    text = link(
        compile_cuda("k", FP64, "-gencode=arch=compute_100,code=sm_100", "-dc"), arch="sm_103", status=255
    ).stderr
    assert "'k.o'" in text
    assert_links_like_nvlink(
        compile_cuda("k", FP64, "-gencode=" + re.search(r"-gencode (\S+sm_103)", text)[1], "-dc"), arch="sm_103"
    )


def test_sm_120_and_sm_121_have_one_schedule():
    assert_links_like_nvlink(compile_cuda("k", FP64, "-gencode=arch=compute_120,code=sm_120", "-dc"), arch="sm_121")
    assert run("nvdisasm", "-c", "-hex", "out.cubin").stdout == run("nvdisasm", "-c", "-hex", "reference.cubin").stdout


def test_old_tensor_memory_code_is_refused_in_a_newer_link():
    source = '__global__ void k() { asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"); }'
    Path("k.cu").write_text(source)
    old_nvcc("-gencode=arch=compute_100a,code=sm_100a", "-dc", "k.cu")
    assert "compile it with CUDA 13.0" in link("k.o", "--cuda-release=13.0", arch="sm_100a", status=255).stderr


@pytest.mark.parametrize(
    ("held", "targets"),
    [("75 80 86 90 90a", "86 89 90 90a"), ("90 120 120f 120a 121 121f", "120 120a 121 121f")],
)
def test_choice_among_the_members_of_a_fatbin(held, targets):
    """Each member defines a variable that names it."""
    entries = []
    for sm, (kind, suffix) in itertools.product(held.split(), {"elf": "cubin", "ptx": "ptx"}.items()):
        Path("m.ptx").write_text(
            f".version 9.0\n.target sm_{sm}\n.address_size 64\n.visible .global .u32 v_{kind}{sm}_;"
        )
        run("ptxas", "-c", f"-arch=sm_{sm}", "m.ptx", "-o", "m.cubin")
        image = f"--image3=kind={kind},sm={sm},file=m.{suffix}"
        run("fatbinary", "-64", "--cmdline=--compile-only ", "--device-c", "--create=m.fatbin", image)
        entries.append(Path("m.fatbin").read_bytes()[16:])
    for pair, target in itertools.product(itertools.combinations(entries, 2), targets.split()):
        body, chosen = b"".join(pair), []
        Path("x.fatbin").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body)
        for linker in (NVLINK, OURS):
            run(linker, f"-arch=sm_{target}", "x.fatbin", "-o", "out.cubin")
            chosen.append(set(re.findall(rb"v_\w+_", Path("out.cubin").read_bytes())))
        assert chosen[0] == chosen[1], target
