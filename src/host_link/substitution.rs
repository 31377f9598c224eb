//! Makes a host link read changed copies in place of some of its inputs, which themselves stay as they are. A copy has
//! the place of its original in the command, so the linker takes the same members in the same order.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Component, Path, PathBuf};

use foldhash::HashMap;

use crate::diagnostics::{Problem, Result};
use crate::host::HostFiles;
use crate::host::command::{HostCommand, expanded, response_file};
use crate::host::file::File;
use crate::host::trial::scratch_failure;

/// Bytes to put at an offset of an object.
pub type Patch = (usize, Vec<u8>);

pub struct Substitution<'s, 'a> {
    original: &'s HostCommand,
    host: &'s HostFiles<'a>,
    pub scratch: &'s Path,
    /// The arguments, with those of response files.
    words: Vec<OsString>,
    /// For each file that a word names, that word and which of its comma-separated parts.
    mentions: Option<HashMap<PathBuf, Vec<(usize, usize)>>>,
    /// What goes before them.
    pub first: Vec<OsString>,
    /// For each input, its copy; or `None` if the command would not find one.
    copies: HashMap<PathBuf, Option<PathBuf>>,
}

fn parts(word: &OsStr) -> Vec<&[u8]> {
    let bytes = word.as_bytes();
    if bytes.starts_with(b"-Wl,") { bytes.split(|&byte| byte == b',').collect() } else { vec![bytes] }
}

impl<'s, 'a> Substitution<'s, 'a> {
    pub fn new(original: &'s HostCommand, host: &'s HostFiles<'a>, scratch: &'s Path) -> Result<Self> {
        let words = expanded(&original.arguments)?;
        Ok(Substitution {
            original,
            host,
            scratch,
            words,
            mentions: None,
            first: Vec::new(),
            copies: HashMap::default(),
        })
    }

    fn tree(&self) -> PathBuf {
        self.scratch.join("copies")
    }

    /// This gives false if the link cannot be led to a copy of `file`.
    pub fn patch(&mut self, file: &File, patches: &[Patch]) -> Result<bool> {
        let path = &file.origin.path;
        if !self.copies.contains_key(path) {
            let copy = self.copy(path).map_err(scratch_failure)?;
            self.copies.insert(path.clone(), copy);
        }
        let Some(copy) = &self.copies[path] else { return Ok(false) };
        let write = || {
            let (path, start) = match (file.origin.offset, &file.origin.member) {
                (None, Some(member)) => {
                    let link = copy.with_file_name(member);
                    fs::remove_file(&link).and_then(|()| fs::write(&link, file.bytes))?;
                    (link, 0)
                }
                (offset, _) => (copy.clone(), offset.unwrap_or_default()),
            };
            let copy = fs::File::options().write(true).open(path)?;
            patches.iter().try_for_each(|(at, bytes)| copy.write_all_at(bytes, (start + at) as u64))
        };
        write().map(|()| true).map_err(scratch_failure)
    }

    /// Copies lie under their originals' whole paths, so that a thin archive finds its members beside it.
    fn copy(&mut self, path: &Path) -> io::Result<Option<PathBuf>> {
        let directory = path.with_file_name(".").canonicalize()?;
        let copy = self
            .tree()
            .join(directory.strip_prefix("/").unwrap_or(&directory))
            .join(path.file_name().unwrap_or_default());
        let members = self
            .host
            .files
            .iter()
            .chain(&self.host.unused)
            .filter(|file| file.origin.path == path && file.origin.offset.is_none());
        let members = Vec::from_iter(members.map(|file| Path::new(file.origin.member.as_deref().unwrap_or("/"))));
        let stays_inside = |member: &&Path| {
            let steps_up = member.components().filter(|&part| part == Component::ParentDir).count();
            member.is_relative() && steps_up < directory.components().count() && directory.join(member).is_file()
        };
        if !members.iter().all(stays_inside) || !self.redirect(path, &copy)? {
            return Ok(None);
        }
        fs::create_dir_all(copy.with_file_name(""))?;
        io::copy(&mut fs::File::open(path)?, &mut fs::File::create_new(&copy)?)?;
        for member in members {
            let link = copy.with_file_name(member);
            fs::create_dir_all(link.with_file_name(""))?;
            if link.symlink_metadata().is_err() {
                symlink(directory.join(member), link)?;
            }
        }
        Ok(Some(copy))
    }

    fn redirect(&mut self, path: &Path, copy: &Path) -> io::Result<bool> {
        let mentions = self.mentions.get_or_insert_with(|| {
            let mut mentions = HashMap::<_, Vec<_>>::default();
            for (at, word) in self.words.iter().enumerate() {
                let files = parts(word)
                    .into_iter()
                    .enumerate()
                    .filter_map(|(part, name)| Some((part, fs::canonicalize(OsStr::from_bytes(name)).ok()?)));
                files.for_each(|(part, file)| mentions.entry(file).or_default().push((at, part)));
            }
            mentions
        });
        let named = mentions.remove(&path.canonicalize()?).unwrap_or_default();
        for &(at, part) in &named {
            let mut parts = parts(&self.words[at]);
            parts[part] = copy.as_os_str().as_bytes();
            self.words[at] = OsString::from_vec(parts.join(&b','));
        }
        let is_searched = self.is_searched_for(path);
        if is_searched {
            // A directory of its own, so that no other -l finds a copy.
            let directory = if self.is_thin(path) {
                copy.with_file_name("")
            } else {
                self.scratch.join(self.copies.len().to_string())
            };
            if !directory.starts_with(self.tree()) {
                fs::create_dir(&directory)?;
                symlink(copy, directory.join(copy.file_name().unwrap_or_default()))?;
            }
            self.first.push(OsString::from_iter(["-L".as_ref(), directory.as_os_str()]));
        }
        Ok(is_searched || !named.is_empty())
    }

    fn is_thin(&self, path: &Path) -> bool {
        self.host.files.iter().any(|file| file.origin.path == path && file.origin.offset.is_none())
    }

    /// Whether a `-l` names this archive, and can mean no other file of the link.
    fn is_searched_for(&self, path: &Path) -> bool {
        let (Some(file), Some(stem)) = (path.file_name(), path.file_stem()) else { return false };
        let names = [[b":", file.as_bytes()].concat(), stem.as_bytes().strip_prefix(b"lib").unwrap_or_default().into()];
        let all = Vec::from_iter(self.words.iter().flat_map(|word| parts(word)));
        let value = |at: usize| {
            all[at]
                .strip_prefix(b"-l")
                .map(|name| if name.is_empty() { all.get(at + 1).copied().unwrap_or(b"-") } else { name })
        };
        (0..all.len()).filter_map(value).any(|value| names.iter().any(|name| name == value))
            && self.host.opened.iter().filter(|other| other.file_stem() == Some(stem)).count() <= 1
    }

    pub fn command(&self) -> Result<HostCommand> {
        if self.first.is_empty() {
            return Ok(self.original.clone());
        }
        let mut arguments = [&self.first[..], &self.words].concat();
        if self.words.len() > self.original.arguments.len() {
            let file = self.scratch.join("arguments");
            fs::write(&file, response_file(&arguments)).map_err(scratch_failure)?;
            arguments = vec![OsString::from_iter(["@".as_ref(), file.as_os_str()])];
        }
        Ok(HostCommand { arguments, ..self.original.clone() })
    }

    /// A build tool would find our temporary files missing, and link again each time. It is told of lasting ones.
    pub fn mend_dependencies(&self, device_link: Option<&Path>) -> Result<()> {
        let all = Vec::from_iter(
            self.words.iter().flat_map(|word| parts(word)).filter(|&part| part != b"-Xlinker" && part != b"-Wl"),
        );
        let value = |at: usize| match all[at].strip_prefix(b"--dependency-file")? {
            [] => all.get(at + 1).copied(),
            rest => rest.strip_prefix(b"="),
        };
        let Some(path) = (0..all.len()).rev().find_map(value).map(OsStr::from_bytes) else { return Ok(()) };
        let (Ok(mut text), Some(lasting)) = (fs::read(path), self.host.opened.first()) else { return Ok(()) };
        let record = self.scratch.join(super::slim::RECORD_FILE);
        let mut names =
            Vec::from_iter(device_link.into_iter().chain([&*record]).map(|path| (path.to_owned(), lasting.clone())));
        let searched = self
            .first
            .iter()
            .filter_map(|word| word.as_bytes().strip_prefix(b"-L"))
            .map(|directory| Path::new(OsStr::from_bytes(directory)));
        for directory in searched {
            let links = self
                .copies
                .keys()
                .map(|original| (directory.join(original.file_name().unwrap_or_default()), original.clone()));
            names.extend(links.filter(|(link, _)| link.is_symlink()));
        }
        names.push((self.tree(), PathBuf::new()));
        for (old, new) in names.iter().map(|(old, new)| (old.as_os_str().as_bytes(), new.as_os_str().as_bytes())) {
            let (mut mended, mut done) = (Vec::new(), 0);
            for at in memchr::memmem::find_iter(&text, old) {
                mended.extend([&text[done..at], new].concat());
                done = at + old.len();
            }
            text = [&mended, &text[done..]].concat();
        }
        fs::write(path, text)
            .map_err(|error| Problem::WriteFailed(path.display().to_string(), error.to_string()).into())
    }
}
