//! A quick look at a linker's command line and at the headers of the files that it names, so that a link without
//! relocatable device code need not be tried. It may name files that the linker never reads. Where it misses one, the
//! output shows that.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::command::HostCommand;
use super::file::DEVICE_RUNTIME;
use super::needed;
use super::signs::{has_device_code, holds};
use crate::foundations::diagnostics::Result;
use crate::linking::input::archive::is_archive;

const RELOCATABLE: [&str; 5] = ["-r", "-i", "-Ur", "--relocatable", "-relocatable"];
const SHARED: [&str; 3] = ["-shared", "--shared", "-Bshareable"];
const STATIC: [&str; 5] = ["-static", "--static", "-Bstatic", "-dn", "-non_shared"];
/// Where GNU ld looks after the directories of `-L`.
const BUILT_IN_DIRECTORIES: [&str; 6] =
    ["/usr/local/lib64", "/lib64", "/usr/lib64", "/usr/local/lib", "/lib", "/usr/lib"];
/// Options that start as `-oFILE` does.
const NOT_OUTPUTS: [&str; 7] = ["-oformat", "-omagic", "-orphan-", "-out-implib", "-output", "-opt", "-openmp"];
/// The word after each of these can name a file, but no input.
const WITH_OTHER_NAMES: [&str; 8] = [
    "-plugin",
    "-dynamic-linker",
    "--exclude-libs",
    "-exclude-libs",
    "-Map",
    "--Map",
    "-dependency-file",
    "--dependency-file",
];
const SONAME: [&str; 3] = ["-soname", "--soname", "-h"];
const VERSION_SCRIPT: [&str; 2] = ["--version-script", "-version-script"];
const RUN_PATHS: [&str; 4] = ["-rpath", "--rpath", "-rpath-link", "--rpath-link"];
const ALIASING: [(&str, &str); 2] = [("-defsym", "--defsym"), ("-wrap", "--wrap")];
const MAX_SCRIPT: u64 = 1 << 20;

pub struct Survey {
    /// The arguments, with those of response files.
    pub words: Vec<OsString>,
    pub output: PathBuf,
    /// The files that may be inputs, in the order of the command line.
    pub files: Vec<NamedFile>,
    pub has_device_code: bool,
    /// The words of options and scripts that give a symbol another name. Some of them are those symbols.
    pub aliased: Vec<Vec<u8>>,
    soname: Option<OsString>,
    /// The first one.
    pub version_script: Option<VersionScript>,
    /// Where the command says that libraries lie, for the linker or for the loader.
    pub directories: Vec<PathBuf>,
}

pub struct VersionScript {
    pub path: PathBuf,
    /// The places of the option and its value.
    pub words: Range<usize>,
}

pub struct NamedFile {
    pub path: PathBuf,
    /// The place among the words before which another input can be put, so that it comes before this one.
    pub word: usize,
    /// How the command or a script names it.
    pub spelling: OsString,
}

/// Of a file, or `-lNAME`.
struct Name {
    text: OsString,
    word: usize,
}

/// What a command line says, before any input is opened.
struct CommandLine {
    survey: Survey,
    names: Vec<Name>,
    library_directories: Vec<PathBuf>,
}

/// Follows the names of a command line, and those in its linker scripts.
struct Search<'s> {
    directory: &'s Path,
    library_directories: Vec<PathBuf>,
    may_be_static: bool,
    /// The files that each name may mean.
    seen: HashMap<OsString, Vec<PathBuf>>,
    survey: &'s mut Survey,
}

impl Survey {
    /// Reads the command line, and looks for device code in its files and in the libraries that those need.
    pub fn of(command: &HostCommand) -> Result<Self> {
        let CommandLine { mut survey, names, mut library_directories } = Survey::read(command)?;
        library_directories.extend(BUILT_IN_DIRECTORIES.map(PathBuf::from));
        let (directory, may_be_static) = (&command.surroundings.directory, survey.has_any(&STATIC));
        let mut search =
            Search { directory, library_directories, may_be_static, seen: HashMap::default(), survey: &mut survey };
        search.follow(names);
        if !survey.has_device_code && !survey.is_relocatable() {
            let named = survey.files.iter().map(|file| file.path.as_path());
            survey.has_device_code =
                needed::libraries(named, &survey.directories).iter().any(|path| has_device_code(path));
        }
        Ok(survey)
    }

    /// The file that the command will write. This opens none of the inputs.
    pub fn output_of(command: &HostCommand) -> Result<PathBuf> {
        Ok(Survey::read(command)?.survey.output)
    }

    /// Reads a host linker's options for its output, its inputs and their directories, in GNU ld's grammar.
    fn read(command: &HostCommand) -> Result<CommandLine> {
        let (words, directory) = (command.words()?, &command.surroundings.directory);
        let mut survey = Survey {
            words,
            output: directory.join("a.out"),
            files: Vec::new(),
            has_device_code: false,
            aliased: Vec::new(),
            soname: None,
            version_script: None,
            directories: Vec::new(),
        };
        let (mut names, mut library_directories) = (Vec::new(), Vec::new());
        let mut rest = survey.words.iter().map(|word| word.as_bytes());
        let mut start_of_lib = None;
        while let Some(word) = rest.next() {
            // This is the place of `word` among the words.
            let here = survey.words.len() - rest.len() - 1;
            // Nothing can be put between --start-lib and --end-lib.
            let place = start_of_lib.unwrap_or(here);
            let mut add = |text: OsString| names.push(Name { text, word: place });
            let is_other_option = NOT_OUTPUTS.iter().any(|start| word.starts_with(start.as_bytes()));
            if !is_other_option && let Some(name) = option_value(word, "-o", "--output", &mut rest) {
                survey.output = directory.join(name);
            } else if let Some(name) = option_value(word, "-L", "--library-path", &mut rest) {
                library_directories.push(directory.join(name));
            } else if let Some(name) = option_value(word, "-l", "--library", &mut rest) {
                add(OsString::from_iter(["-l".as_ref(), name]));
            } else if let Some(name) = option_value(word, "-T", "--script", &mut rest) {
                add(name.into());
            } else if let Some(text) =
                ALIASING.iter().find_map(|(short, long)| option_value(word, short, long, &mut rest))
            {
                survey.aliased.extend(identifiers(text.as_bytes()));
                survey.aliased.push([b"__wrap_", text.as_bytes()].concat());
            } else if let Some(name) = SONAME.iter().find_map(|option| separate_value(word, option, &mut rest)) {
                survey.soname = Some(name.into());
            } else if let Some(list) = RUN_PATHS.iter().find_map(|option| separate_value(word, option, &mut rest)) {
                survey.directories.extend(std::env::split_paths(list));
            } else if let Some(name) = VERSION_SCRIPT.iter().find_map(|option| separate_value(word, option, &mut rest))
            {
                let words = here..survey.words.len() - rest.len();
                survey.version_script.get_or_insert(VersionScript { path: directory.join(name), words });
            } else if WITH_OTHER_NAMES.iter().any(|option| option.as_bytes() == word) {
                rest.next();
            } else if word == b"--start-lib" {
                start_of_lib = Some(place);
            } else if word == b"--end-lib" {
                start_of_lib = None;
            } else if !word.starts_with(b"-") {
                add(OsStr::from_bytes(word).into());
            }
        }
        // The run paths are relative to the command's directory, or with `$ORIGIN` to the output's.
        let origin = survey.output.with_file_name(".");
        for path in &mut survey.directories {
            *path = needed::with_origin(path, &origin).unwrap_or_else(|| directory.join(&path));
        }
        survey.directories.extend_from_slice(&library_directories);
        Ok(CommandLine { survey, names, library_directories })
    }

    fn has_any(&self, options: &[&str]) -> bool {
        self.words.iter().any(|word| options.iter().any(|option| word == option))
    }

    /// Whether some option has this text in it.
    fn mentions(&self, text: &str) -> bool {
        self.words.iter().any(|word| word.as_bytes().starts_with(b"-") && holds(word.as_bytes(), text))
    }

    pub fn is_relocatable(&self) -> bool {
        self.has_any(&RELOCATABLE)
    }

    pub fn is_shared(&self) -> bool {
        self.has_any(&SHARED)
    }

    /// The name by which other files will ask the loader for the output.
    pub fn library_name(&self) -> String {
        self.soname.as_deref().or(self.output.file_name()).unwrap_or_default().to_string_lossy().into()
    }

    /// Whether libcudart is among the inputs. Such a link is likely to have device code of some kind.
    pub fn names_cuda_runtime(&self) -> bool {
        self.files.iter().filter_map(|file| file.path.file_name()).any(|name| name.as_bytes().starts_with(b"libcudart"))
    }

    /// Whether the output can offer symbols that nothing in the link asks for.
    pub fn may_export(&self) -> bool {
        self.is_shared() || self.has_any(&["-E"]) || self.mentions("-export-dynamic") || self.mentions("-dynamic-list")
    }
}

/// The value of `-xVALUE`, `-x VALUE`, `--long=VALUE` or `--long VALUE`, if `word` is that option.
fn option_value<'w>(
    word: &'w [u8],
    short: &str,
    long: &str,
    rest: &mut impl Iterator<Item = &'w [u8]>,
) -> Option<&'w OsStr> {
    if word == short.as_bytes() || word == long.as_bytes() {
        return rest.next().map(OsStr::from_bytes);
    }
    let assigned = word.strip_prefix(long.as_bytes()).and_then(|end| end.strip_prefix(b"="));
    assigned.or(word.strip_prefix(short.as_bytes())).map(OsStr::from_bytes)
}

/// The value of `OPTION VALUE` or `OPTION=VALUE`, if `word` is that option.
fn separate_value<'w>(word: &'w [u8], option: &str, rest: &mut impl Iterator<Item = &'w [u8]>) -> Option<&'w OsStr> {
    match word.strip_prefix(option.as_bytes())? {
        [] => rest.next().map(OsStr::from_bytes),
        [b'=', value @ ..] => Some(OsStr::from_bytes(value)),
        _ => None,
    }
}

impl Search<'_> {
    /// Finds the files for each name, in order, and adds them to the survey. It looks into each for device code, and
    /// follows the names in a linker script too.
    fn follow(&mut self, mut pending: Vec<Name>) {
        // `pending` is a stack with the next name on top, so names go onto it in reverse.
        pending.reverse();
        while let Some(Name { text, word }) = pending.pop() {
            if !self.seen.contains_key(&text) {
                let paths = self.files_named(&text);
                for path in &paths {
                    let in_script = self.look_into(path);
                    pending.extend(in_script.into_iter().rev().map(|text| Name { text, word }));
                }
                self.seen.insert(text.clone(), paths);
            }
            for path in &self.seen[&text] {
                self.survey.files.push(NamedFile { path: path.clone(), word, spelling: text.clone() });
            }
        }
    }

    fn files_named(&self, name: &OsStr) -> Vec<PathBuf> {
        if let Some(library) = name.as_bytes().strip_prefix(b"-l") {
            return self.libraries(library);
        }
        let path = self.directory.join(name);
        if path.is_file() { vec![path] } else { Vec::new() }
    }

    /// Notes in the survey whether a file has device code. For a linker script it gives the names of its inputs
    /// instead, and if the script has an assignment, notes all its identifiers as aliased.
    fn look_into(&mut self, path: &Path) -> Vec<OsString> {
        if let Some(script) = text_of_script(path) {
            if script.contains(&b'=') {
                self.survey.aliased.extend(identifiers(&script));
            }
            return names_in_script(&script);
        }
        // Only the object of a device link, or --whole-archive, brings libcudadevrt's module in.
        let is_unused_runtime = path.ends_with(DEVICE_RUNTIME) && !self.survey.mentions("-whole-archive");
        if !self.survey.has_device_code && !is_unused_runtime {
            self.survey.has_device_code = has_device_code(path);
        }
        Vec::new()
    }

    /// Every file that `-lNAME` may mean. That is the first one found, or in a link that may be static, each shared
    /// library up to the first archive, and that archive.
    fn libraries(&self, name: &[u8]) -> Vec<PathBuf> {
        let file = |end: &[u8]| OsStr::from_bytes(&[b"lib", name, end].concat()).to_owned();
        let (shared, archive) = match name.strip_prefix(b":") {
            Some(whole) => (None, OsStr::from_bytes(whole).to_owned()),
            None => (Some(file(b".so")), file(b".a")),
        };
        let mut found = Vec::new();
        for directory in &self.library_directories {
            found.extend(shared.iter().map(|name| directory.join(name)).filter(|path| path.is_file()));
            if !found.is_empty() && !self.may_be_static {
                break;
            }
            if directory.join(&archive).is_file() {
                found.push(directory.join(&archive));
                break;
            }
        }
        found
    }
}

/// The runs of letters, digits and underscores in the text.
fn identifiers(text: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    text.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_').filter(|word| !word.is_empty()).map(Vec::from)
}

/// The contents of a file, if it is text and small enough for a linker script.
fn text_of_script(path: &Path) -> Option<Vec<u8>> {
    let (file, mut start) = (File::open(path).ok()?, [0; 8]);
    file.read_exact_at(&mut start, 0).ok()?;
    let is_text = start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) && !is_archive(&start);
    if !is_text || file.metadata().ok()?.len() > MAX_SCRIPT {
        return None;
    }
    std::fs::read(path).ok()
}

/// The words of a linker script that may name inputs. A bare name may also be found as a library is.
fn names_in_script(text: &[u8]) -> Vec<OsString> {
    let mut names = Vec::new();
    if !["INPUT", "GROUP", "STARTUP"].iter().any(|command| has_command(text, command)) {
        return names;
    }
    for word in text.split(|byte| byte.is_ascii_whitespace() || b"(),;\"".contains(byte)) {
        if word.starts_with(b"-l") || word.contains(&b'/') {
            names.push(OsStr::from_bytes(word).into());
        } else if word.contains(&b'.') {
            names.push(OsStr::from_bytes(word).into());
            names.push(OsStr::from_bytes(&[b"-l:", word].concat()).into());
        }
    }
    names
}

/// Whether the text has this command of a linker script, with its opening bracket. A map, for one, has the bare words.
fn has_command(text: &[u8], command: &str) -> bool {
    let mut ends = memchr::memmem::find_iter(text, command).map(|start| start + command.len());
    ends.any(|end| matches!(text[end..].trim_ascii_start(), [b'(', ..] | [b'/', b'*', ..]))
}

#[cfg(test)]
mod tests {
    use super::names_in_script;

    #[test]
    fn a_map_is_no_script() {
        assert_eq!(names_in_script(b"GROUP ( /a/libk.so -lm )"), ["/a/libk.so", "-lm"]);
        assert!(names_in_script(b"START GROUP\nLOAD /a/libk.so\nEND GROUP\n").is_empty());
    }
}
