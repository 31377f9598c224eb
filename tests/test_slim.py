"""--slim with --gpu and --compress-mode, on any module. cuobjdump judges what is left."""

import json
import random
import re
import struct
import tempfile
from pathlib import Path

import pytest
from conftest import OURS, ROOT, TOOLKIT, cases, compile_cuda, run

from kit.elf import Elf

KERNEL = """__global__ void NAME(float *p) {
#pragma unroll
    for (int i = 0; i < 40; i++) p[i] += __sinf(p[i + 1]);
}
void launch_NAME() { NAME<<<1, 1>>>(0); }"""
RUNTIME = [f"-L{TOOLKIT}/lib", "-lcudart_static"]
LZ4, ZSTD = 0x2000, 0x8000


def module(name, codes, *flags):
    targets = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes.split()]
    return compile_cuda(name, KERNEL.replace("NAME", name), "-c", "-Xcompiler=-fPIC", *targets, *flags)


def library(*inputs, ours=(), output="libslim.so"):
    start = [OURS, *ours, "--host-link"] if ours else []
    return run(*start, "g++", "-shared", *inputs, "-o", output).stderr


def images(path):
    """The bytes of each image, by its kernel and its target."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        run("cuobjdump", "-all", "-xelf", "all", "-xptx", "all", Path(path).absolute(), cwd=folder)
        for image in Path(folder).iterdir():
            kernel = re.search(rb"_Z\d+([a-z]+)Pf", data := image.read_bytes())
            number = re.search(r"sm_(\w+)\.", image.name)[1]
            found[kernel and kernel[1].decode(), f"{'sm' if image.suffix == '.cubin' else 'compute'}_{number}"] = data
    return found


def kinds(path):
    return {row["name"]: row["bytes"] for row in json.loads(run(OURS, "--size", "--json", path).stdout)["kinds"]}


def test_each_module_keeps_what_the_gpus_use():
    inputs = [module("old", "sm_80"), module("wide", "sm_75 sm_80 sm_86 sm_90 sm_120 compute_120")]
    run("ar", "rcs", "libvendor.a", inputs[0])
    inputs = [inputs[1], "-Wl,-u,_Z10launch_oldv", "-L.", "-lvendor"]
    library(*inputs, output="libwhole.so")
    whole = images("libwhole.so")
    assert library(*inputs, ours=["--slim", "--gpu=sm_86"]) == ""
    assert images("libslim.so") == {key: whole[key] for key in [("old", "sm_80"), ("wide", "sm_86")]}
    said = library(*inputs, ours=["--slim", "--gpu=sm_89,sm_120+"])
    assert "libvendor.a" in said and "sm_120" in said and "wide" not in said
    assert set(images("libslim.so")) == {
        ("old", "sm_80"),
        *(("wide", code) for code in ("sm_86", "sm_120", "compute_120")),
    }
    assert "sm_120 cannot run" in run(OURS, "--check", "libslim.so", "--gpu=sm_89,sm_120+", status=255).stderr
    run(OURS, "--check", "libslim.so", "--gpu=sm_86,sm_89")
    library(*inputs, ours=["--slim"])
    assert Path("libslim.so").read_bytes() == Path("libwhole.so").read_bytes()


def chosen(all_images, kernel, gpu):
    """The image that the driver takes: the latest cubin of the GPU's family, or else the latest PTX."""
    fitting = []
    for (name, code), data in all_images.items():
        kind, number = code.split("_")[0], int(code.split("_")[1])
        if name == kernel and number <= gpu and (kind == "compute" or number // 10 == gpu // 10):
            fitting.append((kind == "sm", number, data))
    return max(fitting, default=None)


@pytest.mark.parametrize("seed", cases([0], range(12)))
def test_random_modules_give_each_gpu_the_same_image(seed):
    dice, gpus = random.Random(seed), [75, 80, 86, 89, 90, 100, 103, 120, 121]
    codes = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_75 compute_90".split()
    names = ["one", "two", "three"]
    inputs = [module(name, " ".join(dice.sample(codes, dice.randint(1, 5)))) for name in names]
    library(*inputs, output="libwhole.so")
    whole, pruned = images("libwhole.so"), 0
    for _ in range(8):
        named, plus = dice.sample(gpus, dice.randint(1, 2)), dice.choice(["", "+"])
        words = ",".join(f"sm_{gpu}" for gpu in named) + plus
        mode = dice.choice(["none", "speed", "size"])
        said = library(*inputs, ours=["--slim", f"--gpu={words}", f"--compress-mode={mode}"])
        slim = images("libslim.so")
        named += [gpu for gpu in [*gpus, 200] if plus and gpu > named[-1]]
        for name in names:
            assert [chosen(slim, name, gpu) for gpu in named] == [chosen(whole, name, gpu) for gpu in named], words
            if not all(chosen(whole, name, gpu) for gpu in named):
                assert f"{name}.o" in said and all(key in slim for key in whole if key[0] == name), words
        pruned += len(whole) - len(slim)
    assert pruned > 0


def compressions(path):
    """Those of the cubins of a file that has one fatbin."""
    data, at, found = Elf(Path(path).read_bytes()).named(".nv_fatbin"), 16, set()
    while at < len(data):
        kind, _, header, size = struct.unpack_from("<HHIQ", data, at)
        if kind == 2:
            found.add(struct.unpack_from("<Q", data, at + 40)[0] & (LZ4 | ZSTD))
        at += header + size
    return found


@pytest.mark.parametrize(("release", "method"), [("13.0", ZSTD), ("12.9", LZ4)])
def test_packed_images_unpack_to_their_bytes(release, method):
    home = run(ROOT / "tools/cuda-toolkit", release).stdout.strip()
    Path("one.cu").write_text(KERNEL.replace("NAME", "one"))
    run(f"{home}/bin/nvcc", "-arch=sm_90", "-Xcompiler=-fPIC", "-c", "one.cu")
    library("one.o", output="libwhole.so")
    options = ["--slim", "--compress-mode=size", "--cache-dir=cache", "-v"]
    library("one.o", ours=options, output="libcold.so")
    assert (compressions("libwhole.so"), compressions("libcold.so")) == ({0}, {method})
    assert images("libcold.so") == images("libwhole.so")
    entries = [path for path in Path("cache").rglob("*") if path.is_file() and path.stat().st_size > 300]
    assert len(entries) == 2
    for _ in range(2):
        library("one.o", ours=options)
        assert Path("libslim.so").read_bytes() == Path("libcold.so").read_bytes()
        entries[0].write_bytes(entries[0].read_bytes()[:-9] + b"spoiled!!")


def test_a_device_link_is_pruned_and_packed_too():
    inputs = [module(name, "sm_80 sm_90", "-rdc=true") for name in ("one", "two")]
    library(*inputs, ours=["-v"], output="libwhole.so")
    library(*inputs, ours=["--slim", "--gpu=sm_86", "--compress-mode=balance"])
    assert [code for _, code in images("libslim.so")] == ["sm_80"] and compressions("libslim.so") == {ZSTD}
    assert kinds("libslim.so")["linked code"] < kinds("libwhole.so")["linked code"] / 4
    assert "2 slimmed" in run(OURS, "--check", "libslim.so", "--gpu=sm_86").stdout


def test_only_a_library_keeps_its_lto_ir():
    one = module("one", "sm_90 lto_90", "-rdc=true")
    library(one, ours=["--slim"])
    assert "LTO IR" in kinds("libslim.so") and "unlinked code" not in kinds("libslim.so")
    library(one, ours=["--slim", "--drop-lto-ir"])
    assert "LTO IR" not in kinds("libslim.so")
    Path("main.c").write_text("int main(void) { return 0; }")
    run(OURS, "--slim", "--host-link", "g++", "main.c", one, *RUNTIME, "-o", "app")
    assert "LTO IR" not in kinds("app") and "1 slimmed" in run(OURS, "--check", "app", "--gpu=sm_90").stdout


def test_a_fatbin_that_no_module_registers_stays_whole():
    one = module("one", "sm_80 sm_90")
    run("nvcc", "-fatbin", "-gencode=arch=compute_90,code=sm_90", "one.cu", "-o", "own.fatbin")
    own = Path("own.fatbin").read_bytes()
    for section in (".rodata", ".nv_fatbin"):
        Path("own.s").write_text(
            f'.section {section},"a"\n.balign 8\n.globl own\nown: .incbin "own.fatbin"\n.section .note.GNU-stack,""\n'
        )
        library(one, "own.s", ours=["--slim", "--gpu=sm_80", "--compress-mode=size"])
        assert own in Path("libslim.so").read_bytes() and ("one", "sm_80") in images("libslim.so")
        assert kinds("libslim.so")["fatbins that no module registers"] == pytest.approx(len(own), abs=16)


def test_the_shadow_takes_the_same_settings():
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT, "--slim", "--gpu=sm_90+", "--compress-mode=size")
    run("cuda/bin/nvcc", "-shared", module("one", "sm_80 sm_90 compute_90"), "-o", "libslim.so")
    assert {code for kernel, code in images("libslim.so") if kernel} == {"sm_90", "compute_90"}
    assert kinds("libslim.so")["linked code"] < len(images("libslim.so")["one", "sm_90"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--gpu=sm_86"], "no --slim"),
        (["--drop-lto-ir"], "no --slim"),
        (["--slim", "--gpu=compute_86"], "sm_86,sm_90+"),
        (["--slim", "--gpu=86"], "sm_86,sm_90+"),
        (["--slim", "--gpu=sm_200"], "sm_200"),
    ],
)
def test_bad_options(options, cause):
    assert cause in run(OURS, *options, "--host-link", "true", status=1).stderr
