//! Reads the arguments of `--check`: our own options, and either files or a command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::options::ParseError;
use crate::foundations::target::GpuList;
use crate::linking::input::host;
use crate::tools::host::command::HostCommand;
use crate::tools::host::gather::{FileList, HostReader};
use crate::tools::host::response::expanded;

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

/// `earlier` are those that another option has named.
fn gpus(earlier: Option<&GpuList>, name: &[u8]) -> Result<GpuList> {
    let text = earlier.map_or(lossy(name), |earlier| format!("{earlier},{}", lossy(name)));
    GpuList::parse(&text).ok_or_else(|| Problem::InvalidArgument("--gpu").with_note(GpuList::HOW_TO_WRITE))
}

/// The value of `word` if it is one of these options, from after its `=` or from the next word.
fn value_of(word: &OsStr, names: &[&str], rest: &mut impl Iterator<Item = OsString>) -> Result<Option<OsString>> {
    for name in names {
        match word.as_bytes().strip_prefix(name.as_bytes()) {
            Some([]) => {
                return Ok(Some(
                    rest.next().ok_or_else(|| Problem::Options(ParseError::MissingValue(name.to_string())))?,
                ));
            }
            Some(value) if name.len() == 2 => return Ok(Some(OsStr::from_bytes(value).into())),
            Some([b'=', value @ ..]) => return Ok(Some(OsStr::from_bytes(value).into())),
            _ => {}
        }
    }
    Ok(None)
}

impl Request {
    pub fn read(arguments: Vec<OsString>, reader: HostReader) -> Result<Self> {
        let mut request =
            Request { target: Checkable::Files(FileList::default()), gpu: None, as_json: false, is_verbose: false };
        let (mut arguments, mut words) = (arguments.into_iter(), Vec::<OsString>::new());
        while let Some(word) = arguments.next() {
            match word.to_str().filter(|_| words.last().is_none_or(|last| !last.as_bytes().starts_with(b"-X"))) {
                Some("--json") => request.as_json = true,
                Some("-v" | "--verbose") => request.is_verbose = true,
                // CMake writes its links as `: && COMMAND && :`.
                Some(":" | "&&" | "--") => {}
                _ => match value_of(&word, &["--gpu"], &mut arguments)? {
                    Some(name) => request.gpu = Some(gpus(request.gpu.as_ref(), name.as_bytes())?),
                    None => words.push(word),
                },
            }
        }
        let is_checked_file = |command: &HostCommand| {
            let bytes = command.executable().and_then(|path| reader.open(&path).ok()).map(|(_, bytes)| bytes);
            bytes.and_then(|bytes| host::parse(bytes).ok()).is_some_and(|found| found.has_wrapper)
        };
        match HostCommand::recognise(&words)
            .filter(|command| !command.arguments.is_empty() && !is_checked_file(command))
        {
            Some(command) => request.target = Checkable::Command(command),
            None => request.target = Checkable::Files(request.file_list(&words)?),
        }
        Ok(request)
    }

    fn file_list(&mut self, words: &[OsString]) -> Result<FileList> {
        let (mut list, mut words) = (FileList::default(), expanded(words, "".as_ref())?.into_iter());
        while let Some(word) = words.next() {
            if let Some(name) = value_of(&word, &["-arch", "--arch", "--gpu-architecture"], &mut words)? {
                self.gpu = Some(gpus(self.gpu.as_ref(), name.as_bytes())?);
            } else if let Some(directory) = value_of(&word, &["-L", "--library-path"], &mut words)? {
                list.directories.push(directory.into());
            } else if let Some(name) = value_of(&word, &["-l", "--library"], &mut words)? {
                list.libraries.push(name);
            } else if let [b'-', name @ ..] = word.as_bytes() {
                return Err(Problem::Options(ParseError::UnknownOption(lossy(name)))
                    .with_note("after --check come files, or a command line that starts with its compiler or linker"));
            } else {
                list.files.push(word.into());
            }
        }
        Ok(list)
    }
}
