//! Compiles the two C files that the library carries, and gives the shared library its SONAME.

const HELPER: &str = "src/compile/helper/helper.c";
const OVERLAY: &str = "src/host/overlay/overlay.c";

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnvlink_rs.so.0");
    // Rust's runtime may leave a destructor on a calling thread, which must not outlive its code after dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    compile(HELPER, &["-pthread"], "helper");
    compile(OVERLAY, &["-shared", "-fPIC", "-Wl,-Bsymbolic"], "overlay.so");
}

fn compile(source: &str, options: &[&str], name: &str) {
    println!("cargo::rerun-if-changed={source}");
    let output = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join(name);
    let usual = cc::Build::new().opt_level_str("s").debug(false).get_compiler().to_command();
    let mut compile = std::process::Command::new(usual.get_program());
    // With `crt-static` the flags ask for a static program, which could not load nvJitLink.
    compile.args(usual.get_args().filter(|&flag| flag != "-static"));
    compile.args(options).args([source, "-s", "-ldl", "-o"]).arg(output);
    assert!(compile.status().is_ok_and(|status| status.success()), "{compile:?} failed");
}
