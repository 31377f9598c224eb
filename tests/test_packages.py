"""What users install, tried outside the checkout."""

import os
import re
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from conftest import ROOT, defined_symbols, link, needs, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installed tree, by way of the release archive."""
    directory = tmp_path_factory.mktemp("archive")
    run(ROOT / "tools/install", "--archive", directory / "release.tar.gz")
    run("tar", "-xf", "release.tar.gz", cwd=directory)
    return next(directory.glob("nvlink-rs-*"))


def test_install_with_pkg_config(objects):
    run(ROOT / "tools/install", "prefix")
    flags = run("pkg-config", "--cflags", "--libs", "prefix/lib/pkgconfig/nvlink_rs.pc").stdout.split()
    run("cc", ROOT / "examples/c/minimal.c", *flags, "-o", "minimal")
    link(*objects, linker="./minimal", env={"LD_LIBRARY_PATH": "prefix/lib"})
    assert "_Z5scalei" in defined_symbols("out.cubin")


def test_archive_with_cmake(prefix, objects):
    shutil.copy(ROOT / "examples/c/minimal.c", ".")
    Path("CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(example C)
        find_package(nvlink_rs 0.1 REQUIRED)
        foreach(kind shared static)
          add_executable(${kind} minimal.c)
          target_link_libraries(${kind} nvlink_rs::${kind})
        endforeach()""")
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    for linker in ("build/shared", "build/static", prefix / "bin/nvlink-rs"):
        link(*objects, linker=linker)


def test_manual_and_completion(prefix):
    assert ".B \\-\\-why\\-live <symbol>" in (prefix / "share/man/man1/nvlink-rs.1").read_text()
    script = (
        '. "$1/share/bash-completion/completions/nvlink-rs"; _nvlink_rs "$1/bin/nvlink-rs" "$2" "$3"; echo $COMPREPLY'
    )
    assert run("bash", "-c", script, "-", prefix, "--why", "a.o").stdout == "--why-live\n"
    assert run("bash", "-c", script, "-", prefix, "sm_86", "-arch").stdout == "sm_86\n"


@pytest.mark.extended
@pytest.mark.parametrize("source", ["package", "git"])
def test_cargo_install(objects, source):
    origin = ["--git", ROOT.as_uri()]
    if source == "package":
        run(
            "cargo",
            "package",
            "--no-verify",
            "--allow-dirty",
            f"--manifest-path={ROOT}/Cargo.toml",
            "--target-dir=made",
        )
        run("tar", "-xf", *Path("made/package").glob("*.crate"))
        origin = ["--path", *Path().glob("nvlink-rs-*")]
    run("cargo", "install", "--locked", "--root=installed", *origin)
    link(*objects, linker="installed/bin/nvlink-rs")


def test_static_library_beside_the_hosts_own_zstd(prefix, objects):
    library = prefix / "lib/libnvlink_rs.a"
    assert all(name.startswith("nvl_") for name in run("nm", "-gj", "--defined-only", library).stdout.split())
    Path("zstd.c").write_text(
        "".join(f"void ZSTD_{name}(void) {{ __builtin_trap(); }}\n" for name in ("createDCtx", "decompressDCtx"))
    )
    run("cc", f"-I{prefix}/include", ROOT / "examples/c/minimal.c", "zstd.c", library, "-lm", "-o", "host")
    link(*objects, linker="./host")


RELEASED = {"0.1.0": ["link.c", "parser.c", "threads.cpp", "unload.c"]}
RELEASED["0.2.1"] = [*RELEASED["0.1.0"], "hosts.c", "driver.c", "inputs.c", "survival.c", "table.c"]


def test_c_programs_with_the_headers_of_earlier_releases(prefix):
    run(ROOT / "tests/common/make-inputs")
    # parser.c checks that the library's version is the header's, which no later release can give.
    version = dict(re.findall(r"(NVL_VERSION_[A-Z]+) (\d+)", (prefix / "include/nvlink_rs.h").read_text()))
    for release, names in RELEASED.items():
        header = (ROOT / f"tests/stored/include-{release}/nvlink_rs.h").read_text()
        Path("nvlink_rs.h").write_text(
            re.sub(r"(NVL_VERSION_[A-Z]+) \d+", lambda found: f"{found[1]} {version[found[1]]}", header)
        )
        for source in (ROOT / "capi-tests" / name for name in names):
            library = [] if source.stem == "unload" else [f"-L{prefix}/lib", "-lnvlink_rs", f"-Wl,-rpath,{prefix}/lib"]
            run("cc" if source.suffix == ".c" else "c++", "-I.", source, *library, "-pthread", "-ldl", "-o", "program")
            run("./program", prefix / "lib/libnvlink_rs.so.0")


def test_licence_notices(prefix):
    text = (prefix / "share/doc/nvlink-rs/THIRD-PARTY-NOTICES").read_text()
    assert "Meta Platforms" in text and "memchr v" in text and "Andrew Gallant" in text and "cbindgen" not in text


def test_source_distribution_has_the_licence_files_that_it_names():
    environment = os.environ | {"PYTHONPATH": str(ROOT / "packaging")}
    name = run(sys.executable, "-c", "import wheel_backend as w; print(w.build_sdist('.'))", env=environment).stdout
    with tarfile.open(name.strip()) as archive:
        top = archive.getnames()[0].split("/")[0]
        named = re.findall(r"License-File: (.*)", archive.extractfile(f"{top}/PKG-INFO").read().decode())
        assert named and {f"{top}/{file}" for file in named} <= set(archive.getnames())


def test_cmake_version_ranges(prefix):
    for asked, is_found in [
        ("0.1...0.2", False),
        ("0.1...<0.4", False),
        ("0.1...0.4", True),
        ("0.1...<1", True),
        ("0.9", False),
    ]:
        Path("CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\nfind_package(nvlink_rs {asked} REQUIRED)"
        )
        run("cmake", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", status=0 if is_found else 1)


def test_install_asks_cargo_where_the_files_are():
    """This cargo reports its files in another directory, as the real one does with CARGO_BUILD_TARGET."""
    os.makedirs("moved/release")
    for name in ("nvlink-rs", "libnvlink_rs.so", "libnvlink_rs.a"):
        shutil.copy(ROOT / "target/release" / name, "moved/release")
    with open("moved/release/nvlink-rs", "ab") as file:
        file.write(b"moved")
    Path("cargo").write_text(
        f'#!/bin/sh\n{shutil.which("cargo")} "$@" | sed "s,{ROOT}/target/,{Path.cwd()}/moved/,g"\n'
    )
    Path("cargo").chmod(0o755)
    run(ROOT / "tools/install", "prefix", env=os.environ | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"})
    assert Path("prefix/bin/nvlink-rs").read_bytes().endswith(b"moved")


BINDING = """
import nvlink_rs, pathlib
inputs = {name: pathlib.Path(name).read_bytes() for name in ("main.o", "scale.ptx")}
pathlib.Path("out.cubin").write_bytes(nvlink_rs.link(inputs, "-arch=sm_90").cubin)
assert (nvlink_rs.INCLUDE_DIR / "nvlink_rs.h").is_file()
heard = nvlink_rs.link({"lto.o": pathlib.Path("lto.o").read_bytes()}, "-arch=sm_90", "-dlto", "-Xptxas=-v").stderr
assert "ptxas info" in heard, heard
try:
    nvlink_rs.link({"main.o": inputs["main.o"]}, "-arch=sm_90")
except nvlink_rs.LinkError as error:
    print(error.diagnostics[0].code)
"""


def test_readme_as_written():
    """Its lines for pip and for the first link, then an LTO link and the Python module."""
    install, first_link = re.findall(r"```sh\n(.*?)(?:# or,.*?)?```", (ROOT / "README.md").read_text(), re.S)[:2]
    for entry in ROOT.iterdir():
        Path(entry.name).symlink_to(entry)
    os.mkdir("home")
    # The settings of pip and cargo lie in the real home.
    settings = {
        name: value for name, value in os.environ.items() if re.match("PIP_|CARGO_|RUSTUP_|SSL_|(?i:.*_proxy)", name)
    }
    settings = {"CARGO_HOME": f"{Path.home()}/.cargo", "RUSTUP_HOME": f"{Path.home()}/.rustup", **settings}
    settings |= {
        f"PIP_{key.upper().replace('-', '_')}": value
        for key, value in re.findall(r"global\.(.*)='(.*)'", run(sys.executable, "-m", "pip", "config", "list").stdout)
    }
    environment = settings | {
        "HOME": os.path.abspath("home"),
        "PATH": f"{Path(shutil.which('cargo')).parent}:{os.defpath}:/usr/local/bin",
    }
    more = "nvcc -arch=sm_90 -dlto -rdc=true examples/cuda/*.cu -o lto\nnvcc -arch=sm_90 -rdc=true -ptx examples/cuda/scale.cu"
    Path("lto.cu").write_text("__global__ void k() {} void go() { k<<<1, 1>>>(); }")
    more += "\nnvcc -arch=lto_90 -dc lto.cu"
    said = run("bash", "-ec", f"{install}{first_link}{more}", env=environment).stdout
    assert "site-packages/nvidia" in said and said.endswith("by nvlink-rs\n")
    assert b"release 13.0" in Path("lto").read_bytes()
    assert run("home/env/bin/python", "-c", BINDING, env={}).stdout == "undefined-reference\n"
    assert "_Z5scalei" in defined_symbols("out.cubin")
    assert [*Path("home/env").glob("lib/*/site-packages/nvlink_rs-*/licenses/THIRD-PARTY-NOTICES")]


def release_for(cpu):
    """tools/release itself refuses a build that needs more than glibc 2.28."""
    run(ROOT / "tools/release", "made", cpu)
    assert [*Path("made").glob(f"*manylinux_2_28_{cpu}.whl")]
    run("tar", "-xf", *Path("made").glob("*.tar.gz"))
    return next(Path().glob("nvlink-rs-*")).absolute()


@pytest.mark.extended
def test_release_for_old_glibc(objects):
    tree = release_for("x86_64")
    link(*objects, linker=tree / "bin/nvlink-rs")
    run("cc", f"-I{tree}/include", ROOT / "examples/c/minimal.c", tree / "lib/libnvlink_rs.a", "-lm", "-o", "host")
    link(*objects, linker="./host")


@pytest.mark.extended
def test_aarch64_under_qemu():
    needs("aarch64-linux-gnu-g++", "qemu-aarch64")
    tree, emulator = release_for("aarch64"), ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    run(ROOT / "tests/common/make-inputs")
    # The others load NVIDIA's x86-64 optimiser, or count threads and memory, of which qemu has its own.
    for name in ("abi.c", "parser.c", "table.c", "driver.c", "link.c", "threads.cpp"):
        for library in ("libnvlink_rs.a", "libnvlink_rs.so"):
            compiler = "aarch64-linux-gnu-" + ("gcc" if name.endswith(".c") else "g++")
            run(
                compiler,
                f"-I{tree}/include",
                ROOT / "capi-tests" / name,
                tree / "lib" / library,
                f"-Wl,-rpath,{tree}/lib",
                "-lm",
                "-o",
                "test",
            )
            run(*emulator, "./test")
    Path("linker").write_text(f'#!/bin/sh\nexec {shlex.join([*emulator, f"{tree}/bin/nvlink-rs"])} "$@"\n')
    Path("linker").chmod(0o755)
    run(ROOT / "tools/link-check", Path("linker").absolute(), "-c", "sm_90", "-c", "sm_120", "-c", "sm_90 -G")
