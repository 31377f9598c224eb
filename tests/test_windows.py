"""The Windows command, libraries and packages, under wine. `tools/test` builds them first."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import ROOT, SOURCES, cases, needs, run

from kit.generating import coff
from kit.judging.same_bytes import first_difference
from kit.places import CACHE, WINDOWS, WINE, toolkit, windows_path

BUILT = Path(os.environ.get("NVLINK_RS_WINDOWS_BUILD") or ROOT / "target/x86_64-pc-windows-gnu/debug")
EXE = BUILT / "nvlink-rs.exe"
GCC = f"{coff.MINGW}gcc"
STRICT = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
OBJECTS = ["main.obj", "scale.obj"]
LTO = ["-dlto", "-nvvmpath=.", "main.lto.obj", "scale.lto.obj"]


@pytest.fixture(scope="session")
def cuda():
    needs("wine", GCC, "lld-link")
    if not EXE.exists():
        pytest.skip(f"not built: {EXE}")
    return toolkit(WINDOWS)


@pytest.fixture(scope="session")
def made_inputs(cuda, tmp_path_factory):
    directory = tmp_path_factory.mktemp("coff")
    run("nvcc", "-arch=sm_90", "-dc", "--keep", *SOURCES, cwd=directory)
    for source in SOURCES:
        run("nvcc", "-arch=lto_90", "-dc", source, "-o", f"{source.stem}.lto.o", cwd=directory)
    inputs = directory / "inputs"
    inputs.mkdir()
    for stem in ("main", "scale", "main.lto", "scale.lto"):
        coff.convert(directory / f"{stem}.o", inputs / f"{stem}.obj")
    coff.convert(directory / "scale.o", inputs / "big.obj", is_big=True)
    coff.assemble({}, inputs / "host.obj", symbols=("plain",))
    coff.library(inputs / "comm.lib", [inputs / "host.obj", inputs / "scale.obj"])
    for name in ("main.fatbin", "scale.fatbin", "main.ptx", "scale.ptx"):
        shutil.copy(directory / name, inputs)
    shutil.copy(directory / "scale.o", inputs / "elf.o")
    shutil.copy(directory / "scale.sm_90.cubin", inputs / "scale.cubin")
    return inputs


@pytest.fixture(autouse=True)
def inputs(empty_directory, made_inputs):
    shutil.copytree(made_inputs, ".", dirs_exist_ok=True)


def wine(*command, status=0, **variables):
    """No toolkit of the Linux side is within its reach."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_HOME")} | variables
    return run(WINE, *command, status=status, env=environment, stdin=subprocess.DEVNULL, timeout=600)


def with_variable(name, value, *command):
    """Wine sets some variables itself, such as TMP, whatever it inherits."""
    Path("with.bat").write_text(f'@set "{name}={value}"\n@%*\n@exit %errorlevel%\n')
    return ["cmd", "/c", "with.bat", *command]


def link(*arguments, linker=EXE, **options):
    return wine(linker, "-arch=sm_90", "-o", "out.cubin", *arguments, **options).stdout


def cubin():
    return Path("out.cubin").read_bytes()


@pytest.mark.parametrize(
    "arguments",
    cases(
        ["-c sm_90 -c sm_120 tests/corpus/archives tests/corpus/child-kernels", "-c sm_90 tests/corpus/device-runtime"],
        [
            "-c sm_90",
            "-c sm_120",
            "-c 'sm_90 -G'",
            "-c 'sm_90 --ptx-only'",
            "-c 'sm_90 -dlto' -c 'sm_120 -dlto' -f coff",
        ],
    ),
)
def test_corpus(arguments):
    print(run(ROOT / "tools/windows-check", EXE, *shlex.split(arguments), cwd=ROOT).stdout)


@pytest.mark.parametrize("count", cases([60], [1000]))
def test_random_command_lines(count):
    print(run(ROOT / "tools/option-check", EXE, f"--count={count}").stdout)


def assert_like_nvlink(cuda, *arguments, status=0):
    """In every byte of the streams and of the files, but for our notes and the linker's entry in the cubin."""
    shutil.copy(EXE, "nvlink.exe")
    command = ["-arch=sm_90", "-o", "out.cubin", "--register-link-binaries=out.c", *arguments]
    seen = []
    for linker in (cuda / "bin/nvlink.exe", "nvlink.exe"):
        done = subprocess.run([WINE, linker, *command], capture_output=True, stdin=subprocess.DEVNULL, timeout=600)
        assert done.returncode == status, done
        files = {path.name: path.read_bytes() for path in Path().glob("out.*")} if status == 0 else {}
        seen.append([re.sub(rb"(?m)^nvlink note.*\n( .*\n)*", b"", done.stdout), done.stderr, files])
        for path in Path().glob("out.*"):
            path.unlink()
    if status == 0:
        assert first_difference(*(files.pop("out.cubin") for _, _, files in seen)) is None
    assert seen[0] == seen[1]


def test_streams_and_text_files(cuda):
    assert_like_nvlink(cuda, *OBJECTS, "-v", "-dump-callgraph", "-dot=out.dot", "-time=out.csv")
    assert_like_nvlink(cuda, "main.obj", status=255)


def test_paths_and_the_ids_of_bare_code(cuda):
    os.mkdir("é x")
    shutil.copy("scale.fatbin", "é x")
    for name in (r".\é x\..\é x/SCALE.fatbin", windows_path(Path("é x/scale.fatbin")), Path("scale.fatbin").absolute()):
        assert_like_nvlink(cuda, "main.obj", name, "-g", "-Lé x")


@pytest.mark.parametrize(
    ("text", "status"),
    [(r'.\main.obj "" " scale.obj "', 0), (r'-L"a b\" scale.obj', 1), (r'a\"b c"', 1), (r'"a\\\"b" c', 1), ('"a\\', 1)]
    + [("main.obj scale.obj\r\n\x1a", 0)],
)
def test_options_files(cuda, text, status):
    Path("options").write_text(text)
    assert_like_nvlink(cuda, "-optf", "options", status=status)


def test_libraries(cuda):
    os.mkdir("lib")
    shutil.move("comm.lib", "lib")
    coff.library(Path("lib/empty.lib"), [])
    system = [f"-L{windows_path(cuda / 'lib/x64')}", "cudadevrt.lib", "cudart.lib", "cuda.lib", "kernel32.lib"]
    for arguments in (["-lcomm", "-lempty"], ["-lcomm.lib", "-cpu-arch=AARCH64"], ["comm.lib", *system]):
        assert_like_nvlink(cuda, "-Llib\\", *arguments, "main.obj")
    assert_like_nvlink(cuda, "main.obj", f"-l{windows_path(Path('lib/comm.lib'))}")
    assert_like_nvlink(cuda, *OBJECTS, "-Llib\\", "-lcomm", status=1)
    assert_like_nvlink(cuda, *OBJECTS, cuda / "bin/x86_64/cudart64_13.dll")
    assert_like_nvlink(cuda, *OBJECTS, *system, "--keep-system-libraries")


def test_objects_from_clang(cuda):
    needs("clang")
    Path("unit.cu").write_text('extern "C" int cudaConfigureCall(); __attribute__((device)) int counter;')
    flags = ["--target=x86_64-pc-windows-msvc", "--cuda-host-only", "-nocudainc", "-fgpu-rdc", "-w", "-c"]
    run("clang", *flags, "-Xclang", "-fcuda-include-gpubinary", "-Xclang", "scale.fatbin", "unit.cu", "-o", "unit.obj")
    assert_like_nvlink(cuda, "main.obj", "unit.obj")


def test_ptx_and_default_lto(cuda):
    home = f"-L{windows_path(cuda / 'lib/x64')}"
    assert_like_nvlink(cuda, "main.ptx", "scale.ptx", home)
    assert_like_nvlink(cuda, "-dlto", f"-nvvmpath={windows_path(cuda / 'nvvm')}", *LTO[2:], home, "-lcudadevrt")


def test_ptx_as_windows_editors_save_it(cuda):
    run("nvcc", "-arch=sm_90", "-rdc=true", "-lineinfo", "-ptx", ROOT / "examples/cuda/scale.cu", "-o", "lines.ptx")
    Path("crlf.ptx").write_bytes(Path("lines.ptx").read_bytes().replace(b"\n", b"\r\n"))
    Path("joined.ptx").write_bytes(Path("scale.ptx").read_bytes() + b"\x1a.visible .global .u32 after = 3;\n")
    for name in ("crlf.ptx", "joined.ptx"):
        assert_like_nvlink(cuda, name, f"-L{windows_path(cuda / 'lib/x64')}")


def test_letters_that_nvlink_cannot_take(cuda):
    os.mkdir("日本 é")
    shutil.copy("scale.ptx", "日本 é/ß.ptx")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        Path("options").write_text('main.obj\r\n"日本 é\\ß.ptx"\r\n-o "日本 é\\出.cubin"', encoding)
        wine(EXE, "-arch=sm_90", "@options", CUDA_PATH=windows_path(cuda))
        assert b".text._Z5scalei" in Path("日本 é/出.cubin").read_bytes()
        os.remove("日本 é/出.cubin")
    assert "'日本.obj'" in link("日本.obj", status=1)


def test_temporary_directory_with_such_letters_or_none(cuda):
    os.mkdir("日本")
    arguments = [windows_path(EXE), "-arch=sm_90", "-o", "out.cubin", *LTO]
    # A batch file has no such letters, but the variables that it expands can.
    wine(*with_variable("TMP", "%PLACE%", *arguments), PLACE=windows_path(Path("日本")), CUDA_PATH=windows_path(cuda))
    assert b".text._Z5applyPi" in cubin() and not os.listdir("日本")
    from_ptx = [*arguments[:4], "main.obj", "scale.ptx"]
    wine(*with_variable("TMP", "%PLACE%", *from_ptx), PLACE=windows_path(Path("日本")), CUDA_PATH=windows_path(cuda))
    said = wine(*with_variable("TMP", r"Z:\absent", *arguments), CUDA_PATH=windows_path(cuda), status=1).stdout
    assert r"Z:\absent" in said


def test_thin_lto_and_the_cache(cuda):
    for mode in (LTO, [*LTO, "--thin-lto"], ["main.ptx", "scale.ptx"]):
        arguments = [*mode, "-v", "--cache-dir=c é"]
        assert re.search(r"cache: .* [1-9] compiled", link(*arguments, CUDA_PATH=windows_path(cuda)))
        first = cubin()
        counts = re.findall(r"(\d+) reused, (\d+) compiled", link(*arguments, CUDA_PATH=windows_path(cuda)))
        assert counts and all(reused != "0" and compiled == "0" for reused, compiled in counts)
        assert cubin() == first
        run(ROOT / "tools/verify", "out.cubin")
        shutil.rmtree("c é")


def test_search_for_compilers(cuda):
    assert 'pip install "nvidia-cuda-nvcc==13.0.*"' in link("main.ptx", "scale.ptx", status=1)
    os.makedirs("env/Lib/site-packages/nvidia")
    os.symlink(cuda, "env/Lib/site-packages/nvidia/cu13")
    link(*LTO, VIRTUAL_ENV=windows_path(Path("env")))
    os.mkdir("env/Scripts")
    link(*LTO, linker=shutil.copy(EXE, "env/Scripts"))
    link(*LTO, WINEPATH=windows_path(cuda / "bin"))


def test_notes_and_the_map():
    assert "'.\\comm.lib:scale.obj' defines it and is on the search path" in link("main.obj", "-L.", status=255)
    assert "no -L leads to a static library for -labsent" in link("main.obj", "absent.lib", "user32.lib", status=255)
    link("main.obj", "comm.lib", "--map=map.json")
    assert "comm.lib:scale.obj" in json.dumps(json.loads(Path("map.json").read_text()))


def test_reference(cuda):
    found = {"NVLINK_RS_REFERENCE": "1", "CUDA_PATH": windows_path(cuda)}
    assert "nvlink.exe': the same bytes" in link(*OBJECTS, **found)
    assert "nvlink.exe': the same bytes" in link(*OBJECTS, *[r"-La b\\"] * 2000, **found)
    assert "Compared with" in link("main.obj", "-r", **found)
    # nvlink.exe passes over an ELF object, and we link it.
    assert "Undefined reference" in link("main.obj", "elf.o", **found, status=1)


def test_outputs_are_whole_or_absent():
    link(*OBJECTS)
    first = cubin()
    os.link("out.cubin", "twin.cubin")
    link("main.obj", status=255)
    assert cubin() == first
    link(*OBJECTS, "-g")
    assert Path("twin.cubin").read_bytes() == cubin() != first
    wine(EXE, "-arch=sm_90", *OBJECTS, "-o", "NUL", "--register-link-binaries=NUL")
    assert "input" in wine(EXE, "-arch=sm_90", *OBJECTS, "-o", r".\MAIN.OBJ", status=1).stdout
    assert "NEW" in wine(EXE, "-arch=sm_90", *OBJECTS, "-o", "NEW", "--map=new", status=1).stdout
    assert "two outputs" in wine(EXE, "-arch=sm_90", *OBJECTS, "-o", "NEW", "--map=NEW.", status=1).stdout
    assert not [*Path().glob(".nvlink-rs-*"), *Path().glob("NUL")]


@pytest.mark.parametrize("option", ["--host-link", "--check", "--slim", "--slim-programs", "--size", "--host-object"])
def test_what_is_only_for_linux(option):
    assert (
        wine(EXE, option, "main.obj", status=1).stdout == f"nvlink-rs fatal   : Option '{option}' works only on Linux\n"
    )


@pytest.mark.parametrize("rounds", cases([15], [300]))
@pytest.mark.parametrize("name", ["scale.obj", "big.obj", "comm.lib"])
def test_damaged_inputs(name, rounds):
    whole, rng, damaged = Path(name).read_bytes(), random.Random(name), f"bad{Path(name).suffix}"
    for size in (9, 70, len(whole) // 2, len(whole) - 30):
        Path(damaged).write_bytes(whole[:size])
        assert re.search(f"fatal   : .*'{damaged}", link("main.obj", damaged, status=1)), size
    for _ in range(rounds):
        changed = bytearray(whole)
        for _ in range(3):
            changed[rng.randrange(rng.choice([64, 700, len(whole)]))] = rng.choice([0, 255, rng.randrange(256)])
        Path(damaged).write_bytes(changed)
        command = [WINE, EXE, "-arch=sm_90", "main.obj", damaged, "-o", "out.cubin"]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
        is_clear = re.search(rb"(error|fatal)   : ", done.stdout) and b"Internal error" not in done.stdout
        assert not done.stderr and (done.returncode == 0 or done.returncode in (1, 255) and is_clear), done


def test_shadow_toolkit(cuda):
    real = Path("real").absolute()
    os.makedirs(real / "bin/crt")
    for name in ("nvcc.exe", "nvlink.exe", "ptxas.exe", "nvcc.profile", "crt/link.stub"):
        shutil.copy(cuda / "bin" / name, real / "bin" / name)
    for _ in range(2):
        assert (
            "now mirrors CUDA 13.0" in wine(EXE, "--shadow-toolkit", "sh é", "--cuda-home=real", "--cache-dir=c").stdout
        )
    files = [path.relative_to(real) for path in real.rglob("*") if path.is_file()]
    assert [str(name) for name in files if (real / name).read_bytes() != ("sh é" / name).read_bytes()] == [
        "bin/nvlink.exe"
    ]
    link("main.ptx", "scale.ptx", linker="sh é/bin/nvlink.exe")
    assert b"nvlink-rs" in cubin() and os.listdir("c/v1")
    Path("sh é/bin/mine.txt").touch()
    assert "not part of a shadow" in wine(EXE, "--shadow-toolkit", "sh é", "--cuda-home=real", status=1).stdout
    os.remove(real / "bin/nvcc.profile")
    assert "Renew the shadow" in link(*OBJECTS, linker="sh é/bin/nvlink.exe", status=1)


def test_shadow_leaves_a_toolkit_with_capital_letters_alone(cuda):
    os.makedirs("real/Bin")
    for name in ("nvcc.exe", "ptxas.exe", "nvcc.profile"):
        shutil.copy(cuda / "bin" / name, "real/Bin")
    shutil.copy(cuda / "bin/nvlink.exe", "real/Bin/NVLink.EXE")
    wine(EXE, "--shadow-toolkit", "shadow", "--cuda-home=real")
    assert Path("real/Bin/NVLink.EXE").read_bytes() == (cuda / "bin/nvlink.exe").read_bytes()
    link(*OBJECTS, linker="shadow/bin/nvlink.exe")
    assert b"nvlink-rs" in cubin()


def test_sections_with_changed_names(cuda):
    objcopy = f"{coff.MINGW}objcopy"
    run(objcopy, "--long-section-names=disable", "main.obj", "short.obj")
    grouped = [f"--rename-section={name}={name}$a" for name in ("__nv_module_id", "__nv_relfatbin")]
    run(objcopy, *grouped, "main.obj", "grouped.obj")
    for name in ("short.obj", "grouped.obj"):
        assert_like_nvlink(cuda, name, "scale.obj")
    run(objcopy, "--rename-section=__nv_module_id=.other", "main.obj", "nameless.obj")
    assert "no id" in link("nameless.obj", "scale.obj", status=1)


def name_inputs_as_the_c_tests_do():
    for path in Path().glob("*.obj"):
        path.rename(path.with_suffix(".o"))
    shutil.copy(BUILT / "nvlink_rs.dll", ".")


def assert_is_silent(*command, **variables):
    done = wine(*command, **variables)
    assert done.stdout + done.stderr == ""


@pytest.mark.parametrize(
    "name", ["abi.c", "driver.c", "inputs.c", "link.c", "parser.c", "table.c", "threads.cpp", "view.c"]
)
def test_c_programs(cuda, name):
    name_inputs_as_the_c_tests_do()
    compiler = [GCC] if name.endswith(".c") else [f"{coff.MINGW}g++", "-static"]
    run(*compiler, *STRICT, ROOT / "capi-tests" / name, BUILT / "libnvlink_rs.dll.a", "-o", "test.exe")
    assert_is_silent("test.exe", CUDA_PATH=windows_path(cuda))


def test_promises_to_a_host(cuda):
    name_inputs_as_the_c_tests_do()
    os.makedirs("rude/bin")
    os.mkdir("temporary")
    run(GCC, *STRICT, "-shared", ROOT / "tests/common/rude_optimizer.c", "-o", "rude/bin/nvJitLink_130_0.dll")
    run(GCC, *STRICT, ROOT / "tests/windows/slow_ptxas.c", "-o", "slow-ptxas.exe")
    run(GCC, *STRICT, ROOT / "tests/windows/hosts.c", BUILT / "libnvlink_rs.dll.a", "-o", "hosts.exe")
    assert_is_silent(*with_variable("TMP", windows_path(Path("temporary")), "hosts.exe"), CUDA_PATH=windows_path(cuda))


def test_helper_compiles_without_warnings():
    run(
        GCC,
        *STRICT,
        "-fsyntax-only",
        f"-I{ROOT}/src/foundations/sys/windows",
        ROOT / "src/linking/compile/helper/helper.c",
    )


@pytest.fixture(scope="session")
def packages(cuda, tmp_path_factory):
    """The unpacked archive, and the wheel. Only a release has the notices of its crates."""
    directory = tmp_path_factory.mktemp("packages")
    if BUILT.name == "release":
        run(sys.executable, ROOT / "packaging/windows_packages.py", directory)
    else:
        script = "import sys, pathlib, windows_packages as w; w.pack(pathlib.Path(sys.argv[1]), '', pathlib.Path.cwd())"
        run(sys.executable, "-c", script, BUILT, cwd=directory, env=os.environ | {"PYTHONPATH": f"{ROOT}/packaging"})
    shutil.unpack_archive(*directory.glob("*.zip"), directory)
    return directory


def test_archive_with_cmake(packages):
    shutil.copy(ROOT / "examples/c/minimal.c", ".")
    Path("CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.25)
        project(example C)
        find_package(nvlink_rs 0.4 REQUIRED)
        foreach(kind shared static)
          add_executable(${kind} minimal.c)
          target_link_libraries(${kind} nvlink_rs::${kind})
        endforeach()""")
    [prefix] = [path for path in packages.glob("nvlink-rs-*") if path.is_dir()]
    cross = ["-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={GCC}"]
    run("cmake", "-GNinja", "-Bbuild", *cross, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    link(*OBJECTS, linker=prefix / "bin/nvlink-rs.exe")
    wanted = cubin()
    for linker, path in (("build/shared.exe", windows_path(prefix / "bin")), ("build/static.exe", "")):
        os.remove("out.cubin")
        link(*OBJECTS, linker=linker, WINEPATH=path)
        assert cubin() == wanted


def test_files_of_the_wheel(packages):
    zipfile.ZipFile(*packages.glob("*-py3-none-win_amd64.whl")).extractall("wheel")
    link("main.fatbin", "scale.fatbin", linker=next(Path("wheel").glob("*.data/scripts/nvlink-rs.exe")))
    wanted = cubin()
    os.remove("out.cubin")
    run(
        GCC,
        "-Iwheel/nvlink_rs/include",
        ROOT / "examples/c/minimal.c",
        "wheel/nvlink_rs/lib/nvlink_rs.dll",
        "-o",
        "host.exe",
    )
    link("main.fatbin", "scale.fatbin", linker="host.exe", WINEPATH=windows_path(Path("wheel/nvlink_rs/lib")))
    assert cubin() == wanted


BINDING = """
import nvlink_rs, pathlib
def inputs(*names): return {name: pathlib.Path(name).read_bytes() for name in names}
pathlib.Path("module.cubin").write_bytes(nvlink_rs.link(inputs("main.fatbin", "scale.fatbin"), "-arch=sm_90").cubin)
assert b"_Z5applyPi" in nvlink_rs.link(inputs("main.lto.obj", "scale.lto.obj"), "-arch=sm_90", "-dlto").cubin
try:
    nvlink_rs.link(inputs("main.obj"), "-arch=sm_90")
except nvlink_rs.LinkError as error:
    print(error.diagnostics[0].code)
"""


@pytest.mark.extended
def test_wheel_in_windows_python(cuda, packages):
    """NVIDIA's wheels lie beside ours, and nothing else names them."""
    needs("micromamba")
    python = CACHE / "python-windows/python.exe"
    if not python.exists():
        run("micromamba", "create", "-qy", "-p", python.parent, "--platform=win-64", "-c", "conda-forge", "python=3.11")
    wine(python, "-m", "venv", "env")
    python = "env/Scripts/python.exe"
    wine(python, "-m", "pip", "install", "--no-index", windows_path(*packages.glob("*.whl")))
    os.symlink(cuda.parent, "env/Lib/site-packages/nvidia")
    Path("use.py").write_text(BINDING)
    assert wine(python, "use.py").stdout == "undefined-reference\n"
    link("main.fatbin", "scale.fatbin", linker="env/Scripts/nvlink-rs.exe")
    assert Path("module.cubin").read_bytes() == cubin()
    wine(python, ROOT / "tests/windows/native.py")
