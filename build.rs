//! Compiles the C files that the library carries, and gives the shared library its SONAME.

const HELPER: &str = "src/compile/helper/helper.c";
const OVERLAY: &str = "src/host/overlay/overlay.c";
const REGISTRATION: &str = "src/host_link/joining/runtime.c";

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnvlink_rs.so.0");
    // Rust's runtime may leave a destructor on a calling thread, which must not outlive its code after dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    compile(HELPER, &["-pthread"], "helper");
    compile(OVERLAY, &["-shared", "-fPIC", "-Wl,-Bsymbolic"], "overlay.so");
    // This goes into users' links, so it must be plain machine code that needs only libc and keeps their protections.
    let is_x86 = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    let protection = if is_x86 { "-fcf-protection=full" } else { "-mbranch-protection=standard" };
    let plain =
        ["-c", "-fPIC", "-fno-lto", "-fno-stack-protector", "-fno-sanitize=all", "-U_FORTIFY_SOURCE", protection];
    compile(REGISTRATION, &plain, "runtime.o");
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
