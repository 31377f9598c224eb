//! Compiles the helper program that the library carries, and gives the shared library its SONAME.

const HELPER: &str = "src/compile/helper/helper.c";

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnvlink_rs.so.0");
    // Rust's runtime may leave a destructor on a calling thread, which must not outlive its code after dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed={HELPER}");
    let program = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("helper");
    let usual = cc::Build::new().opt_level_str("s").debug(false).get_compiler().to_command();
    let mut compile = std::process::Command::new(usual.get_program());
    // With `crt-static` the flags ask for a static program, which could not load nvJitLink.
    compile.args(usual.get_args().filter(|&flag| flag != "-static"));
    compile.args([HELPER, "-s", "-pthread", "-ldl", "-o"]).arg(program);
    assert!(compile.status().is_ok_and(|status| status.success()), "{compile:?} failed");
}
