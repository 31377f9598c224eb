//! Which of a link's shared libraries its output will load. `--as-needed` drops those whose host code nothing uses,
//! though their device state may be needed.

use foldhash::HashSet;

use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::survey::{NamedFile, Survey};
use crate::tools::host_files::{HostFiles, loading};
use crate::tools::host_link::handing::Insertion;

/// A library, and its place on the command line.
#[derive(Clone, Copy)]
struct NamedLibrary<'l, 'a> {
    file: &'l File<'a>,
    name: &'l NamedFile,
}

pub struct Loaded<'l, 'a> {
    host_files: &'l HostFiles<'a>,
    /// All that the link names, and all that those need.
    libraries: Vec<&'l File<'a>>,
    /// Those that it names, in their order.
    named: Vec<NamedLibrary<'l, 'a>>,
    /// Those that the output itself asks for.
    needed: Vec<&'l File<'a>>,
}

impl<'l, 'a> Loaded<'l, 'a> {
    /// Finds which libraries the output will ask for: those that the trial's output needs, and those that define a
    /// symbol for the `added` members, which no trial has had. Without such an output, all named libraries count.
    pub fn new(host_files: &'l HostFiles<'a>, survey: &'l Survey, added: &[&File]) -> Self {
        // Where libraries need each other, the output's last build is among them.
        let (own_name, own_path) = (survey.library_name(), survey.output.canonicalize().ok());
        let is_output = |file: &File| {
            let has_own_soname = survey.is_shared() && file.dynamic.soname == Some(own_name.as_bytes());
            has_own_soname || own_path.is_some() && file.origin.path.canonicalize().ok() == own_path
        };
        let is_library = |file: &&File| file.kind == Kind::Shared && !is_output(file);
        let libraries = Vec::from_iter(host_files.used.iter().filter(is_library));
        let mut loaded = Loaded { host_files, libraries, named: Vec::new(), needed: Vec::new() };
        // Without relocatable device code in any library, it does not matter which ones are loaded.
        if !loaded.libraries.iter().any(|file| file.ids().next().is_some()) {
            return loaded;
        }
        let paths = Vec::from_iter(loaded.libraries.iter().map(|file| file.origin.path.canonicalize().ok()));
        for name in &survey.files {
            let path = name.path.canonicalize().ok();
            if let Some(at) = paths.iter().position(|other| path.is_some() && *other == path) {
                loaded.named.push(NamedLibrary { file: loaded.libraries[at], name });
            }
        }
        let Some(output) = &host_files.output else {
            loaded.needed = loaded.named.iter().map(|named| named.file).collect();
            return loaded;
        };
        loaded.needed = loading::named_by(output, &loaded.libraries);
        // The trial's output does not show the libraries that only the added members need.
        let wanted = HashSet::from_iter(added.iter().flat_map(|member| &member.needs));
        for NamedLibrary { file, .. } in loaded.named.clone() {
            if file.defines.iter().any(|name| wanted.contains(name)) {
                loaded.load(file);
            }
        }
        loaded
    }

    /// The objects, and then the libraries in the loader's order.
    pub fn files(&self) -> Vec<&'l File<'a>> {
        self.host_files.objects().chain(loading::in_order(&self.needed, &self.libraries)).collect()
    }

    /// The libraries that the output will not load.
    pub fn spare(&self) -> Vec<&'l File<'a>> {
        let loaded = loading::in_order(&self.needed, &self.libraries);
        self.libraries.iter().copied().filter(|file| !file.is_among(&loaded)).collect()
    }

    /// The library on the command line through which this one is loaded. One that is loaded anyway is preferred, and
    /// then the library itself.
    fn way_to(&self, library: &File) -> Option<NamedLibrary<'l, 'a>> {
        let leads_there =
            |named: &NamedLibrary<'l, 'a>| library.is_among(&loading::in_order(&[named.file], &self.libraries));
        let ways = self.named.iter().copied().filter(leads_there);
        ways.min_by_key(|named| (!named.file.is_among(&self.needed), !std::ptr::addr_eq(named.file, library)))
    }

    /// Counts a library as loaded from now on.
    pub fn load(&mut self, library: &'l File<'a>) {
        let file = self.way_to(library).map_or(library, |named| named.file);
        if !file.is_among(&self.needed) {
            self.needed.push(file);
        }
    }

    /// The words that make the output load a library, whatever `--as-needed` says.
    pub fn insist_on(&self, library: &File) -> Option<Insertion> {
        let name = self.way_to(library)?.name;
        let words = vec!["--push-state".into(), "--no-as-needed".into(), name.spelling.clone(), "--pop-state".into()];
        Some(Insertion { before_word: name.word, replaced_words: 0, words, extract: None })
    }

    /// Whether a library needs the file of this name, by any way.
    pub fn depends_on(&self, library: &'l File<'a>, name: &str) -> bool {
        let below = loading::in_order(&[library], &self.libraries);
        below.iter().any(|file| file.dynamic.needed.contains(&name.as_bytes()))
    }
}
