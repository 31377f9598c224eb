//! Finds a program's shared libraries as ld.so(8) does, in its order, without loading any.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::HostFiles;
use super::file::{File, FilePlace, Kind};
use super::gather::HostReader;
use crate::cubin::{self, Identity};
use crate::diagnostics::{Result, lossy};

const CACHE: &str = "/etc/ld.so.cache";
const DEFAULT_DIRECTORIES: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

pub fn from_environment(name: &str) -> Vec<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.iter().flat_map(std::env::split_paths).collect()
}

fn directories(file: &File, list: &[u8]) -> Vec<PathBuf> {
    // The kernel resolves the symbolic links in a program's path. The loader does not in a library's.
    let path = file.origin.path.canonicalize().ok().filter(|_| file.kind == Kind::Program);
    let origin = path.as_ref().unwrap_or(&file.origin.path).with_file_name(".").display().to_string();
    lossy(list)
        .replace("${ORIGIN}", &origin)
        .replace("$ORIGIN", &origin)
        .split_terminator(':')
        .map(PathBuf::from)
        .collect()
}

/// A file whose needs are yet to be met.
struct Needy<'a> {
    needs: Vec<&'a [u8]>,
    /// Its `DT_RPATH` and those of the files that brought it in.
    inherited: Vec<PathBuf>,
    /// Its `DT_RUNPATH`, which overrides those.
    own: Option<Vec<PathBuf>>,
    machine: u16,
}

impl<'a> Needy<'a> {
    fn new(file: &File<'a>, from_above: &[PathBuf]) -> Self {
        let own = file.dynamic.run_path.map(|list| directories(file, list));
        let old_style = directories(file, if own.is_none() { file.dynamic.rpath } else { &[] });
        Needy {
            needs: file.dynamic.needed.clone(),
            inherited: [&old_style, from_above].concat(),
            own,
            machine: file.machine,
        }
    }
}

/// Puts the shared libraries in the order in which the loader seeks symbols, and adds those that they need. After a
/// trial, only those stay that its output needs.
pub fn follow<'a>(found: &mut HostFiles<'a>, last_resort: &[PathBuf], reader: &HostReader<'_, 'a>) -> Result<()> {
    let (mut known, own): (Vec<_>, Vec<_>) = found.files.drain(..).partition(|file| file.kind == Kind::Shared);
    found.files = own;
    if found.output.is_none() {
        found.files.append(&mut known);
    }
    let mut queue = Vec::from_iter(found.output.iter().chain(&found.files).map(|file| Needy::new(file, &[])));
    let mut names: HashSet<&[u8]> = found.files.iter().filter_map(|file| file.dynamic.soname).collect();
    let mut loaded = HashSet::from_iter(found.files.iter().filter_map(|file| file.origin.path.canonicalize().ok()));
    let (environment, cache, mut next) = (from_environment("LD_LIBRARY_PATH"), OnceCell::new(), 0);
    while let Some(needy) = queue.get_mut(next) {
        next += 1;
        let (needs, machine, inherited) = (std::mem::take(&mut needy.needs), needy.machine, needy.inherited.clone());
        let own = needy.own.take();
        let first =
            [if own.is_some() { &[][..] } else { &inherited }, &environment, own.as_deref().unwrap_or_default()]
                .concat();
        for name in needs.into_iter().filter(|name| names.insert(name)) {
            let path = Path::new(OsStr::from_bytes(name));
            let is_named =
                |file: &File| file.dynamic.soname.map_or_else(|| file.origin.path.ends_with(path), |own| own == name);
            let file = match known.iter().position(is_named) {
                Some(at) => known.swap_remove(at),
                None => {
                    // The cache holds the whole path of each library as a string.
                    let texts = cache.get_or_init(|| std::fs::read(CACHE).unwrap_or_default()).split(|&byte| byte == 0);
                    let cached = texts
                        .map(|text| Path::new(OsStr::from_bytes(text)))
                        .filter(|at| at.has_root() && at.ends_with(path));
                    let last =
                        DEFAULT_DIRECTORIES.iter().map(Path::new).chain(last_resort.iter().map(PathBuf::as_path));
                    let candidates: Vec<PathBuf> = match name.contains(&b'/') {
                        true => vec![path.into()],
                        false => first
                            .iter()
                            .map(|at| at.join(path))
                            .chain(cached.map(PathBuf::from))
                            .chain(last.map(|at| at.join(path)))
                            .collect(),
                    };
                    let Some((path, bytes)) = candidates.into_iter().find_map(|path| library_at(path, machine, reader))
                    else {
                        found.not_examined.push(lossy(name));
                        continue;
                    };
                    let name = path.to_string_lossy();
                    File::read(&name, bytes, FilePlace::whole(&path)).map_err(|flaw| flaw.in_file(&name))?
                }
            };
            if file.origin.path.canonicalize().is_ok_and(|path| loaded.insert(path)) {
                queue.push(Needy::new(&file, &inherited));
                found.files.push(file);
            }
        }
    }
    found.unused.append(&mut known);
    Ok(())
}

/// The loader passes over a library for another CPU.
fn library_at<'a>(path: PathBuf, wanted: u16, reader: &HostReader<'_, 'a>) -> Option<(PathBuf, &'a [u8])> {
    let (_, bytes) = reader.storage.read_and_keep(&path).ok()?;
    matches!(cubin::identify(bytes), Identity::Host { machine, is_shared: true } if machine == wanted)
        .then_some((path, bytes))
}
