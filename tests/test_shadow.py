"""A shadow toolkit serves nothing stale, harms nothing, and says what it does."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import OURS, SOURCES, TOOLKIT, needs, run

from kit.places import toolkit

TRACE = os.environ | {"NVLINK_RS_TRACE": "1"}
NVCC = "cuda/bin/nvcc"


def make_shadow(home=TOOLKIT, linker=OURS, name="cuda"):
    run(linker, "--shadow-toolkit", name, "--cuda-home", home)
    return Path(name, "bin/nvcc").absolute()


def own_toolkit():
    """A copy by hard links where that can be, so that its files may be replaced."""
    if subprocess.run(["cp", "-al", TOOLKIT, "real"], stderr=subprocess.DEVNULL).returncode:
        shutil.rmtree("real", ignore_errors=True)
        shutil.copytree(TOOLKIT, "real", symlinks=True)
    return Path("real").absolute()


def replace(path, source):
    path.unlink()
    shutil.copy(source, path)


def compile_with_ccache(check, status=0):
    environment = os.environ | {"CCACHE_DIR": os.path.abspath("ccache"), "CCACHE_COMPILERCHECK": check}
    Path("v.cu").write_text(
        '#define TEXT(x) #x\n#define OF(x) TEXT(x)\nconst char *v = "minor " OF(__CUDACC_VER_MINOR__);'
    )
    said = run("ccache", os.path.abspath(NVCC), "-c", "v.cu", "-o", "v.o", env=environment, status=status).stderr
    return said if status else re.search(rb"minor (\d)", Path("v.o").read_bytes())[1]


@pytest.mark.parametrize("check", ["mtime", "content"])
def test_ccache_after_an_upgrade(check):
    needs("ccache")
    for release in ("13.0", "13.5"):
        make_shadow(toolkit(release))
        assert (
            compile_with_ccache(check) == release[-1].encode() and f"release {release}" in run(NVCC, "--version").stdout
        )


def test_toolkit_that_changes_under_its_shadow(objects):
    needs("ccache")
    real = own_toolkit()
    make_shadow(real)
    compile_with_ccache("mtime")
    replace(real / "bin/ptxas", TOOLKIT / "bin/ptxas")
    run(NVCC, "--version")
    replace(real / "bin/ptxas", toolkit("13.5") / "bin/ptxas")
    replace(real / "bin/nvcc", toolkit("13.5") / "bin/nvcc")
    said = [run(f"cuda/bin/{name}", "--version", status=1).stderr for name in ("nvcc", "ptxas", "nvlink")]
    said.append(compile_with_ccache("mtime", status=1))
    assert all("has changed since" in text for text in said)
    run(OURS, *said[0].split("with: nvlink-rs")[1].split())
    run(NVCC, "--version")
    real.rename("elsewhere")
    assert "has been moved or removed" in run(NVCC, "--version", status=1).stderr


def test_linker_at_any_path_and_then_gone(objects):
    home = Path("an env with 'quotes', $signs", "long" * 40)
    home.mkdir(parents=True)
    nvcc = make_shadow(linker=shutil.copy(OURS, home), name="my cuda")
    assert "whole" in run(nvcc, "-arch=sm_90", "-dlink", *objects, env=TRACE).stderr
    shutil.rmtree(home)
    said = run(nvcc, "--version", status=127).stderr
    assert "moved or removed" in said and f"--shadow-toolkit '{nvcc.parent.parent}'" in said


def test_libraries_of_a_wheel_get_their_plain_names(objects):
    real = own_toolkit()
    make_shadow(real)
    shutil.copy(real / "lib/libcudart.so.13", real / "lib/liblater.so.2")
    run(NVCC, "-arch=sm_90", *objects, "-cudart=shared", "-llater")
    assert Path("cuda/lib64/libcudart.so").resolve() == (real / "lib/libcudart.so.13").resolve()
    make_shadow(real)


@pytest.mark.parametrize("flag", ["-O3", "-Xcompiler=-fsanitize=undefined"])
def test_output_that_is_a_link_is_replaced(objects, flag):
    make_shadow()
    for name in ("hard", "soft"):
        Path(name).write_text("old")
    os.link("hard", "x.o")
    os.symlink("soft", "y.o")
    for name in ("x.o", "y.o", "/dev/null"):
        run(NVCC, "-arch=sm_90", "-dlink", flag, *objects, "-o", name)
    assert (
        Path("hard").read_text() == Path("soft").read_text() == "old"
        and Path("x.o").read_bytes()[:4] == Path("y.o").read_bytes()[:4] == b"\x7fELF"
    )
    os.symlink("soft", "z.o")
    run(OURS, "-arch=sm_90", *objects, "--host-object=z.o")
    assert Path("z.o").is_symlink()


def start_slow_host_link(objects, prepare):
    make_shadow()
    Path("slow-g++").write_text(
        '#!/bin/sh\ncase "$*" in *--start-group*) sh -c \'echo $$ > pid; mv pid started; exec sleep 2\';; esac\nexec g++ "$@"\n'
    )
    Path("slow-g++").chmod(0o755)
    os.mkdir("temporary")
    command = [NVCC, "-ccbin", os.path.abspath("slow-g++"), "-arch=sm_90", *objects, "-o", "app"]
    nvcc = subprocess.Popen(command, env=os.environ | {"TMPDIR": "temporary"}, preexec_fn=prepare)
    while not Path("started").exists():
        assert nvcc.poll() is None
        time.sleep(0.01)
    return nvcc


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_signal_in_the_host_link(objects, number):
    nvcc = start_slow_host_link(objects, lambda: signal.signal(number, signal.SIG_DFL))
    nvcc.send_signal(number)
    assert nvcc.wait(30) == -number and os.listdir("temporary") == [] and not Path("app").exists()
    state = subprocess.run(
        ["cat", f"/proc/{Path('started').read_text().strip()}/stat"], capture_output=True, text=True
    ).stdout
    assert not state or ") Z" in state


def test_ignored_signal_stays_so(objects):
    nvcc = start_slow_host_link(objects, lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    nvcc.send_signal(signal.SIGHUP)
    assert nvcc.wait(30) == 0 and Path("app").exists()


def test_signal_while_a_pipe_blocks(objects):
    make_shadow()
    os.mkdir("temporary")
    os.mkfifo("pipe.o")
    nvcc = subprocess.Popen(
        [NVCC, "-arch=sm_90", "-dlink", *objects, "-o", "pipe.o"],
        env=TRACE | {"TMPDIR": "temporary"},
        stderr=subprocess.PIPE,
    )
    nvcc.stderr.readline()
    nvcc.terminate()
    assert nvcc.wait(30) == -signal.SIGTERM and os.listdir("temporary") == []


WHO = {
    "-DNDEBUG -UFOO -D_GLIBCXX_USE_CXX11_ABI=0 -DLIST=f(a;b)": "whole",
    "-Xcompiler=-ftree-vectorize,-flto=auto,-fno-rtti": "whole",
}
WHO |= {
    "-Datexit=atexit": "its stub, because of '-Datexit=atexit'",
    "-Xcompiler=-flto,-fstack-usage": "its stub, because of '-fstack-usage'",
}
WHO |= {
    "--keep": "nvcc runs this command, with nvlink-rs as its nvlink, because of '--keep'",
    "-Xnvlink=--dot-file=d": "because of '--dot-file=d'",
}
WHO |= {"-DHOME=$HOME": "nvcc runs", "-Xcompiler=@lto": "nvcc runs"}


@pytest.mark.parametrize("flags", WHO)
def test_trace_says_who_and_why(objects, flags):
    make_shadow()
    Path("lto").write_text("-flto")
    said = run(NVCC, "-arch=sm_90", *flags.split(), "-dlink", *objects, "-o", "device.o", env=TRACE).stderr
    assert WHO[flags] in said.splitlines()[-1]
    assert ("nvlink-rs" in run("readelf", "-p.comment", "device.o").stdout) == ("nvcc runs" not in said)
    run("g++", *objects, "device.o", "-Lcuda/lib64", "-lcudart", "-o", "app")
    assert run(OURS, "--check", "app").stdout.startswith("ok")


CMAKE = "-forward-unknown-to-host-compiler -O3 -DNDEBUG --generate-code=arch=compute_90,code=[compute_90,sm_90] -Xcompiler=-fPIC -Wno-deprecated-gpu-targets -shared -dlink"
# The options that these projects' build files give to the command that makes the device link.
PROJECTS = {
    "NCCL": "-ccbin g++ -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_120,code=compute_120 -std=c++17 --expt-extended-lambda "
    "-Xptxas -maxrregcount=96 -Xfatbin -compress-all -O3 -I. -I.. --compiler-options '-fPIC -fvisibility=hidden' -DNCCL_OS_LINUX -dlink",
    "AMReX": "-Wno-deprecated-gpu-targets -m64 -maxrregcount=255 --expt-relaxed-constexpr --expt-extended-lambda --forward-unknown-to-host-compiler "
    "-Xcudafe --diag_suppress=esa_on_defaulted_function_ignored --Werror cross-execution-space-call -lineinfo --ptxas-options=-O3 --use_fast_math "
    "--Werror ext-lambda-captures-this --display-error-number --diag-error 20092 --generate-code arch=compute_90,code=sm_90 -ccbin=g++ "
    "-Xcompiler='-Werror=return-type -gdwarf-4 -O3 -finline-limit=43210 -std=c++17 -pthread' --std=c++17 -DBL_SPACEDIM=3 -DAMREX_USE_CUDA -DNDEBUG -I. -lm",
    "Kokkos": "-ccbin g++ -extended-lambda -Wext-lambda-captures-this -arch=sm_90 --relocatable-device-code=true -O3 -DNDEBUG -DKOKKOS_DEPENDENCE "
    "-Xlinker -rpath,/opt/lib -ldl -Xcompiler -fopenmp",
    "hypre": f"{CMAKE} -lineinfo --extended-lambda -lcudadevrt -lcudart_static -lrt -lpthread -ldl",
    "LightGBM": f"{CMAKE} -Xcompiler=-fopenmp -Xcompiler=-Wall -lineinfo",
}


@pytest.mark.parametrize("project", PROJECTS)
def test_commands_of_real_projects_are_ours(objects, project):
    make_shadow()
    assert "does the whole" in run(NVCC, *shlex.split(PROJECTS[project]), *objects, "-o", "out", env=TRACE).stderr


@pytest.mark.parametrize("flags", [[], ["--keep"], ["--keep", "-t2"], ["-dlto"]])
def test_map_covers_each_target(flags):
    make_shadow()
    kind = "lto" if "-dlto" in flags else "sm"
    run("nvcc", *(f"-gencode=arch=compute_{sm},code={kind}_{sm}" for sm in (80, 90)), "-dc", *SOURCES)
    for targets in ((80, 90), (80,)):
        for name in ("map.txt", "map.json"):
            run(
                NVCC,
                *(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in targets),
                *flags,
                "-dlink",
                "main.o",
                "scale.o",
                f"-Xnvlink=--map={name}",
            )
        last, wanted = json.loads(Path("map.json").read_text()), [f"sm_{sm}" for sm in targets]
        maps = [last, *last.get("other_targets", [])]
        assert (
            sorted(each["target"] for each in maps)
            == sorted(re.findall("Link map for (.*)", Path("map.txt").read_text()))
            == wanted
        )
        assert all(
            each["kernels"][0]["demangled"] == "apply(int*)" and each["kernels"][0]["registers"]["count"] > 0
            for each in maps
        )


SAMPLES = {
    "Ofast-compile": "min",
    "Werror": "reorder",
    "compiler-bindir": "g++",
    "archiver-binary": "ar",
    "dopt": "on",
    "generate-code": "arch=compute_90,code=sm_90",
}
SAMPLES |= {
    "gpu-architecture": "sm_90",
    "gpu-code": "sm_90",
    "library": "m",
    "optimization-info": "inline",
    "options-file": "empty",
    "pre-include": "empty",
}
SAMPLES |= {
    "fdevice-sanitize": "memcheck",
    "sanitize": "memcheck",
    "nvlink-options": "-v",
    "maxrregcount": "32",
    "target-directory": "x86_64-linux",
}
SAMPLES |= dict.fromkeys(["compiler-options", "linker-options", "ptxas-options"], "-O2")


def options_of(nvcc):
    """Each option in --help, with each listed value or with a sample."""
    for name, value in re.findall(r"(?m)^--(\S+) +([<{\[e][^(\n]*)?", run(nvcc, "--help").stdout):
        listed = re.split("[|,]", value.strip("{}[] ")) if value[:1] in ("{", "[") else []
        sample = (
            "2"
            if re.search("number|level|limit|seed|granularity", value)
            else "folder"
            if re.search("directory|<path", value)
            else "trace"
        )
        yield from (f"--{name}={each}" for each in listed or [SAMPLES.get(name, sample)]) if value else [f"--{name}"]


def traces(nvcc, words, objects):
    """The real nvcc too is told that it lies in the shadow."""
    shutil.rmtree("work", ignore_errors=True)
    os.makedirs("work/folder")
    Path("work/empty").touch()
    done = subprocess.run(
        [os.path.abspath(NVCC), "-arch=compute_90", "-code=sm_90", *words, *(f"../{name}" for name in objects)],
        executable=nvcc,
        cwd="work",
        capture_output=True,
        text=True,
        errors="replace",
        env=TRACE,
    )
    return done, (done.returncode, bool(done.stdout), sorted(map(str, Path("work").rglob("*"))))


@pytest.mark.parametrize(
    "release", ["13.0", *(pytest.param(release, marks=pytest.mark.extended) for release in ("12.4", "12.9", "13.5"))]
)
@pytest.mark.parametrize("mode", ["-dlink", pytest.param("-link", marks=pytest.mark.extended)])
def test_no_option_of_nvcc_leaves_a_trace_that_we_omit(release, mode):
    real, ours, omitted = toolkit(release) / "bin/nvcc", make_shadow(toolkit(release)), {}
    run(real, "-arch=sm_90", "-dc", *SOURCES)
    options = [*options_of(real)]
    for option in options:
        done, left = traces(ours, [mode, option], ["main.o", "scale.o"])
        if "nvlink-rs does" in done.stderr and left != (
            wanted := traces(real, [mode, option], ["main.o", "scale.o"])[1]
        ):
            omitted[option] = (left, wanted)
    assert len(options) > 130 and not omitted, str(omitted)
