//! Hands the host linker the members that only device code needs.
//!
//! Where a member alone defines its module's wrapper, we ask for that symbol, as NVIDIA's device link does. The linker
//! then ranks the member's static initialisers and weak symbols by its own rules. Any other member is copied out, into
//! an archive of its own archive's name, since `--exclude-libs` and linker scripts go by that. The copy stands just
//! before the original.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::archive;
use crate::foundations::diagnostics::Result;
use crate::linking::input::host::WRAPPER_PREFIX;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::file::{File, FilePlace, Kind};
use crate::tools::host_files::survey::Survey;
use crate::tools::host_files::{HostFiles, response, scratch};

/// A temporary file, and the input whose part it holds.
#[derive(Clone)]
pub struct Extract {
    pub path: PathBuf,
    pub original: PathBuf,
}

/// Words for a place on the command line.
pub struct Insertion {
    pub before_word: usize,
    pub replaced_words: usize,
    pub words: Vec<OsString>,
    /// The temporary file that they name.
    pub extract: Option<Extract>,
}

pub struct Handed {
    /// The link with those members.
    pub command: HostCommand,
    pub extracts: Vec<Extract>,
}

/// For each input, the places of the first and the last word that name it.
struct Positions(HashMap<PathBuf, RangeInclusive<usize>>);

impl Positions {
    fn new(survey: &Survey, host_files: &HostFiles) -> Self {
        let mut by_real_path = HashMap::default();
        for file in &survey.files {
            let words = by_real_path.entry(file.path.canonicalize().ok()).or_insert(file.word..=file.word);
            *words = *words.start()..=file.word;
        }
        let words = |path: &Path| by_real_path.get(&Some(path.canonicalize().ok()?)).cloned();
        Positions(host_files.opened.iter().filter_map(|path| Some((path.clone(), words(path)?))).collect())
    }

    /// The place of the first word that names a file. A file that only the linker has found, or that only we have,
    /// could be anywhere.
    fn first(&self, path: &Path) -> usize {
        self.0.get(path).map_or(0, |words| *words.start())
    }

    /// The place of the last word that names a file, or `usize::MAX` if none does.
    fn last(&self, path: &Path) -> usize {
        self.0.get(path).map_or(usize::MAX, |words| *words.end())
    }
}

/// The wrapper symbols that exactly one file defines, where that file is one that the linker has opened.
fn unique_wrappers<'a>(host_files: &HostFiles<'a>) -> HashSet<&'a [u8]> {
    let opened = HashSet::from_iter(&host_files.opened);
    let (mut once, mut again) = (HashSet::default(), HashSet::default());
    for file in host_files.used.iter().chain(&host_files.unused) {
        for &name in file.defines.iter().filter(|name| name.starts_with(WRAPPER_PREFIX.as_bytes())) {
            if !once.insert(name) || !opened.contains(&file.origin.path) {
                again.insert(name);
            }
        }
    }
    &once - &again
}

/// Returns the link's command, changed to take the members at the `places` and to have the `insertions`. A member that
/// must be copied goes to an archive in `scratch`, and is changed to say where it now lies.
pub fn hand(
    host_files: &mut HostFiles,
    places: &HashSet<FilePlace>,
    insertions: &[Insertion],
    linker: &HostCommand,
    survey: &Survey,
    scratch: &Path,
) -> Result<Handed> {
    let mut handed = Handed { command: linker.clone(), extracts: Vec::new() };
    if places.is_empty() && insertions.is_empty() {
        return Ok(handed);
    }
    let positions = Positions::new(survey, host_files);
    // The words to put before each of the command's own, and after the last.
    let mut before = vec![Vec::<OsString>::new(); survey.words.len() + 1];
    // `asked` has the symbols that get a `-u`, so that the linker takes the members which define them.
    let (mut asked, wrappers) =
        (needs_of_earlier_libraries(host_files, places, &positions), unique_wrappers(host_files));
    let mut archives = IndexMap::<PathBuf, Vec<&mut File>>::new();
    for file in host_files.used.iter_mut().filter(|file| places.contains(&file.origin)) {
        if let Some(wrapper) = file.defines.iter().find(|name| wrappers.contains(*name)) {
            asked.push(wrapper);
        } else if file.origin.member.is_some() {
            archives.entry(file.origin.path.clone()).or_default().push(file);
        } else {
            // An object between --start-lib and --end-lib.
            before[positions.first(&file.origin.path)].push(file.origin.path.clone().into());
        }
    }
    // The copied members go into a new archive just before their own, which the linker takes whole.
    for (number, (original, members)) in archives.into_iter().enumerate() {
        let path = scratch.join(format!("members-{number}")).join(original.file_name().unwrap_or_default());
        archive::write(&path, members).map_err(scratch::failure)?;
        let words = ["--push-state".into(), "--whole-archive".into(), path.clone().into(), "--pop-state".into()];
        before[positions.first(&original)].extend(words);
        handed.extracts.push(Extract { path, original });
    }
    let mut replaced = HashSet::default();
    for Insertion { before_word, replaced_words, words, extract } in insertions {
        before[*before_word].extend_from_slice(words);
        replaced.extend(*before_word..before_word + replaced_words);
        handed.extracts.extend(extract.clone());
    }
    // The new command has the `-u` options first, and then the old words with the additions between them.
    let mut words = Vec::<OsString>::new();
    for name in asked {
        words.extend(["-u".into(), OsStr::from_bytes(name).into()]);
    }
    for (at, added) in before.into_iter().enumerate() {
        words.extend(added);
        if !replaced.contains(&at) {
            words.extend(survey.words.get(at).cloned());
        }
    }
    // If the command had response files, it may be too long without.
    if survey.words == linker.arguments {
        handed.command.arguments = words;
    } else {
        handed.pass_in_response_file(&words, scratch)?;
    }
    Ok(handed)
}

impl Handed {
    /// Replaces the command's arguments by a response file that holds the `words`.
    fn pass_in_response_file(&mut self, words: &[OsString], scratch: &Path) -> Result<()> {
        let path = scratch.join("arguments");
        scratch::write(&path, &response::response_file(words))?;
        let first_own_file = self.command.arguments.iter().find_map(|word| word.as_bytes().strip_prefix(b"@"));
        let original = OsStr::from_bytes(first_own_file.unwrap_or_default()).into();
        self.command.arguments = vec![OsString::from_iter(["@".as_ref(), path.as_os_str()])];
        self.extracts.push(Extract { path, original });
        Ok(())
    }
}

/// The symbols that the members' host code needs, and that only libraries before them define. GNU ld does not look back
/// for those, and the build never had to order its libraries for members that it did not take.
fn needs_of_earlier_libraries<'a>(
    host_files: &HostFiles<'a>,
    places: &HashSet<FilePlace>,
    positions: &Positions,
) -> Vec<&'a [u8]> {
    let members = host_files.used.iter().filter(|file| places.contains(&file.origin));
    let needed = HashSet::from_iter(members.clone().flat_map(|member| member.needs.iter().copied()));
    // For each needed name, this is the place of its last definer. An object is seen from anywhere, so it counts as
    // last.
    let mut last_definers = HashMap::<&[u8], usize>::default();
    for file in host_files.used.iter().chain(&host_files.unused) {
        let is_library = file.kind == Kind::Shared || file.origin.member.is_some() && !places.contains(&file.origin);
        let position = if is_library { positions.last(&file.origin.path) } else { usize::MAX };
        for &name in file.defines.iter().filter(|name| needed.contains(*name)) {
            let last = last_definers.entry(name).or_default();
            *last = position.max(*last);
        }
    }
    let mut names = BTreeSet::new();
    for member in members {
        let position = positions.first(&member.origin.path);
        names.extend(member.needs.iter().filter(|name| last_definers.get(*name).is_some_and(|&last| last < position)));
    }
    names.into_iter().collect()
}
