//! Builds and runs every program in `capi-tests/` and `examples/c/`.

mod common;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{ROOT, TOOLKIT, example_objects, nvcc, succeed};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
enum Linkage {
    Static,
    Dynamic,
    Loaded,
}

/// Cargo builds all forms of the library beside the test's own executable.
fn library(extension: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libnvlink_rs").with_extension(extension)
}

fn build(source: &str, linkage: Linkage, directory: &TempDir) -> PathBuf {
    let is_cpp = source.ends_with(".cpp");
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let mut compiler = cc::Build::new();
    compiler.cpp(is_cpp).std(if is_cpp { "c++17" } else { "c99" }).warnings_into_errors(true).extra_warnings(true);
    compiler.target(&target).host(&target).opt_level(1).cargo_metadata(false).include(Path::new(ROOT).join("include"));
    let program = directory.path().join(Path::new(source).file_stem().unwrap());
    let mut command = compiler.get_compiler().to_command();
    command.arg("-Wall").arg(Path::new(ROOT).join(source)).arg("-o").arg(&program);
    if source.ends_with("jit.c") {
        command.arg("-isystem").arg(TOOLKIT.join("include")).arg(TOOLKIT.join("lib/libnvptxcompiler_static.a"));
    }
    if linkage == Linkage::Static {
        command.arg(library("a"));
    } else if linkage == Linkage::Dynamic {
        fs::copy(library("so"), directory.path().join("libnvlink_rs.so.0")).unwrap();
        command.arg(library("so")).arg("-Wl,-rpath,$ORIGIN");
    }
    succeed(command.args(["-lpthread", "-ldl", "-lm"]));
    program
}

fn run_c_tests(launcher: &[&str], skipped: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let path = format!("{}/bin:{}", TOOLKIT.display(), std::env::var("PATH").unwrap());
    succeed(Command::new(Path::new(ROOT).join("tests/common/make-inputs")).env("PATH", &path).current_dir(&directory));
    let names = fs::read_dir(Path::new(ROOT).join("capi-tests")).unwrap().map(|entry| entry.unwrap().file_name());
    for name in names
        .map(|name| name.into_string().unwrap())
        .filter(|name| !name.ends_with(".h") && !skipped.contains(&&**name))
    {
        let linkages = match &*name {
            "unload.c" => &[Linkage::Loaded][..],
            "helpers.c" => &[Linkage::Static],
            "link.c" => &[Linkage::Static, Linkage::Dynamic],
            _ => &[Linkage::Dynamic],
        };
        for &linkage in linkages {
            let program = build(&format!("capi-tests/{name}"), linkage, &directory);
            let mut command = Command::new(launcher[0]);
            command.env("PATH", &path).env("NVJITLINK", TOOLKIT.join("lib/libnvJitLink.so.13"));
            let output = succeed(command.args(&launcher[1..]).arg(program).arg(library("so")).current_dir(&directory));
            assert!(output.stdout.is_empty() && output.stderr.is_empty(), "{name} printed: {output:?}");
        }
    }
}

#[test]
fn c_tests_pass() {
    run_c_tests(&["env"], &[]);
}

#[test]
fn c_tests_are_clean_under_valgrind() {
    let leaks = ["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"];
    run_c_tests(
        &[&["valgrind", "-q", "--error-exitcode=1"], &leaks[..]].concat(),
        &["helpers.c", "hosts.c", "survival.c", "inputs.c"],
    );
}

#[test]
fn only_nvl_symbols_are_exported_and_the_record_has_them_all() {
    let listing = succeed(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(library("so"))).stdout;
    let record = fs::read_to_string(Path::new(ROOT).join("capi-tests/abi.c")).unwrap();
    for name in String::from_utf8(listing).unwrap().lines() {
        assert!(name.starts_with("nvl_") && record.contains(&format!("EXPORTS({name});")), "{name}");
    }
}

#[test]
fn linking_examples_write_what_the_command_writes() {
    let directory = example_objects();
    let link = |mut command: Command| {
        succeed(command.args(["-arch=sm_90", "main.o", "scale.o", "-o", "out.cubin"]).current_dir(&directory));
        let output = directory.path().join("out.cubin");
        fs::read(&output).and_then(|bytes| fs::remove_file(output).map(|()| bytes)).unwrap()
    };
    let wanted = link(Command::new(env!("CARGO_BIN_EXE_nvlink-rs")));
    assert!(link(Command::new(build("examples/c/minimal.c", Linkage::Dynamic, &directory))) == wanted);
    let mut host = Command::new(build("examples/c/plugin_host.c", Linkage::Loaded, &directory));
    host.arg(library("so"));
    assert!(link(host) == wanted);
    let mut in_memory = Command::new(build("examples/c/in_memory.c", Linkage::Static, &directory));
    assert!(succeed(in_memory.args(["sm_90", "main.o", "scale.o"]).current_dir(&directory)).stdout == wanted);
}

#[test]
fn jit_example_needs_no_ptxas() {
    let directory = example_objects();
    let sources = ["main.cu", "scale.cu"].map(|name| format!("{ROOT}/examples/cuda/{name}"));
    succeed(nvcc(directory.path()).args(["-arch=sm_90", "-rdc=true", "-ptx"]).args(sources));
    let mut jit = Command::new(build("examples/c/jit.c", Linkage::Dynamic, &directory));
    let cubin = succeed(jit.args(["sm_90", "main.ptx", "scale.ptx"]).env_clear().current_dir(&directory)).stdout;
    assert!(memchr::memmem::find(&cubin, b".text._Z5scalei").is_some());
}

#[test]
fn device_link_example_needs_no_nvcc() {
    let directory = example_objects();
    let mut example = Command::new(build("examples/c/device_link.c", Linkage::Dynamic, &directory));
    succeed(example.args(["sm_90", "device.o", "main.o", "scale.o"]).env_clear().current_dir(&directory));
    let runtime = TOOLKIT.join("lib/libcudart_static.a");
    succeed(Command::new("c++").args(["main.o", "scale.o", "device.o"]).arg(runtime).current_dir(&directory));
}

#[test]
fn driver_example_builds_a_program() {
    let directory = tempfile::tempdir().unwrap();
    let mut driver = Command::new(build("examples/c/driver.c", Linkage::Dynamic, &directory));
    driver.arg("--toolkit").arg(&*TOOLKIT).args(["-DUNUSED=1", "-o", "app"]).current_dir(&directory);
    succeed(driver.args(["main.cu", "scale.cu"].map(|name| format!("{ROOT}/examples/cuda/{name}"))));
    let printed = String::from_utf8(Command::new(directory.path().join("app")).output().unwrap().stdout).unwrap();
    assert!(printed == "PASS\n" || printed.contains("driver") || printed.contains("no CUDA-capable"), "{printed}");
    let program = fs::read(directory.path().join("app")).unwrap();
    assert!(memchr::memmem::find(&program, b"nvlink-rs").is_some());
}

#[test]
fn ptxas_example_agrees_with_ptxas() {
    let directory = tempfile::tempdir().unwrap();
    let ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n";
    fs::write(directory.path().join("k.ptx"), ptx).unwrap();
    fs::write(directory.path().join("more"), "-O1 \"-c\"\n").unwrap();
    let example = build("examples/c/ptxas_options.c", Linkage::Dynamic, &directory);
    let lines = "-O2|--opt-level 2|--opt-level=0x1|-Ox|-O99999999999|-m64|-arch=sm_90|--arch=sm_90|-gpu-name sm_90|-arch sm_1|\
                 -c=true|-c -g|-lineinfo|--fmad=false|--fmad=no|-e k|-e \"k|-optf more|-optf absent|--verb|-o|-w -v|\
                 -maxrregcount 32";
    for line in lines.split('|') {
        let verdict = |program: &Path| {
            let output = Command::new(program).arg("k.ptx").args(line.split(' ')).current_dir(&directory).output();
            output.map(|done| (!done.status.success()).then(|| String::from_utf8(done.stderr).unwrap())).unwrap()
        };
        assert_eq!(verdict(&example), verdict(&TOOLKIT.join("bin/ptxas")), "{line}");
    }
}
