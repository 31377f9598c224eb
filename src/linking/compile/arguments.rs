//! The options of NVIDIA's compilers, as nvlink derives them from its own and from those that the inputs record.

use std::ffi::OsString;

use crate::foundations::diagnostics::{Problem, Report, Result, Stop};
use crate::linking::config::Config;
use crate::linking::input::{Image, Source, Unit};

pub type Arguments = Vec<Vec<u8>>;

/// PTX or LTO IR, and the file that holds it.
#[derive(Clone, Copy)]
pub struct NamedSource<'s> {
    pub name: &'s str,
    pub source: Source<'s>,
}

/// Options that name files. An input's recorded options must not make ptxas read or write any.
const FILE_OPTIONS: [&str; 10] = [
    "-o",
    "--output-file",
    "-optf",
    "--options-file",
    "-fdevice-time-trace",
    "--fdevice-time-trace",
    "-knob",
    "--knob",
    "-apply-controls",
    "--apply-controls",
];

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii_whitespace() || *byte == 0).filter(|word| !word.is_empty())
}

/// nvcc joins the values of `-Xptxas` and of `-Xnvvm` with spaces.
fn passed(values: &[OsString]) -> impl Iterator<Item = &[u8]> {
    values.iter().flat_map(|value| words(value.as_encoded_bytes()))
}

fn name(argument: &[u8]) -> &[u8] {
    argument.split(|&byte| byte == b'=').next().unwrap_or(argument)
}

fn is_file_option(argument: &[u8]) -> bool {
    FILE_OPTIONS.iter().any(|option| option.as_bytes() == name(argument))
}

pub fn names_files(arguments: &Arguments) -> bool {
    arguments.iter().any(|argument| is_file_option(argument))
}

fn assigned<const N: usize>(options: [Option<String>; N]) -> impl Iterator<Item = Vec<u8>> {
    options.into_iter().flatten().map(String::into_bytes)
}

/// For ptxas: the target, the code's `own` options, and those that nvlink forwards.
fn for_ptxas(config: &Config, own: Arguments) -> Arguments {
    let compile = &config.compile;
    let forwarded = assigned([
        compile.max_registers.map(|count| format!("-maxrregcount={count}")),
        compile.api_version.as_ref().map(|version| format!("-cuda-api-version={version}")),
        compile.fast_compile.as_ref().map(|level| format!("--Ofast-compile={level}")),
        compile.stack_protector.map(|on| format!("--device-stack-protector={on}")),
        compile.stack_protector_threshold.map(|size| format!("--device-stack-protector-frame-size-threshold={size}")),
        compile.split.map(|threads| format!("-split-compile={threads}")),
        config.debug.then(|| "-g".into()),
    ]);
    let target = [format!("-arch={}", config.arch), "-m64".into()].map(String::into_bytes);
    target.into_iter().chain(own).chain(passed(&compile.ptxas_options).map(Vec::from)).chain(forwarded).collect()
}

/// For an input's PTX.
pub fn for_module(config: &Config, source: Source) -> Arguments {
    let mut recorded = words(source.options);
    let mut own = Vec::new();
    while let Some(word) = recorded.next() {
        if !is_file_option(word) {
            own.push(word.to_vec());
        } else if name(word) == word {
            recorded.next();
        }
    }
    if !own.iter().any(|option| option == b"--compile-only" || option == b"-c") {
        own.push(b"-c".into());
    }
    for_ptxas(config, own)
}

pub struct ForLto {
    pub optimizer: Arguments,
    pub assembler: Arguments,
}

/// The floating-point options as a module records them, and as the optimiser takes them.
const MATH_OPTIONS: [(&str, &str); 4] =
    [("-ftz=", "-ftz"), ("-prec_div=", "-prec-div"), ("-prec_sqrt=", "-prec-sqrt"), ("-fmad=", "-fma")];

fn recorded_value<'s>(source: &Source<'s>, key: &str) -> Option<&'s str> {
    let (_, rest) = str::from_utf8(source.options).ok()?.split_once(key)?;
    rest.split([' ', '\0']).next()
}

/// Whether LTO heeds `-fmad=false` where nvlink would not.
pub fn avoids_fusing(config: &Config, units: &[Unit]) -> bool {
    let mut sources = units.iter().flat_map(|unit| &unit.images).filter_map(Image::lto);
    config.compile.nvvm_options.is_empty() && sources.any(|source| recorded_value(&source, "-fmad=") == Some("0"))
}

pub fn for_lto(config: &Config, sources: &[NamedSource], report: &mut Report) -> Result<ForLto> {
    let compile = &config.compile;
    let mut mismatch = None;
    let mut agreed = |key: &str, name: &'static str| {
        // Messages use nvcc's name.
        let name = if name == "-fma" { "-fmad" } else { name };
        let values = || sources.iter().filter_map(|each| Some((each.name, recorded_value(&each.source, key)?)));
        let (_, first) = values().next()?;
        if values().any(|(_, value)| value != first) {
            let notes = values().take(20).map(|(file, value)| format!("'{file}' has {name}={value}")).collect();
            mismatch.get_or_insert(Stop::Fatal(Box::new(Problem::LtoOptionMismatch(name)), notes));
        }
        Some(first)
    };
    let math = Vec::from_iter(MATH_OPTIONS.into_iter().filter_map(|(key, name)| Some((name, agreed(key, name)?))));
    let recorded_registers = if compile.max_registers.is_none() { agreed("-maxreg ", "-maxrregcount") } else { None };
    let recorded_registers = recorded_registers.map(|count| format!("-maxrregcount={count}"));
    let has_lines = agreed("-generate-line-info", "-lineinfo").is_some();
    if let Some(stop) = mismatch {
        return Err(stop);
    }
    report.check()?;
    if has_lines && sources.iter().any(|each| recorded_value(&each.source, "-generate-line-info").is_none()) {
        report.info(Problem::MixedLineInformation);
    }
    let own = assigned([
        Some(format!("-arch={}", config.arch)),
        recorded_registers.clone(),
        has_lines.then(|| "-lineinfo".into()),
        compile.max_registers.map(|count| format!("-maxrregcount={count}")),
        compile.split.or(compile.split_extended).map(|threads| format!("-split-compile={threads}")),
        compile.fast_compile.as_ref().map(|level| format!("-Xnvvm=-Ofast-compile={level}")),
        compile.nvvm_latest.then(|| "-nvvm-latest".into()),
        config.debug.then(|| "-g".into()),
    ]);
    // nvlink applies the recorded options only if there is some `-Xnvvm`. Without one it would fuse multiplies and adds
    // against `-fmad=false`, which we do not follow.
    let given = Vec::from_iter(passed(&compile.nvvm_options));
    let applies = !compile.nvvm_options.is_empty() || math.contains(&("-fma", "0"));
    let is_open = |&&(option, _): &&(&str, &str)| applies && given.iter().all(|given| name(given) != option.as_bytes());
    let recorded = math.iter().filter(is_open).map(|(option, value)| format!("-Xnvvm={option}={value}").into_bytes());
    let optimizer = own.chain(recorded).chain(given.iter().map(|option| [b"-Xnvvm=", *option].concat())).collect();
    let assembler = for_ptxas(config, assigned([recorded_registers]).collect());
    Ok(ForLto { optimizer, assembler })
}
