//! Stands in for nvcc in a shadow toolkit. A device link of which we understand every step is done here, in one
//! process. All else goes to the real nvcc, as all that is meant for ptxas goes to the real one.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::dry_run::Steps;
use crate::{link, show};

/// Options that compile, or whose effect a dry run does not show.
const FOR_REAL_NVCC: [&str; 19] = [
    "c",
    "compile",
    "dc",
    "device-c",
    "dw",
    "device-w",
    "x",
    "v",
    "verbose",
    "dryrun",
    "keep",
    "keep-dir",
    "save-temps",
    "time",
    "clean",
    "clean-targets",
    "run",
    "V",
    "version",
];
const OPTIONS_FILE: [&str; 2] = ["optf", "options-file"];

pub fn stand_in(script: &Path, arguments: &[OsString]) -> u8 {
    let script = script.canonicalize().unwrap_or_else(|_| script.into());
    let real = script.with_file_name("../.nvlink-rs-shadow/bin").join(script.file_name().unwrap_or_default());
    let nvcc = || {
        let mut command = Command::new(&real);
        // nvcc looks for its programs beside argv[0].
        command.arg0(&script);
        command
    };
    let whole_step = || {
        // Without --keep, nvcc would remove the options files that its listing refers to.
        let scratch = tempfile::Builder::new().prefix("nvlink-rs-").tempdir().ok()?;
        let mut dry_run = nvcc();
        dry_run.args(["--dryrun", "--keep", "--keep-dir"]).arg(scratch.path()).args(arguments).stdin(Stdio::null());
        let run = dry_run.output().ok().filter(|run| run.status.success() && run.stdout.is_empty())?;
        let steps = Steps::read(str::from_utf8(&run.stderr).ok()?, scratch.path())?;
        Some(perform(steps, &script.with_file_name("nvlink")))
    };
    if let Some(status) = (script.ends_with("nvcc") && may_only_link(arguments)).then(whole_step).flatten() {
        return status;
    }
    let error = nvcc().args(arguments).exec();
    show(&format!("nvlink-rs fatal   : Could not run '{}': {error}\n", real.display()));
    1
}

/// A quick look, which spares compiles the dry run.
fn may_only_link(arguments: &[OsString]) -> bool {
    let inherited = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| std::env::var(name).unwrap_or_default());
    let mut words: Vec<String> = arguments.iter().map(|word| word.to_string_lossy().into()).collect();
    words.extend(inherited.iter().flat_map(|flags| flags.split_whitespace()).map(String::from));
    let given = words.len();
    let mut at = 0;
    while let Some(word) = words.get(at).cloned() {
        at += 1;
        let (name, value) = word
            .split_once('=')
            .map_or((&*word, words.get(at).map(|next| &**next)), |(name, value)| (name, Some(value)));
        let option = if name.starts_with('-') { name.trim_start_matches('-') } else { "" };
        if FOR_REAL_NVCC.contains(&option) || word.ends_with(".cu") {
            return false;
        }
        let files = if OPTIONS_FILE.contains(&option) { value } else { word.strip_prefix('@') };
        for file in files.map(String::from).iter().flat_map(|files| files.split(',')) {
            match (at <= given && Path::new(file).is_file()).then(|| std::fs::read_to_string(file)) {
                Some(Ok(text)) => {
                    words.extend(text.split_whitespace().map(|word| word.trim_matches(['"', '\'']).into()))
                }
                _ => return false,
            }
        }
    }
    words
        .iter()
        .any(|word| word.ends_with(".o") || word.ends_with(".a") || word.ends_with("-dlink") || word == "--device-link")
}

/// Gives the exit status.
fn perform(steps: Steps, nvlink: &Path) -> u8 {
    show(&steps.warnings);
    let own = [nvlink.as_os_str(), "--host-object".as_ref(), steps.object.as_ref()];
    let status = link(own.into_iter().chain(steps.link.iter().map(OsStr::new)).map(OsString::from).collect());
    let Some([program, arguments @ ..]) = steps.host_link.as_deref().filter(|_| status == 0) else { return status };
    match Command::new(program).args(arguments).envs(steps.environment).status() {
        Ok(status) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        Err(error) => {
            show(&format!("nvlink-rs fatal   : Could not run '{program}': {error}\n"));
            127
        }
    }
}
