//! Compiles the C files that the library carries, and on Linux gives the shared library its SONAME.

use std::env::var;
use std::path::PathBuf;
use std::process::Command;

const HELPER: &str = "src/linking/compile/helper/helper.c";
const OVERLAY: &str = "src/tools/host_files/overlay/overlay.c";
const REGISTRATION: &str = "src/tools/host_link/joining/runtime.c";

fn main() {
    match var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => for_linux(),
        Ok("windows") => for_windows(),
        _ => panic!("nvlink-rs runs on Linux and on Windows"),
    }
}

fn for_linux() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnvlink_rs.so.0");
    // Rust's runtime may leave a destructor on a calling thread, which must not outlive its code after dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=src/foundations/sys/linux/helper.h");
    let compile = |source: &str, options: &[&str], name: &str| {
        let usual = build().get_compiler().to_command();
        let mut command = Command::new(usual.get_program());
        // With `crt-static` the flags ask for a static program, which could not load nvJitLink.
        command.args(usual.get_args().filter(|&flag| flag != "-static"));
        run(command.args(options).args([source, "-s", "-ldl", "-o"]).arg(output(name)), source);
    };
    compile(HELPER, &["-pthread", "-Isrc/foundations/sys/linux"], "helper");
    compile(OVERLAY, &["-shared", "-fPIC", "-Wl,-Bsymbolic"], "overlay.so");
    // This goes into users' links, so it must be plain machine code that needs only libc and keeps their protections.
    let is_x86 = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    let protection = if is_x86 { "-fcf-protection=full" } else { "-mbranch-protection=standard" };
    let plain =
        ["-c", "-fPIC", "-fno-lto", "-fno-stack-protector", "-fno-sanitize=all", "-U_FORTIFY_SOURCE", protection];
    compile(REGISTRATION, &plain, "runtime.o");
}

fn for_windows() {
    println!("cargo::rerun-if-changed=src/foundations/sys/windows/helper.h");
    // The helper runs from a directory of its own, so it must need no library that Windows lacks.
    let compiler = build().static_crt(true).include("src/foundations/sys/windows").get_compiler();
    let mut command = compiler.to_command();
    command.arg(HELPER);
    if compiler.is_like_msvc() {
        command.arg(format!("-Fo{}", output("helper.obj").display()));
        command.arg(format!("-Fe{}", output("helper.exe").display()));
    } else {
        command.args(["-municode", "-s", "-o"]).arg(output("helper.exe"));
    }
    run(&mut command, HELPER);
}

fn build() -> cc::Build {
    let mut build = cc::Build::new();
    build.opt_level_str("s").debug(false);
    build
}

fn output(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it")).join(name)
}

fn run(compile: &mut Command, source: &str) {
    println!("cargo::rerun-if-changed={source}");
    assert!(compile.status().is_ok_and(|status| status.success()), "{compile:?} failed");
}
