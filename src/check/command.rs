//! Reads the arguments of `--check`: files, or the command line of a compiler or a host linker.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::diagnostics::{Problem, Result, lossy};
use crate::options::{ParseError, file};
use crate::target::{Arch, Stage, Variant};

const DRIVERS: &str = "cc c++ gcc g++ clang clang++ gfortran nvcc nvc nvc++ icx icpx mpicc mpicxx mpic++ ld ld.bfd ld.gold ld.lld mold collect2";
const LAUNCHERS: [&str; 4] = [":", "&&", "ccache", "--"];
/// Options of compilers and linkers whose value is the next argument.
const WITH_VALUE: &str = "-o -x -I -D -U -T -u -e -z -m -h -isystem -include -MF -MT -MQ -soname -rpath -rpath-link -plugin -Map \
    -dynamic-linker --dynamic-linker --version-script --sysroot -target -ccbin --compiler-bindir -gencode --generate-code \
    -code -Xnvlink -Xptxas -Xfatbin -cudart --cudart -std --std -t --threads --output-file --dependency-file";
const MAX_RESPONSE_FILES: usize = 1000;
const MAX_WORDS: usize = 1_000_000;

pub enum Source {
    File(PathBuf),
    Library { name: OsString, is_static: bool },
}

pub struct Input {
    pub source: Source,
    pub is_whole: bool,
    /// The host linker goes round the archives of a group until they give no more.
    pub group: usize,
}

#[derive(Default)]
pub struct Command {
    pub inputs: Vec<Input>,
    pub directories: Vec<PathBuf>,
    pub gpu: Option<Arch>,
    /// It is nvcc's, which makes a device link of what no other covers.
    pub links_device_code: bool,
    pub as_json: bool,
    pub is_verbose: bool,
}

/// The name without a cross prefix or a version.
fn driver_name(word: &OsStr) -> Option<&str> {
    let name = Path::new(word).file_name()?.to_str()?;
    name.split('-')
        .rfind(|part| !part.starts_with(|c: char| c.is_ascii_digit()))
        .filter(|name| DRIVERS.split(' ').any(|known| known == *name))
}

fn gpu(name: &[u8]) -> Option<Arch> {
    // A GPU runs the code that is specific to it too.
    Arch::parse(str::from_utf8(name).ok()?)
        .filter(|&(stage, arch)| stage == Stage::Machine && !arch.is_too_old())
        .map(|(_, arch)| Arch { variant: Variant::Specific, ..arch })
}

impl Command {
    pub fn parse(arguments: Vec<OsString>) -> Result<Self> {
        let (mut command, mut words) = (Command::default(), VecDeque::from(arguments));
        let (mut driver, mut files_read) = (None, 0);
        let (mut is_static, mut is_whole, mut in_group, mut has_order) = (false, false, false, true);
        let (mut group, mut bytes_left) = (0, file::MAX_SIZE);
        while let Some(word) = words.pop_front() {
            let bytes = word.as_bytes();
            let (name, attached) = match bytes {
                [b'-', b'l' | b'L', _, ..] if bytes != b"-lineinfo" && bytes != b"-link" => {
                    (&bytes[..2], Some(&bytes[2..]))
                }
                [b'-', b'W', b'l', b',', rest @ ..] => (&b"-Xlinker"[..], Some(rest)),
                [b'@', rest @ ..] => (&b"-optf"[..], Some(rest)),
                [b'-', ..] => {
                    memchr::memchr(b'=', bytes).map_or((bytes, None), |at| (&bytes[..at], Some(&bytes[at + 1..])))
                }
                _ => (bytes, None),
            };
            let mut value = || match attached {
                Some(value) => Ok(value.to_vec()),
                None => words
                    .pop_front()
                    .map(OsString::into_vec)
                    .ok_or_else(|| Problem::Options(ParseError::MissingValue(lossy(name)))),
            };
            let (mut source, mut more) = (None, Vec::new());
            match str::from_utf8(name).unwrap_or_default() {
                "--json" => command.as_json = true,
                "-v" | "--verbose" => command.is_verbose = true,
                "--gpu" | "-arch" | "--arch" | "--gpu-architecture" => {
                    let target = value()?;
                    if name == b"--gpu" || driver.is_none() {
                        let unknown = || Problem::InvalidArgument("--gpu").with_note("name one as in --gpu=sm_90");
                        command.gpu = Some(gpu(&target).ok_or_else(unknown)?);
                    }
                }
                "-L" | "--library-path" => command.directories.push(OsString::from_vec(value()?).into()),
                "-l" | "--library" => source = Some(Source::Library { name: OsString::from_vec(value()?), is_static }),
                "-Xlinker" | "-Xcompiler" | "--linker-options" | "--compiler-options" => {
                    more = value()?.split(|&byte| byte == b',').map(|part| OsStr::from_bytes(part).into()).collect()
                }
                "-optf" | "--options-file" => {
                    let arguments = file::read_arguments(&value()?, &mut bytes_left).map_err(Problem::Options)?;
                    (more, files_read) = (arguments.into_iter().map(OsString::from_vec).collect(), files_read + 1)
                }
                "-static" | "-Bstatic" | "-Bdynamic" => is_static = name != b"-Bdynamic",
                "--whole-archive" | "--no-whole-archive" => is_whole = name == b"--whole-archive",
                "--start-group" | "-(" | "--end-group" | "-)" => {
                    (in_group, group) = (matches!(name, b"--start-group" | b"-("), group + 1)
                }
                "-fuse-ld" => has_order = matches!(attached, Some(b"bfd" | b"gold")),
                "-nodlink" | "--no-device-link" => command.links_device_code = false,
                option if attached.is_none() && WITH_VALUE.split(' ').any(|known| known == option) => _ = value()?,
                launcher if LAUNCHERS.contains(&launcher) => {}
                _ if name.starts_with(b"-") && driver.is_some() => {}
                _ if name.starts_with(b"-") => {
                    return Err(Problem::Options(ParseError::UnknownOption(lossy(&name[1..])))
                        .with_note("after --check come files, or a command line that starts with its compiler"));
                }
                _ => match driver_name(&word)
                    .filter(|_| driver.is_none() && command.inputs.is_empty() && !words.is_empty())
                {
                    Some(name) => {
                        (command.links_device_code, has_order) =
                            (name == "nvcc", !["nvcc", "ld.lld", "mold"].contains(&name));
                        driver = Some(());
                    }
                    None => source = Some(Source::File(word.clone().into())),
                },
            }
            if let Some(source) = source {
                group += usize::from(!in_group);
                command.inputs.push(Input { source, is_whole, group });
            }
            more.into_iter().rev().filter(|word| !word.is_empty()).for_each(|word| words.push_front(word));
            if files_read > MAX_RESPONSE_FILES || words.len() + command.inputs.len() > MAX_WORDS {
                return Err(
                    Problem::Options(ParseError::TooManyValues).with_note("or its response files name each other")
                );
            }
        }
        if driver.is_none() || !has_order {
            command.inputs.iter_mut().for_each(|input| input.group = 0);
        }
        Ok(command)
    }
}
