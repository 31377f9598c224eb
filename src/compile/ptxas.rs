//! Turns PTX into a cubin by running ptxas.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::process;
use crate::config::Config;
use crate::diagnostics::{Problem, Result, Stop};
use crate::workers::Workers;

/// Options that name files. An input's recorded options must not make ptxas read or write any.
const FILE_OPTIONS: [&str; 4] = ["-o", "--output-file", "-optf", "--options-file"];

/// Settings for glibc in ptxas: a heap in huge pages. Page faults are a third of its time on a small module.
const HEAP_TUNING: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x1000000:glibc.malloc.mmap_threshold=0x2000000");

pub struct Assembled {
    pub cubin: Vec<u8>,
    /// What ptxas said, and with `--verbose-keep` its command line.
    pub messages: String,
    pub time: Duration,
}

/// The options that were recorded beside the code, as arguments.
pub fn recorded_options(options: &[u8]) -> Vec<OsString> {
    let mut words = options.split(|byte| byte.is_ascii_whitespace() || *byte == 0).filter(|word| !word.is_empty());
    let mut arguments = Vec::new();
    while let Some(word) = words.next() {
        let name = word.split(|&byte| byte == b'=').next().unwrap_or(word);
        if !FILE_OPTIONS.iter().any(|option| option.as_bytes() == name) {
            arguments.push(OsStr::from_bytes(word).to_owned());
        } else if name == word {
            words.next();
        }
    }
    arguments
}

/// The options that nvlink forwards from its own command line.
fn forwarded_options(config: &Config) -> Vec<OsString> {
    let compile = &config.compile;
    let assigned = [
        compile.max_registers.map(|count| format!("-maxrregcount={count}")),
        compile.api_version.as_ref().map(|version| format!("-cuda-api-version={version}")),
        compile.fast_compile.as_ref().map(|level| format!("--Ofast-compile={level}")),
        compile.stack_protector.map(|on| format!("--device-stack-protector={on}")),
        compile.stack_protector_threshold.map(|size| format!("--device-stack-protector-frame-size-threshold={size}")),
        compile.split_extended.map(|threads| format!("-split-compile={threads}")),
        config.debug.then(|| "-g".into()),
    ];
    compile.ptxas_options.iter().cloned().chain(assigned.into_iter().flatten().map(OsString::from)).collect()
}

pub fn assemble(
    ptxas: &Path,
    config: &Config,
    name: &str,
    ptx: &[u8],
    options: &[OsString],
    workers: &Workers,
) -> Result<Assembled> {
    let start = Instant::now();
    let failed = |cause: String| Problem::CompilerFailed("ptxas", name.into(), cause);
    let scratch = tempfile::Builder::new().prefix("nvlink-rs-").disable_cleanup(config.compile.keep_files).tempdir();
    let scratch = scratch.map_err(|error| failed(format!("no temporary directory: {error}")))?;
    let (source, cubin) = (scratch.path().join("module.ptx"), scratch.path().join("module.cubin"));
    let text = &ptx[..memchr::memchr(0, ptx).unwrap_or(ptx.len())];
    std::fs::write(&source, text).map_err(|error| failed(format!("no temporary file: {error}")))?;
    let mut command = Command::new(ptxas);
    command
        .args(["-arch", &config.arch.to_string(), "-m", "64"])
        .args(options)
        .args(forwarded_options(config))
        .arg(&source)
        .arg("-o")
        .arg(&cubin);
    let shown = config.compile.keep_files.then(|| format!("{command:?}\n"));
    command.envs(std::env::var_os(HEAP_TUNING.0).is_none().then_some(HEAP_TUNING));
    let finished = process::run(&mut command, workers)?
        .map_err(|error| failed(format!("could not run '{}': {error}", ptxas.display())))?;
    let mut messages = finished.output.replace(&*source.to_string_lossy(), name);
    if !finished.status.success() {
        // The line itself carries the first message, so that it survives -w and --no-notes.
        let first = messages.lines().next().map_or_else(|| finished.status.to_string(), str::to_string);
        let rest = messages.trim_end().split_once('\n').map(|(_, rest)| rest.to_string());
        return Err(Stop::Fatal(Box::new(failed(first)), rest.into_iter().collect()));
    }
    messages.insert_str(0, &shown.unwrap_or_default());
    let cubin = std::fs::read(&cubin).map_err(|error| failed(format!("it wrote no cubin: {error}")))?;
    Ok(Assembled { cubin, messages, time: start.elapsed() })
}
