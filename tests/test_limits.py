"""Past a stated limit a link is refused at once, and below it stays small. Each runs under a cap on memory and time."""

import resource
import struct
from pathlib import Path

import pytest
from conftest import PTX_HEADER, link, run


def capped(megabytes):
    def apply():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return {"preexec_fn": apply}


def assemble(text):
    Path("a.ptx").write_text(PTX_HEADER + text)
    run("ptxas", "-arch=sm_90", "-c", "-O0", "a.ptx", "-o", "a.cubin")
    return "a.cubin"


def test_options_files_that_multiply():
    Path("f0").write_text("-lm " * 5000)
    for level in range(1, 10):
        Path(f"f{level}").write_text(f"@f{level - 1} " * 10)
    assert "more than" in link("@f9", status=1, **capped(400)).stderr


def test_total_of_decompressed_images():
    assemble(f".global .b8 large[{64 << 20}] = {{1}};")
    run("fatbinary", "-64", "--device-c", "--compress-all", "--create=a.fatbin", "--image3=kind=elf,sm=90,file=a.cubin")
    fatbin = Path("a.fatbin").read_bytes()
    assert struct.unpack_from("<Q", fatbin, 16 + 56)[0] > 1000 * len(fatbin)
    for at in range(200):
        Path(f"{at}.fatbin").write_bytes(fatbin)
    done = link(*(f"{at}.fatbin" for at in range(200)), status=1, **capped(6000))
    assert "decompress" in done.stderr, done.stderr


def kernels_on_shared_variables(kernels, variables):
    declared = "".join(f".shared .b8 s{at};\n" for at in range(variables))
    stores = "".join(f"st.volatile.shared.u8 [s{at}], 0;\n" for at in range(variables))
    entries = "".join(f".visible .entry k{at}() {{ call.uni f; }}\n" for at in range(kernels))
    return assemble(f"{declared}.visible .func f() {{ {stores} }}\n{entries}")


def test_map_of_many_kernels_on_many_variables():
    link(kernels_on_shared_variables(1000, 1000), "--map=m.json", **capped(250))
    assert Path("m.json").read_bytes().count(b'"used_by"') == 1000 * 1000


@pytest.mark.extended
def test_map_past_its_limit():
    assert (
        "the limit is" in link(kernels_on_shared_variables(1001, 10000), "--map=m.json", status=1, **capped(250)).stderr
    )
    assert not Path("m.json").exists()
