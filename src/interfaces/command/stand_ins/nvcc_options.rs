//! A quick look at nvcc's command line. It spares compiles the dry run, and finds what a dry run would not show.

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
    /// Nothing says that it stops before a host link.
    pub may_link: bool,
}

pub fn look_at(arguments: &[OsString]) -> Options {
    let inherited = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| std::env::var(name).unwrap_or_default());
    let mut words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into()).collect();
    words.extend(inherited.iter().flat_map(|flags| flags.split_whitespace()).map(String::from));
    let given = words.len();
    let mut at = 0;
    let mut obstacle = None;
    while let Some(word) = words.get(at).cloned() {
        at += 1;
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word.as_str(), words.get(at).map(String::as_str)),
        };
        let option = if name.starts_with('-') { name.trim_start_matches('-') } else { "" };
        let mut is_obstacle =
            word.ends_with(".cu") || NOT_LINKING.split(' ').chain(NOT_LISTED.split(' ')).any(|known| known == option);
        let files = if OPTIONS_FILE.contains(&option) { value } else { word.strip_prefix('@') };
        for file in files.map(String::from).iter().flat_map(|files| files.split(',')) {
            // A file that another file names is not followed.
            if at <= given
                && Path::new(file).is_file()
                && let Ok(text) = std::fs::read_to_string(file)
            {
                words.extend(text.split_whitespace().map(|word| word.trim_matches(['"', '\'']).into()));
            } else {
                is_obstacle = true;
            }
        }
        if is_obstacle {
            obstacle.get_or_insert(word);
        }
    }
    let links = |word: &String| [".o", ".obj", ".a", "-dlink", "--device-link"].iter().any(|end| word.ends_with(end));
    if obstacle.is_none() && !words.iter().any(links) {
        obstacle = Some(words.last().cloned().unwrap_or_default());
    }
    Options {
        obstacle,
        may_link: !arguments.iter().any(|word| STOPPING_EARLY.iter().any(|option| word == option)),
        may_ask_for_map: words
            .iter()
            .any(|word| word.contains("--map") || word.contains("optf") || word.contains("options-file")),
    }
}
