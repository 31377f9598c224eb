//! Reads the arguments of `--check`: our own options, and either files or a command.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::options::{Item, POSITIONAL, ParseError, Parser, Spec, flags};
use crate::foundations::target::GpuList;
use crate::linking::input::KeptFile;
use crate::linking::input::host;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::gather::{FileList, HostReader};
use crate::tools::host_files::response::expanded;

pub enum Checkable {
    Files(FileList),
    Command(HostCommand),
}

pub struct Request {
    pub target: Checkable,
    pub gpu: Option<GpuList>,
    pub as_json: bool,
    pub is_verbose: bool,
}

/// CMake writes its links as `: && COMMAND && :`.
const SEPARATORS: [&[u8]; 3] = [b":", b"&&", b"--"];
const GPU_OPTIONS: [&str; 2] = ["arch", "gpu-architecture"];

/// One list of all the GPUs that these values name.
fn gpus(items: &[Item]) -> Result<Option<GpuList>> {
    if items.is_empty() {
        return Ok(None);
    }
    let names = Vec::from_iter(items.iter().map(|item| lossy(&item.value.to_bytes())));
    let list = GpuList::parse(&names.join(","));
    Ok(Some(list.ok_or_else(|| Problem::InvalidArgument("--gpu").with_note(GpuList::HOW_TO_WRITE))?))
}

/// Whether the command's program has device code. It is then a file to check, even if it is named like a compiler.
fn has_device_code(command: &HostCommand, reader: HostReader) -> bool {
    let Some(path) = command.executable() else { return false };
    let Ok(KeptFile { bytes, .. }) = reader.open(&path) else { return false };
    host::parse(bytes).is_ok_and(|found| found.has_wrapper)
}

impl Request {
    /// Takes our options out of the arguments, and reads the rest as a compiler's or linker's command, or else as
    /// files.
    pub fn read(arguments: Vec<OsString>, reader: HostReader) -> Result<Self> {
        let mut own =
            Parser::of([Spec::switch("json", "", ""), Spec::switch("verbose", "v", ""), Spec::repeatable("gpu", "")]);
        let arguments = arguments.into_iter().map(OsString::into_vec).collect();
        let mut words = own.parse_among_foreign(arguments).map_err(Problem::Options)?;
        words.retain(|word| !SEPARATORS.contains(&word.as_slice()));
        let words = Vec::from_iter(words.into_iter().map(OsString::from_vec));
        let mut named_gpus = own.items("gpu").to_vec();
        let target = match HostCommand::recognise(&words) {
            Some(command) if !command.arguments.is_empty() && !has_device_code(&command, reader) => {
                Checkable::Command(command)
            }
            _ => {
                let list = parse_list(&words)?;
                named_gpus.extend(GPU_OPTIONS.iter().flat_map(|name| list.items(name)).cloned());
                Checkable::Files(file_list(&list))
            }
        };
        Ok(Request {
            target,
            gpu: gpus(&named_gpus)?,
            as_json: !own.items("json").is_empty(),
            is_verbose: !own.items("verbose").is_empty(),
        })
    }
}

/// Parses a list of files, which may have nvlink's options for libraries and for the target.
fn parse_list(words: &[OsString]) -> Result<Parser> {
    let mut parser = Parser::of([
        Spec::repeatable("arch", "arch"),
        Spec::repeatable("gpu-architecture", ""),
        Spec::repeatable("library-path", "L").flags(flags::ATTACHED),
        Spec::repeatable("library", "l").flags(flags::ATTACHED),
    ]);
    let argv = [OsString::new()].into_iter().chain(expanded(words, "".as_ref())?);
    parser.parse(argv.map(OsString::into_vec).collect()).map_err(|error| match error {
        ParseError::UnknownOption(_) => Problem::Options(error)
            .with_note("after --check come files, or a command line that starts with its compiler or linker"),
        _ => Problem::Options(error).into(),
    })?;
    Ok(parser)
}

fn file_list(parser: &Parser) -> FileList {
    let values = |name| parser.items(name).iter().map(Item::to_os_string);
    FileList {
        files: values(POSITIONAL).map(Into::into).collect(),
        libraries: values("library").collect(),
        directories: values("library-path").map(Into::into).collect(),
    }
}
