//! `--shadow-toolkit`: a toolkit of symbolic links in which only nvlink, nvcc and ptxas differ from the real ones.
//! Where there are no such links, it is one of copies in which only nvlink differs.
//! nvcc puts its own directory first on `PATH`, so this is the way to give it another linker.

mod copies;
mod defaults;
mod home;
mod identity;
mod markers;
mod shell;
mod tree;

use std::env::consts::EXE_SUFFIX;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::foundations::containment::process;
use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::sys::conventions::SHADOW_IS_LINKED;
use crate::foundations::sys::files;
use crate::foundations::target::Release;
use crate::foundations::toolkit::{self, Hints, program_in};
use crate::foundations::workers::Workers;
use crate::linking::config::{ShadowRequest, Slim};
use defaults::Defaults;
pub use home::Shadow;
use shell::quoted;
use tree::{STAND_INS, Tree};

/// The variable that names the file in which the links of one run of nvcc gather their maps.
pub const GATHERED_MAPS: &str = "NVLINK_RS_GATHERED_MAPS";

/// Makes or renews the shadow, and says how to use it.
pub fn make(request: &ShadowRequest, linker: &Path, workers: &Workers) -> Result<String> {
    let ShadowRequest { directory, cuda_home, cache, thin_lto, slim } = request;
    let real = find_toolkit(cuda_home.as_deref())?;
    let release = release_of(&real, workers)?;
    let failed = |error: io::Error| refusal(format!("'{}': {error}", directory.display()));
    let directory = resolve(directory).map_err(failed)?;
    if directory.starts_with(&real) {
        return Err(refusal(format!("'{}' is inside the real toolkit", directory.display())));
    }
    outlast_second_of(&directory.join(STAND_INS[0]));
    if !remove(&directory).map_err(failed)? {
        let cause = format!("'{}' holds something that is not part of a shadow toolkit", directory.display());
        return Err(refusal(cause));
    }
    let cache = cache.as_ref().map(std::path::absolute).transpose().map_err(failed)?;
    let defaults = Defaults { cache, thin_lto: *thin_lto, slim: slim.iter().flat_map(Slim::words).collect() };
    let tree = Tree { directory: &directory, real: &real, linker, release, defaults: &defaults };
    let made = if SHADOW_IS_LINKED { tree.make() } else { copies::make(&tree) };
    made.map_err(failed)?;
    let scope = if release.is_unknown() && SHADOW_IS_LINKED {
        "Only the link itself is ours: the rest of the step needs a known release.\n"
    } else {
        ""
    };
    let proof = check_by_dry_run(&directory, &real, &failed, workers)?;
    let usage = if SHADOW_IS_LINKED { usage(&directory, slim.is_some()) } else { copies::usage(&directory) };
    Ok(format!(
        "{} now mirrors CUDA {release} in {}, with nvlink-rs as its nvlink.\n{proof}\n{scope}{usage}",
        directory.display(),
        real.display()
    ))
}

/// Tries which linker the new shadow's nvcc runs, and gives the sentence that says so. If it is not ours, this removes
/// the shadow and fails. `failed` words an error of the file system.
fn check_by_dry_run(
    directory: &Path,
    real: &Path,
    failed: &dyn Fn(io::Error) -> Stop,
    workers: &Workers,
) -> Result<String> {
    let ours = files::id_at(&program_in(directory, "nvlink")).map_err(failed)?;
    match linker_of(&program_in(directory, "nvcc"), workers)? {
        DryRun::Uses(found) if files::id_at(&found).is_ok_and(|found| found == ours) => {
            Ok("A dry run of its nvcc uses nvlink-rs.".into())
        }
        DryRun::Uses(found) => {
            remove(directory).map_err(failed)?;
            let advice = format!("the PATH in '{}' leads out of the shadow", real.join("bin/nvcc.profile").display());
            Err(Problem::Shadow(format!("its nvcc would still run '{}'", found.display())).with_note(advice))
        }
        DryRun::Failed(output) => {
            Ok(format!("WARNING: it is not known which linker its nvcc uses, since a dry run failed: {output}"))
        }
    }
}

fn refusal(cause: String) -> Stop {
    Problem::Shadow(cause).into()
}

/// Asks the toolkit's nvcc for its release. Fails unless it runs, and is recent enough.
fn release_of(real: &Path, workers: &Workers) -> Result<Release> {
    let place = real.display();
    let finished = process::run(program_in(real, "nvcc"), ["--version"], &|| workers.check_cancelled());
    let not_started = |error| refusal(format!("could not run the nvcc in '{place}': {error}"));
    let finished = finished.map_err(|failure| failure.into_stop(not_started))?;
    let Some(release) = Release::of_banner(&finished.output) else {
        return Err(refusal(format!("the nvcc in '{place}' names no release")));
    };
    if release.is_too_old() {
        return Err(refusal(format!("'{place}' is CUDA {release}, and {} or later is needed", Release::OLDEST)));
    }
    Ok(release)
}

fn usage(directory: &Path, is_slim: bool) -> String {
    let bin = quoted(&directory.join("bin"));
    // CMake runs the host links itself.
    let for_slim = if is_slim { format!(" {}", tree::cmake_option(directory)) } else { String::new() };
    format!(
        "For nvcc and make:  export PATH={bin}:\"$PATH\"\n\
         For CMake:          cmake -DCMAKE_CUDA_COMPILER={bin}/nvcc{for_slim} ...   (in a fresh build directory)\n\
         To see which linker made a program:  nvlink-rs --check PROGRAM\n"
    )
}

/// Empties `directory` if it holds a shadow or nothing. Otherwise this changes nothing and gives `false`.
fn remove(directory: &Path) -> io::Result<bool> {
    if SHADOW_IS_LINKED { tree::remove(directory) } else { copies::remove(directory) }
}

/// Sleeps until `script` is more than a second old. A build cache may know a compiler by its size and its time in whole
/// seconds, so a new script needs a later second.
fn outlast_second_of(script: &Path) {
    let Ok(made) = script.symlink_metadata().and_then(|found| found.modified()) else { return };
    if let Ok(age) = SystemTime::now().duration_since(made) {
        std::thread::sleep(Duration::from_millis(1020).saturating_sub(age));
    }
}

/// What a dry run of nvcc tells of its nvlink.
enum DryRun {
    Uses(PathBuf),
    /// With its last words.
    Failed(String),
}

/// Finds the nvlink that is first on the `PATH` which a dry run of `nvcc` prints.
fn linker_of(nvcc: &Path, workers: &Workers) -> Result<DryRun> {
    let output = match process::run(nvcc, ["--dryrun", "-dlink", "probe.o"], &|| workers.check_cancelled()) {
        Ok(finished) => finished.output,
        Err(process::RunError::NotStarted(error)) => error.to_string(),
        Err(process::RunError::Interrupted(stop)) => return Err(stop),
    };
    let path = output.lines().find_map(|line| line.strip_prefix("#$ PATH=")).unwrap_or_default();
    let mut candidates = std::env::split_paths(path).map(|directory| directory.join(format!("nvlink{EXE_SUFFIX}")));
    Ok(match candidates.find(|candidate| candidate.is_absolute() && candidate.is_file()) {
        Some(linker) => DryRun::Uses(linker),
        None => DryRun::Failed(output.lines().last().unwrap_or_default().into()),
    })
}

/// The real toolkit: that of `--cuda-home`, or else the first of the search that has an nvcc.
fn find_toolkit(cuda_home: Option<&Path>) -> Result<PathBuf> {
    let mut roots = toolkit::roots(&Hints { cuda_home, ..Hints::default() });
    let has_nvcc = |root: &PathBuf| program_in(root, "nvcc").is_file();
    let Some(home) = cuda_home else {
        return roots
            .find(has_nvcc)
            .ok_or_else(|| refusal("no CUDA toolkit was found; name one with --cuda-home".into()));
    };
    match roots.next() {
        Some(root) if home.exists() && has_nvcc(&root) => Ok(root),
        _ => Err(refusal(format!("'{}' has no bin/nvcc", home.display()))),
    }
}

/// An absolute path without symbolic links, for a directory that need not exist.
fn resolve(directory: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(directory)?;
    let existing = absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("/"));
    let rest = absolute.strip_prefix(existing).unwrap_or(Path::new(""));
    if rest.components().any(|component| component == std::path::Component::ParentDir) {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(files::canonical(existing)?.components().chain(rest.components()).collect())
}
