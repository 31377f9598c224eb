"""NVLINK_RS_REFERENCE."""

import os
import random
import re
from pathlib import Path

import pytest
from conftest import LTO, NVLINK, OURS, PTX_HEADER, SOURCES, TOOLKIT, compile_cuda, enter_case, link, run

from kit.elf import STRTAB, Elf
from kit.places import toolkit

ENVIRONMENT = os.environ | {"NVLINK_RS_REFERENCE": str(NVLINK)}
SAME = "the same bytes, but for the linker's note"


def verdicts(done):
    return re.findall(r"Compared with '.*?': (.*)", done.stderr)


def test_each_target_of_a_whole_step_and_a_host_link():
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT)
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 120)]
    run("nvcc", *targets, "-dc", *SOURCES)
    for more in ([], ["--keep"]):
        lines = verdicts(
            run("cuda/bin/nvcc", *targets, *more, "main.o", "scale.o", env=os.environ | {"NVLINK_RS_REFERENCE": "1"})
        )
        assert [line.startswith(SAME) for line in lines] == [True, True], lines
    lines = verdicts(
        run(OURS, "--host-link", "g++", "main.o", "scale.o", f"-L{TOOLKIT}/lib", "-lcudart_static", env=ENVIRONMENT)
    )
    assert [line.startswith(SAME) for line in lines] == [True, True], lines


def test_listed_departures():
    (line,) = verdicts(run(OURS, *enter_case("edges/aligned-dynamic-shared"), "-o", "out.cubin", env=ENVIRONMENT))
    assert line.endswith("the listed departure misaligned-dynamic-shared")
    fence = compile_cuda(
        "fence", "__global__ void k(int *p) { p[0] = 1; __threadfence(); p[1] = 1; }", "-arch=sm_100", "-dc"
    )
    assert "shortened-fences" in verdicts(link(fence, arch="sm_100", env=ENVIRONMENT))[0]
    unfused = compile_cuda(
        "f", "__global__ void k(float *p) { p[0] = p[1] * p[2] + p[3]; }", "-arch=sm_90", "-dc", "-dlto", "-fmad=false"
    )
    assert "unfused-lto" in verdicts(link(*LTO, unfused, f"-L{TOOLKIT}/lib", "-lcudadevrt", env=ENVIRONMENT))[0]
    assert verdicts(link(*LTO, unfused, "--thin-lto", env=ENVIRONMENT))[0].startswith("nothing is compared")


@pytest.mark.extended
@pytest.mark.parametrize("kernels", [500, 1])
@pytest.mark.parametrize("sm", [90, 100])
def test_more_sections_than_a_short_index_can_name(sm, kernels):
    """With one kernel in a module, there are so many only until dead code is removed."""
    kinds = [".entry"] * kernels + [".func"] * (750 if kernels == 1 else 0)
    text = "".join(f".visible {kind} nameless_{at}() {{ ret; }}\n" for at, kind in enumerate(kinds))
    Path("a.ptx").write_text(PTX_HEADER + text)
    run("ptxas", f"-arch=sm_{sm}", "-c", "a.ptx", "-o", "a.cubin")
    clones = [Path(f"{at}.cubin") for at in range(45)]
    for at, clone in enumerate(clones):
        clone.write_bytes(Path("a.cubin").read_bytes().replace(b"nameless", b"name%04d" % at))
    (line,) = verdicts(link(*clones, arch=f"sm_{sm}", env=ENVIRONMENT))
    assert line.startswith(SAME) and line.endswith("the listed departure unused-wide-indices")


@pytest.mark.parametrize(("section", "words"), [(".text._Z5scalei", ", of scale(int)"), (".nv.info", ", of ")])
def test_difference_fails_the_link_and_keeps_both_files(objects, section, words):
    Path("nvlink").write_text(f"""#!/bin/bash
        {NVLINK} "$@" || exit
        [[ $1 == --version ]] && exit
        offset=$(readelf -SW "${{@: -1}}" 2> /dev/null | sed 's/.*] //' | awk '$1 == "{section}" {{ print $4 }}')
        printf '\\xee' | dd of="${{@: -1}}" bs=1 seek=$((0x$offset + 12)) conv=notrunc""")
    Path("nvlink").chmod(0o755)
    said = link(*objects, status=1, env=os.environ | {"NVLINK_RS_REFERENCE": "./nvlink", "TMPDIR": os.getcwd()}).stderr
    assert f"first in section {section}{words}" in said and not Path("out.cubin").exists()
    assert sorted(os.listdir(re.search("are in '(.*)'", said)[1])) == ["arguments", "nvlink-rs.cubin", "nvlink.cubin"]


def test_no_such_reference(objects):
    assert (
        "Could not run 'absent'" in link(*objects, status=1, env=os.environ | {"NVLINK_RS_REFERENCE": "absent"}).stderr
    )


def test_search_prefers_the_release_of_the_inputs_and_passes_over_a_shadow(objects):
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT)
    path = f"{toolkit('13.5')}/bin:{os.path.abspath('cuda/bin')}"
    said = link(*objects, env={"NVLINK_RS_REFERENCE": "1", "PATH": path}).stderr
    assert f"Compared with '{NVLINK}': {SAME}" in said


def test_reference_that_is_ourselves_is_refused_in_every_mode(objects):
    run(OURS, "--shadow-toolkit", "cuda", "--cuda-home", TOOLKIT)
    Path("script").write_text(f'#!/bin/sh\n[ "$1" = --version ] || exec {OURS} "$@"\n')
    Path("script").chmod(0o755)
    lto = compile_cuda("k", "__global__ void k() {} void go() { k<<<1, 1>>>(); }", "-arch=lto_90", "-dc")
    plain = ["-arch=sm_90", *objects, "-o", "out.cubin"]
    modes = [
        plain,
        [*plain, "-r"],
        ["-arch=sm_90", *LTO, "--thin-lto", lto, "-o", "out.cubin"],
        ["--targets=sm_90", *objects, "--fatbin=out"],
        ["--host-link", "g++", *objects, f"-L{TOOLKIT}/lib", "-lcudart_static"],
    ]
    for reference, arguments in [("./script", plain), *(("cuda/bin/nvlink", mode) for mode in modes)]:
        environment = os.environ | {"NVLINK_RS_REFERENCE": os.path.abspath(reference)}
        assert "this is nvlink-rs" in run(OURS, *arguments, status=1, env=environment).stderr


@pytest.mark.parametrize(("flags", "option"), [([], "-r"), (["-G"], "-g")])
def test_widely_aligned_dynamic_array_is_a_listed_departure(flags, option):
    source = """extern __shared__ __align__(128) char open[];
    __global__ void k(int* p) { __shared__ int s[3]; s[*p] = 1; open[p[1]] = 2; __syncthreads(); *p = s[1] + open[3]; }"""
    compile_cuda("k", source, "-arch=sm_90", "-dc", *flags)
    said = link("k.o", option, env=os.environ | {"NVLINK_RS_REFERENCE": "1"}).stderr
    assert "misaligned-dynamic-shared" in said


@pytest.mark.parametrize("reference", ["/bin/false", "/bin/true"])
def test_reference_that_gives_nothing_fails_the_link(objects, reference):
    said = link(*objects, status=1, env=os.environ | {"NVLINK_RS_REFERENCE": reference, "TMPDIR": os.getcwd()}).stderr
    assert "fails on a link that we make" in said and not Path("out.cubin").exists()


@pytest.mark.parametrize(("case", "config"), [("corpus/statics", "sm_90 -dlto"), ("known/fences", "sm_100 -lineinfo")])
def test_no_flipped_bit_in_a_section_passes(case, config):
    """The string tables also hold names that nothing refers to, and the note starts with the linker's own entry."""
    arguments = [*enter_case(case, config), "-o", "out.cubin"]
    run(NVLINK, *arguments)
    image, rng = Path("out.cubin").read_bytes(), random.Random(1)
    Path("nvlink").write_text('#!/bin/bash\n[[ $1 == --version ]] || cp planted "${@: -1}"')
    Path("nvlink").chmod(0o755)
    environment = os.environ | {
        "NVLINK_RS_REFERENCE": "./nvlink",
        "TMPDIR": os.getcwd(),
        "NVLINK_RS_CACHE_DIR": "cache",
    }
    for section in Elf(image).sections:
        if section.data and section.type != STRTAB and section.name != ".note.nv.tkinfo":
            # The last bytes of an instruction are its scheduling.
            at = section.offset + rng.choice([at for at in range(section.size) if at % 16 < 13])
            Path("planted").write_bytes(image[:at] + bytes([image[at] ^ 1 << rng.randrange(8)]) + image[at + 1 :])
            run(OURS, *arguments, status=1, env=environment)
