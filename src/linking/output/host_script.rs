//! `--gen-host-linker-script`: a script that makes the host linker gather the fatbin sections.

use std::ffi::OsString;

use crate::foundations::containment::process;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::linking::config::HostScript;

const ADDITION: &str = "SECTIONS\n{\n\t.nvFatBinSegment : { *(.nvFatBinSegment) }\n\
    \t__nv_relfatbin : { *(__nv_relfatbin) } \n\t.nv_fatbin : { *(.nv_fatbin) }\n}\n";
/// `ld --verbose` prints its script between two of these lines.
const RULE: &str = "==================================================\n";

/// The script: our addition, which follows ld's own script if the whole one is asked for.
pub fn text(request: &HostScript, workers: &Workers) -> Result<String> {
    if !request.whole {
        return Ok(ADDITION.into());
    }
    let options = if request.linker_options.is_empty() {
        options_from_compiler(request, workers)?
    } else {
        request.linker_options.clone()
    };
    let finished = process::run("ld", ["--verbose".into()].into_iter().chain(options), &|| workers.check_cancelled());
    let output = finished
        .map_err(|failure| failure.into_stop(|error| Problem::HostScript(format!("could not run ld: {error}"))))?
        .output;
    let script = output
        .split(RULE)
        .nth(1)
        .ok_or_else(|| Problem::HostScript("ld printed none".into()).with_note(output.trim_end()))?;
    Ok(format!("{script}{ADDITION}"))
}

/// The options that choose ld's script, out of those that the host compiler would give it.
fn options_from_compiler(request: &HostScript, workers: &Workers) -> Result<Vec<OsString>> {
    let kind = if request.shared {
        Some("-shared")
    } else if request.relocatable {
        Some("-r")
    } else {
        None
    };
    let finished =
        process::run(&request.compiler, ["-###", "/dev/null"].into_iter().chain(kind), &|| workers.check_cancelled());
    let not_started = |error| Problem::HostScript(format!("could not run {:?}: {error}", request.compiler));
    let output = finished.map_err(|failure| failure.into_stop(not_started))?.output;
    let mut words = output
        .lines()
        .filter(|line| line.contains("collect2"))
        .flat_map(str::split_whitespace)
        .map(|word| word.trim_matches('"'));
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        match word {
            "-pie" | "-r" | "-shared" => options.push(word),
            "-z" | "-m" => options.extend([word].into_iter().chain(words.next())),
            _ => {}
        }
    }
    Ok(options.into_iter().map(OsString::from).collect())
}
