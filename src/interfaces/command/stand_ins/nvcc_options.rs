//! A quick look at nvcc's command line. It spares compiles the dry run, and finds what a dry run would not show.
//!
//! The grammar is nvcc's: an option has one dash or two, and its value follows `=` or is the next word.

use std::ffi::OsString;
use std::path::Path;

/// Options that ask for something other than a link.
const NOT_LINKING: &str = "c compile dc device-c dw device-w x V version h help M generate-dependencies \
    MM generate-nonsystem-dependencies";
/// Options that nvcc carries out itself, so that no command in its listing shows them. A test tries every option.
const NOT_LISTED: &str = "v verbose v2 verbose2 dryrun keep keep-dir save-temps time clean clean-targets run \
    fdevice-time-trace noprof dont-use-profile r host-relocatable-link";
const STOPPING_EARLY: [&str; 7] = ["-c", "--compile", "-dc", "--device-c", "-E", "-dlink", "--device-link"];
const OPTIONS_FILE: [&str; 2] = ["optf", "options-file"];

pub struct Options {
    /// The word for which the real nvcc must run the command.
    pub obstacle: Option<String>,
    pub may_ask_for_map: bool,
    /// No argument is one of [`STOPPING_EARLY`], the usual options that stop nvcc before a host link.
    pub may_link: bool,
}

impl Options {
    /// Reads nvcc's arguments, the flags that it inherits, and the options files that those name.
    pub fn read(arguments: &[OsString]) -> Self {
        let mut words = with_inherited_flags(arguments);
        let mut obstacle = add_files_and_find_obstacle(&mut words);
        if obstacle.is_none() && !words.iter().any(|word| suggests_link(word)) {
            // No word suggests a link, so the command is left to nvcc, and its last word is given as the reason.
            obstacle = Some(words.last().cloned().unwrap_or_default());
        }
        Options {
            obstacle,
            may_link: !arguments.iter().any(|word| STOPPING_EARLY.iter().any(|option| word == option)),
            may_ask_for_map: words.iter().any(|word| may_lead_to_map(word)),
        }
    }
}

/// The arguments as text, followed by the words of `NVCC_PREPEND_FLAGS` and `NVCC_APPEND_FLAGS`.
fn with_inherited_flags(arguments: &[OsString]) -> Vec<String> {
    let mut words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into()).collect();
    for name in ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"] {
        words.extend(std::env::var(name).unwrap_or_default().split_whitespace().map(String::from));
    }
    words
}

/// Appends the words of each options file to `words`. Returns the first word that needs the real nvcc, or that names
/// a file which was not read.
fn add_files_and_find_obstacle(words: &mut Vec<String>) -> Option<String> {
    // The words from this index on come from files.
    let given = words.len();
    let mut obstacle = None;
    let mut at = 0;
    while let Some(word) = words.get(at).cloned() {
        let mut is_obstacle = needs_real_nvcc(&word);
        for file in options_files(&word, words.get(at + 1).map(String::as_str)) {
            // A file that another file names is not followed.
            if at < given
                && let Some(more) = words_in_file(file.as_ref())
            {
                words.extend(more);
            } else {
                is_obstacle = true;
            }
        }
        if is_obstacle {
            obstacle.get_or_insert(word);
        }
        at += 1;
    }
    obstacle
}

/// The name of an option without its dashes and its value, if the word is one.
fn option_name(word: &str) -> Option<&str> {
    word.strip_prefix('-')?.trim_start_matches('-').split('=').next()
}

/// Whether the word is a CUDA source, or an option that asks for no link or that a dry run would not show.
fn needs_real_nvcc(word: &str) -> bool {
    let option = option_name(word);
    word.ends_with(".cu") || NOT_LINKING.split(' ').chain(NOT_LISTED.split(' ')).any(|known| Some(known) == option)
}

/// The files that a word names as `@FILES`, `-optf=FILES`, or `-optf` with the `next` word. Commas separate them.
fn options_files(word: &str, next: Option<&str>) -> Vec<String> {
    let list = if option_name(word).is_some_and(|name| OPTIONS_FILE.contains(&name)) {
        word.split_once('=').map(|(_, value)| value).or(next)
    } else {
        word.strip_prefix('@')
    };
    list.map_or_else(Vec::new, |list| list.split(',').map(String::from).collect())
}

/// The words of an options file, roughly: quotes are dropped, and join nothing.
fn words_in_file(path: &Path) -> Option<Vec<String>> {
    if !path.is_file() {
        return None;
    }
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.split_whitespace().map(|word| word.trim_matches(['"', '\'']).into()).collect())
}

fn suggests_link(word: &str) -> bool {
    [".o", ".obj", ".a", "-dlink", "--device-link"].iter().any(|end| word.ends_with(end))
}

/// Whether the word has `--map` in it, or an option that names a file which might.
fn may_lead_to_map(word: &str) -> bool {
    word.contains("--map") || OPTIONS_FILE.iter().any(|option| word.contains(option))
}
