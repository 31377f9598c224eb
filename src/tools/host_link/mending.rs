//! Takes the names of our temporary files out of the texts that a linker has written, such as a map or a dependency
//! file. A build tool would find them missing, and link again each time.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::handing::Extract;
use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::toolkit;
use crate::tools::host_files::scratch;
use crate::tools::host_files::survey::Survey;
use crate::tools::host_files::watched::Watched;

/// The files that a link may write beside its output: all that its options name.
pub struct SideOutputs(Vec<Watched>);

pub struct Mending<'m> {
    pub extracts: &'m [Extract],
    /// The objects that we have made.
    pub objects: &'m [PathBuf],
    /// Some input, for want of a better file to depend on.
    pub lasting_file: &'m Path,
}

/// The texts that may be values of options: what follows the `=` in an option, and each plain word that comes right
/// after an option.
fn values_of_options(words: &[OsString]) -> Vec<&[u8]> {
    let (mut values, mut follows_option) = (Vec::new(), false);
    for word in words.iter().map(|word| word.as_bytes()) {
        let is_option = word.starts_with(b"-");
        if is_option {
            values.extend(memchr::memchr(b'=', word).map(|at| &word[at + 1..]));
        } else if follows_option {
            values.push(word);
        }
        follows_option = is_option;
    }
    values
}

impl SideOutputs {
    /// Starts to watch every file that an option of the link may name.
    pub fn before_link(survey: &Survey, directory: &Path) -> Self {
        let output = survey.output.strip_prefix(directory).unwrap_or(&survey.output);
        let mut watched = Vec::new();
        for value in values_of_options(&survey.words) {
            // GNU ld makes a map's name from the output's, if it is given a directory or a name with %.
            let named = replaced(value, b"%", output.as_os_str().as_bytes());
            let path = directory.join(OsStr::from_bytes(&named));
            if path.is_dir() || value.ends_with(b"%") {
                let mut map = if path.is_dir() { path.join(output.file_name().unwrap_or_default()) } else { path };
                map.as_mut_os_string().push(".map");
                watched.push(Watched::new(map));
            } else if path != survey.output {
                watched.push(Watched::new(path));
            }
        }
        SideOutputs(watched)
    }

    /// Mends each of the files that the link has written, if it is text.
    pub fn mend(self, mending: &Mending) -> Result<()> {
        for Watched { path, .. } in self.0.into_iter().filter(Watched::is_written) {
            // These name our own streams.
            if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start)) {
                continue;
            }
            let Some(text) = fs::read(&path).ok().filter(|bytes| !bytes.contains(&0)) else { continue };
            let mended = mending.applied_to(&text);
            if mended != text {
                let failure =
                    |error: std::io::Error| Problem::WriteFailed(path.display().to_string(), error.to_string());
                fs::write(&path, mended).map_err(failure)?;
            }
        }
        Ok(())
    }
}

impl Mending<'_> {
    /// Mends what the linker has printed.
    pub fn printed(&self, text: &str) -> String {
        lossy(&self.applied_to(text.as_bytes()))
    }

    /// The text with the name of an original in place of each extract. An object that we made becomes
    /// `nvlink-rs(NAME)`, or in a dependency file for make, a file that lasts.
    fn applied_to(&self, text: &[u8]) -> Vec<u8> {
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let has_rule_for = |path: &Path| memmem::find(text, &[b"\n", &bytes(path)[..], b":\n"].concat()).is_some();
        let is_for_make = self.objects.iter().any(|object| has_rule_for(object));
        let mut mended = text.to_vec();
        for Extract { path, original } in self.extracts {
            let name = if is_for_make { replaced(&bytes(original), b" ", b"\\ ") } else { bytes(original) };
            mended = replaced(&mended, &bytes(path), &name);
        }
        // What we make depends on us.
        let ours = toolkit::own_file().filter(|path| scratch::has_plain_name(path) && path.is_file());
        for object in self.objects {
            let name = if is_for_make {
                bytes(ours.as_deref().unwrap_or(self.lasting_file))
            } else {
                [b"nvlink-rs(", object.file_name().unwrap_or_default().as_bytes(), b")"].concat()
            };
            mended = replaced(&mended, &bytes(object), &name);
        }
        mended
    }
}

/// The text with `new` in place of each `old`.
fn replaced(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut result, mut done) = (Vec::new(), 0);
    for at in memmem::find_iter(text, old) {
        result.extend_from_slice(&text[done..at]);
        result.extend_from_slice(new);
        done = at + old.len();
    }
    result.extend_from_slice(&text[done..]);
    result
}
