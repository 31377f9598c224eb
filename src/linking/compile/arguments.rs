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

/// The words in the values of `-Xptxas` or `-Xnvvm`, which nvcc joins with spaces.
fn passed_words(values: &[OsString]) -> impl Iterator<Item = &[u8]> {
    values.iter().flat_map(|value| words(value.as_encoded_bytes()))
}

fn option_name(argument: &[u8]) -> &[u8] {
    argument.split(|&byte| byte == b'=').next().unwrap_or(argument)
}

fn is_file_option(argument: &[u8]) -> bool {
    FILE_OPTIONS.iter().any(|option| option.as_bytes() == option_name(argument))
}

pub fn names_files(arguments: &Arguments) -> bool {
    arguments.iter().any(|argument| is_file_option(argument))
}

/// Those of the options that are `Some`, as bytes.
fn present<const N: usize>(options: [Option<String>; N]) -> impl Iterator<Item = Vec<u8>> {
    options.into_iter().flatten().map(String::into_bytes)
}

/// The options of ptxas: the target, the code's `own` options, and those that nvlink forwards.
fn for_ptxas(config: &Config, own: Arguments) -> Arguments {
    let compile = &config.compile;
    let forwarded = present([
        compile.max_registers.map(|count| format!("-maxrregcount={count}")),
        compile.api_version.as_ref().map(|version| format!("-cuda-api-version={version}")),
        compile.fast_compile.as_ref().map(|level| format!("--Ofast-compile={level}")),
        compile.stack_protector.map(|on| format!("--device-stack-protector={on}")),
        compile.stack_protector_threshold.map(|size| format!("--device-stack-protector-frame-size-threshold={size}")),
        compile.split.map(|threads| format!("-split-compile={threads}")),
        config.debug.then(|| "-g".into()),
    ]);
    let target = [format!("-arch={}", config.arch), "-m64".into()].map(String::into_bytes);
    target.into_iter().chain(own).chain(passed_words(&compile.ptxas_options).map(Vec::from)).chain(forwarded).collect()
}

/// The options of ptxas for an input's PTX. They have `-c`, and the recorded options that name no file.
pub fn for_module(config: &Config, source: Source) -> Arguments {
    let mut recorded = words(source.options);
    let mut own = Vec::new();
    while let Some(word) = recorded.next() {
        if !is_file_option(word) {
            own.push(word.to_vec());
        } else if option_name(word) == word {
            // The file is the next word.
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

/// An option of nvcc that each module's LTO IR records.
struct RecordedOption {
    /// What stands before its value in the record.
    key: &'static str,
    /// What nvcc calls it, and so do messages.
    nvcc_name: &'static str,
}

const FMAD: RecordedOption = RecordedOption { key: "-fmad=", nvcc_name: "-fmad" };
const MAX_REGISTERS: RecordedOption = RecordedOption { key: "-maxreg ", nvcc_name: "-maxrregcount" };
const LINE_INFO: RecordedOption = RecordedOption { key: "-generate-line-info", nvcc_name: "-lineinfo" };

/// The floating-point options, each after the name by which the optimiser takes it.
const MATH_OPTIONS: [(&str, RecordedOption); 4] = [
    ("-ftz", RecordedOption { key: "-ftz=", nvcc_name: "-ftz" }),
    ("-prec-div", RecordedOption { key: "-prec_div=", nvcc_name: "-prec-div" }),
    ("-prec-sqrt", RecordedOption { key: "-prec_sqrt=", nvcc_name: "-prec-sqrt" }),
    ("-fma", FMAD),
];

/// How many files the notes on a disagreement list.
const MOST_NOTES: usize = 20;

impl RecordedOption {
    /// The text after the option's key in the source's recorded options, up to a space. `None` if it is not there.
    fn value_in<'s>(&self, source: &Source<'s>) -> Option<&'s str> {
        let (_, rest) = str::from_utf8(source.options).ok()?.split_once(self.key)?;
        rest.split([' ', '\0']).next()
    }

    /// The value that the sources record, if any of them does. It is an error if two record different ones.
    fn agreed_value<'s>(&self, sources: &[NamedSource<'s>]) -> Result<Option<&'s str>> {
        let values = || sources.iter().filter_map(|named| Some((named.name, self.value_in(&named.source)?)));
        let Some((_, first)) = values().next() else { return Ok(None) };
        if values().all(|(_, value)| value == first) {
            return Ok(Some(first));
        }
        let name = self.nvcc_name;
        let notes = values().take(MOST_NOTES).map(|(file, value)| format!("'{file}' has {name}={value}")).collect();
        Err(Stop::Fatal(Box::new(Problem::LtoOptionMismatch(name)), notes))
    }
}

/// Whether LTO heeds `-fmad=false` where nvlink would not.
pub fn avoids_fusing(config: &Config, units: &[Unit]) -> bool {
    let mut sources = units.iter().flat_map(|unit| &unit.images).filter_map(Image::lto);
    config.compile.nvvm_options.is_empty() && sources.any(|source| FMAD.value_in(&source) == Some("0"))
}

/// The options of the optimiser and of ptxas, from the link's own and from those that the sources record. It fails if
/// the sources disagree, and reports it if only some of them have line information.
pub fn for_lto(config: &Config, sources: &[NamedSource], report: &mut Report) -> Result<ForLto> {
    let compile = &config.compile;
    let math = recorded_math(config, sources)?;
    let recorded_registers = if compile.max_registers.is_none() { MAX_REGISTERS.agreed_value(sources)? } else { None };
    let recorded_registers = recorded_registers.map(|count| format!("-maxrregcount={count}"));
    let has_lines = LINE_INFO.agreed_value(sources)?.is_some();
    report.check()?;
    if has_lines && sources.iter().any(|named| LINE_INFO.value_in(&named.source).is_none()) {
        report.info(Problem::MixedLineInformation);
    }
    let own = present([
        Some(format!("-arch={}", config.arch)),
        recorded_registers.clone(),
        has_lines.then(|| "-lineinfo".into()),
        compile.max_registers.map(|count| format!("-maxrregcount={count}")),
        compile.split.or(compile.split_extended).map(|threads| format!("-split-compile={threads}")),
        compile.fast_compile.as_ref().map(|level| format!("-Xnvvm=-Ofast-compile={level}")),
        compile.nvvm_latest.then(|| "-nvvm-latest".into()),
        config.debug.then(|| "-g".into()),
    ]);
    let given = passed_words(&compile.nvvm_options).map(|option| [b"-Xnvvm=", option].concat());
    let optimizer = own.chain(math).chain(given).collect();
    // Of the recorded options, ptxas gets only the limit on registers.
    let assembler = for_ptxas(config, present([recorded_registers]).collect());
    Ok(ForLto { optimizer, assembler })
}

/// The floating-point options that the sources record and that no `-Xnvvm` overrides, as the optimiser takes them.
/// There are none unless some `-Xnvvm` is given or the sources record `-fmad=false`.
fn recorded_math(config: &Config, sources: &[NamedSource]) -> Result<Arguments> {
    let given = &config.compile.nvvm_options;
    let mut arguments = Vec::new();
    for (name, option) in MATH_OPTIONS {
        let Some(value) = option.agreed_value(sources)? else { continue };
        if passed_words(given).all(|word| option_name(word) != name.as_bytes()) {
            arguments.push(format!("-Xnvvm={name}={value}").into_bytes());
        }
    }
    // nvlink applies the recorded options only if there is some `-Xnvvm`. Without one it would fuse multiplies and adds
    // against `-fmad=false`, which we do not follow.
    let applies = !given.is_empty() || FMAD.agreed_value(sources)? == Some("0");
    Ok(if applies { arguments } else { Vec::new() })
}
