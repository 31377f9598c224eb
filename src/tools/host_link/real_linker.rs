//! Finds the linker that a driver would have run if no stand-in had been in its way.

use std::env::consts::ARCH;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use rustix::fs::{Access, access};

use super::stand_ins::{COLLECT2, REAL_LD};
use crate::foundations::containment::process;
use crate::foundations::diagnostics::Result;
use crate::foundations::workers::Workers;
use crate::tools::host_files::command::{HostCommand, HostTool};
use crate::tools::host_files::stand_in_names::{self, REAL_LINKER, SEARCH_PATH};
use crate::tools::host_files::surroundings::Surroundings;

/// The starts of the names of clang's executable, and of the drivers that are built on it.
const CLANGS: [&str; 7] = ["clang", "flang", "amdclang", "amdflang", "armclang", "icx", "icpx"];

/// The process that has run a stand-in.
pub struct Parent {
    pub process: u32,
    /// Those of the stand-in.
    pub surroundings: Surroundings,
}

/// Finds the linker in whose place the `stand_in` was run, as its driver would have. One that the environment names
/// goes first. Otherwise it searches as gcc, collect2 or clang does, or for any other caller in `COMPILER_PATH` and
/// `PATH`. The error is a message.
pub fn find(stand_in: &Path, arguments: &[OsString], parent: &Parent) -> std::result::Result<PathBuf, String> {
    if let Some(linker) = parent.surroundings.variable(REAL_LINKER) {
        return Ok(linker.into());
    }
    let mut surroundings = parent.surroundings.clone();
    stand_in_names::leave(&mut surroundings);
    let mut name = stand_in.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let found = if name == COLLECT2 {
        // gcc passes on its whole search path.
        search(&surroundings, SEARCH_PATH, COLLECT2)
    } else if name == REAL_LD {
        name = chosen_by_gcc(&surroundings);
        as_collect2_searches(&name, &surroundings)
    } else if let Some(clang) = clang_above(parent.process, &surroundings) {
        only_one_for_clang(&name, arguments, &clang).or_else(|| {
            let answer = last_line_of(&clang.preceded_by([format!("-print-prog-name={name}")]))?;
            Some(surroundings.directory.join(answer)).filter(|path| is_real(path))
        })
    } else {
        search(&surroundings, SEARCH_PATH, &name).or_else(|| search(&surroundings, "PATH", &name))
    };
    found.ok_or_else(|| format!("Could not find the linker '{name}'"))
}

/// Whether it is a program, and not one of our stand-ins.
fn is_real(path: &Path) -> bool {
    path.is_file()
        && access(path, Access::EXEC_OK).is_ok()
        && !path.parent().is_some_and(stand_in_names::holds_stand_ins)
}

/// Looks for a real program in the directories of a variable.
fn search(surroundings: &Surroundings, variable: &str, name: &str) -> Option<PathBuf> {
    let directories = surroundings.directories(variable).into_iter();
    let directories = directories.map(|entry| if entry.as_os_str().is_empty() { ".".into() } else { entry });
    directories.map(|directory| surroundings.directory.join(directory).join(name)).find(|path| is_real(path))
}

/// The last line that a driver prints.
fn last_line_of(driver: &HostCommand) -> Option<String> {
    output_of(driver)?.lines().last().map(String::from)
}

/// What a driver prints, if it succeeds.
fn output_of(driver: &HostCommand) -> Option<String> {
    let finished = process::run_with(driver.to_run(), None, &|| Ok(())).ok()?;
    if finished.is_failure() { None } else { Some(finished.output) }
}

/// The linker's name by the last `-fuse-ld` that gcc was given.
fn chosen_by_gcc(surroundings: &Surroundings) -> String {
    let options = surroundings.variable("COLLECT_GCC_OPTIONS").unwrap_or_default();
    let options = shlex::split(&options.to_string_lossy()).unwrap_or_default();
    let chosen = options.iter().rev().find_map(|option| option.strip_prefix("-fuse-ld="));
    chosen.map_or_else(|| "ld".into(), |flavour| format!("ld.{flavour}"))
}

/// Searches for a linker as collect2 does, which cannot be asked without running it. On `PATH`, that of a cross
/// compiler wants its target's prefix.
fn as_collect2_searches(name: &str, surroundings: &Surroundings) -> Option<PathBuf> {
    let own = [REAL_LD, "collect-ld", name].into_iter().find_map(|name| search(surroundings, SEARCH_PATH, name));
    if own.is_some() {
        return own;
    }
    let gcc = surroundings.variable("COLLECT_GCC")?;
    let with = |option: &str| HostCommand::new(HostTool::Compiler, &gcc, &[option.into()], surroundings.clone());
    if output_of(&with("-dumpspecs"))?.contains("*cross_compile:\n1") {
        return search(surroundings, "PATH", &format!("{}-{name}", last_line_of(&with("-dumpmachine"))?));
    }
    search(surroundings, "PATH", name)
}

/// The linker that clang must take, where there is no choice: it links for this CPU, and every candidate in its
/// directories, with or without a target's prefix, is the same file. This spares asking clang, which takes as long as a
/// small link.
fn only_one_for_clang(name: &str, arguments: &[OsString], clang: &HostCommand) -> Option<PathBuf> {
    let emulation = if cfg!(target_arch = "aarch64") { "aarch64linux" } else { "elf_x86_64" };
    if !arguments.windows(2).any(|pair| pair[0] == "-m" && pair[1] == emulation) {
        return None;
    }
    let (suffix, mut candidates) = (format!("-{name}"), Vec::new());
    for directory in clangs_directories(arguments, clang)? {
        for file in fs::read_dir(&directory).ok()?.flatten().map(|entry| entry.file_name()) {
            let is_prefixed =
                file.as_bytes().starts_with(ARCH.as_bytes()) && file.as_bytes().ends_with(suffix.as_bytes());
            if file == name || is_prefixed {
                candidates.push(directory.join(file));
            }
        }
    }
    let chosen = candidates.iter().find(|path| path.ends_with(name) && is_real(path))?;
    let file = chosen.canonicalize().ok()?;
    let is_only_one = candidates.iter().all(|other| other.canonicalize().is_ok_and(|other| other == file));
    if is_only_one { Some(chosen.clone()) } else { None }
}

/// All the directories in which clang may look for its linker. `None` if they are not known.
fn clangs_directories(arguments: &[OsString], clang: &HostCommand) -> Option<IndexSet<PathBuf>> {
    let (surroundings, program) = (&clang.surroundings, Path::new(&clang.program[0]));
    let mut directories = vec![program.with_file_name("."), program.canonicalize().ok()?.with_file_name(".")];
    directories.extend([SEARCH_PATH, "PATH"].iter().flat_map(|variable| surroundings.directories(variable)));
    // It also looks in the gcc installation whose start files it has chosen: PREFIX/lib/gcc/TARGET/VERSION.
    let is_start_file =
        |word: &&OsString| word.as_bytes().ends_with(b".o") && word.to_string_lossy().contains("/crtbegin");
    let installation = Path::new(arguments.iter().find(is_start_file)?).parent()?;
    let (target, prefix) = (installation.parent()?.file_name()?, installation.join("../../../.."));
    if !installation.parent()?.parent()?.ends_with("gcc") {
        return None;
    }
    directories.extend([prefix.join("bin"), prefix.join(target).join("bin")]);
    Some(
        directories.iter().filter_map(|directory| surroundings.directory.join(directory).canonicalize().ok()).collect(),
    )
}

/// The command of the clang that has run the stand-in, itself or through its linker wrapper, as `/proc` shows it.
/// `None` if `process` is neither.
fn clang_above(process: u32, surroundings: &Surroundings) -> Option<HostCommand> {
    let home = PathBuf::from(format!("/proc/{process}"));
    let executable = home.join("exe").read_link().ok()?;
    let name = executable.file_name()?.to_str()?;
    if name.starts_with("clang-linker-wrapper") {
        let status = fs::read_to_string(home.join("status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
        return clang_above(parent, surroundings);
    }
    if !CLANGS.iter().any(|start| name.starts_with(start)) {
        return None;
    }
    let line = fs::read(home.join("cmdline")).ok()?;
    let words = line.strip_suffix(b"\0")?.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
    let mut words = Vec::from_iter(words);
    // A -B of the stand-ins would lead to them again.
    for word in words.iter_mut().filter(|word| stand_in_names::holds_stand_ins(word.as_ref())) {
        word.push("/none");
    }
    // The name by which it was called tells clang its target and its directory, if that name leads to it at all.
    let called = if words[0].as_bytes().contains(&b'/') {
        Some(surroundings.directory.join(&words[0]))
    } else {
        search(surroundings, "PATH", words[0].to_str()?)
    };
    let program = called.filter(|path| path.canonicalize().is_ok_and(|path| path == executable)).unwrap_or(executable);
    Some(HostCommand::new(HostTool::Compiler, program, &words[1..], surroundings.clone()))
}

/// The linker in the commands that a driver lists for `-###`. `None` if it is no clang.
pub fn in_clangs_commands(driver: &HostCommand, workers: &Workers) -> Result<Option<PathBuf>> {
    let name = driver.name();
    let file = name.rsplit('/').next().unwrap_or_default();
    if !file.contains("clang") && ["gcc", "g++", "gfortran"].iter().any(|gnu| file.contains(gnu)) {
        return Ok(None);
    }
    let listing = driver.without_launchers().preceded_by([OsString::from("-###")]).to_run();
    let Some(finished) = process::if_started(process::run_with(listing, None, &|| workers.check_cancelled()))? else {
        return Ok(None);
    };
    if finished.is_failure() || !finished.output.contains("\nInstalledDir: ") {
        return Ok(None);
    }
    // Each command is a line of quoted words, and the last is the link. A wrapper names its linker in an option.
    let link = finished.output.lines().rfind(|line| line.starts_with(" \"")).and_then(shlex::split).unwrap_or_default();
    let wrapped = link.iter().find_map(|word| word.strip_prefix("--linker-path="));
    Ok(wrapped.or(link.first().map(String::as_str)).map(PathBuf::from).filter(|path| is_real(path)))
}
