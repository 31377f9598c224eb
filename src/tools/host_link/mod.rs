//! `--host-link`: runs a command, and gives each host link in it the device link that it needs.
//!
//! Compiler drivers are led to a stand-in for their linker. It finds the real one, and `link` does the rest with a
//! linker's command line. The command's stand-ins are the command itself. A library's pass their calls to it.

mod archive;
mod attempt;
mod call;
mod context;
mod device;
mod handing;
mod joining;
mod link;
mod members;
mod mending;
mod nvcc;
mod real_linker;
mod receipt;
mod relay;
mod slim;
mod stand_ins;
mod streams;
mod targets;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::foundations::diagnostics::{Problem, Report, Result};
use crate::foundations::outcome::Outcome;
use crate::tools::host_files::command::{HostCommand, HostTool};
use crate::tools::host_files::signs;
use crate::tools::host_files::stand_in_names::{self, ORDERS, REAL_LINKER, RECEIPT};
use crate::tools::host_files::surroundings::Surroundings;
use crate::tools::host_files::survey::Survey;
use crate::tools::host_files::watched::Watched;
use crate::tools::shadow::Shadow;
pub use call::LinkerCall;
use call::Orders;
pub use context::Context;
use context::Streams;
use receipt::Receipt;
pub use receipt::sign as sign_receipt;
use relay::Relay;
use stand_ins::StandIns;

/// With these, clang can take a linker that does not lie in the stand-ins' way.
const CLANGS_OWN_CHOICES: [&str; 5] = ["--ld-path", "-fuse-ld=/", "-B", "--prefix", "--config"];

/// Carries out `--host-link`: links at once if the command is a linker, and else runs it with stand-ins for its linker.
/// With `as_linker_in`, the command is the linker for which this process stands in, and runs in that directory.
pub fn run(
    mut context: Context,
    as_linker_in: Option<&Path>,
    shadow: &Shadow,
    report: &mut Report,
    outcome: &mut Outcome,
) -> Result<()> {
    let words = &context.request.command;
    let taken_as = |tool| HostCommand::new(tool, &words[0], &words[1..], Surroundings::default());
    let mut command = match as_linker_in {
        Some(_) => taken_as(HostTool::Linker),
        None => HostCommand::recognise(words).unwrap_or_else(|| taken_as(HostTool::Other)),
    };
    command.surroundings.directory = as_linker_in.map(Path::to_owned).unwrap_or_default();
    stand_in_names::leave(&mut command.surroundings);
    if command.tool == HostTool::Linker {
        link::run(&mut context, &command, report, outcome)?;
    } else {
        run_above_stand_ins(&mut context, &command, shadow, report, outcome)?;
    }
    if outcome.exit_code != 0 && !context.is_command {
        report.error(Problem::HostLinkFailed, || vec![outcome.stderr.trim_end().into()]);
    }
    Ok(())
}

/// Runs a driver or a whole build with the stand-ins in place of its linker. If a link has run none of them, its output
/// is examined. If a stand-in has failed a driver's link, the stand-in's status becomes the exit code.
fn run_above_stand_ins(
    context: &mut Context,
    command: &HostCommand,
    shadow: &Shadow,
    report: &mut Report,
    outcome: &mut Outcome,
) -> Result<()> {
    let is_link = command.tool == HostTool::Compiler && command.is_link()?;
    let relay = if context.is_command { None } else { Some(Relay::new()?) };
    let stand_ins = match &relay {
        Some(relay) => StandIns::for_one_run(&relay.script()?)?,
        None => StandIns::of_this_program()?,
    };
    let mut led = command.clone();
    stand_in_names::enter(&mut led.surroundings, &stand_ins.directory);
    if is_link {
        overrule_clang(command, &mut led, &stand_ins, context)?;
    }
    let receipt = Receipt::new()?;
    let output = if is_link { Some(Watched::new(Survey::output_of(command)?)) } else { None };
    match &relay {
        Some(relay) => relay.serve(&led, context, &receipt, report, outcome)?,
        None => {
            led.surroundings.set(ORDERS, Orders::new(&context.request.options, shadow).encoded());
            if is_link || command.tool == HostTool::Nvcc {
                led.surroundings.set(RECEIPT, receipt.path());
            }
            context.execute(&led, Streams::Inherited, outcome)?;
        }
    }
    match (receipt.status(), output) {
        (None, Some(output)) => after_passing_by(context, command, &output, &stand_ins, report, outcome),
        // A driver gives its own status for any failure of its linker.
        (Some(status @ 1..), _) if outcome.exit_code != 0 && command.tool != HostTool::Other => {
            outcome.exit_code = status;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Where the options of `command` may lead clang past the stand-ins, adds an `--ld-path` of a stand-in to `led`, and
/// names the linker that clang would have run in the environment of `led`.
fn overrule_clang(command: &HostCommand, led: &mut HostCommand, stand_ins: &StandIns, context: &Context) -> Result<()> {
    let is_choice =
        |word: &OsString| CLANGS_OWN_CHOICES.iter().any(|start| word.as_bytes().starts_with(start.as_bytes()));
    if !command.words()?.iter().any(is_choice) {
        return Ok(());
    }
    if let Some(linker) = real_linker::in_clangs_commands(command, context.workers)? {
        led.arguments.push(OsString::from_iter(["--ld-path=".as_ref(), stand_ins.named_like(&linker).as_os_str()]));
        led.surroundings.set(REAL_LINKER, linker);
    }
    Ok(())
}

/// Reports that a driver has linked device code without running a stand-in. That is an error if the output is wrong, a
/// warning if the link failed or was to be slim, and else passes in silence.
fn after_passing_by(
    context: &Context,
    command: &HostCommand,
    output: &Watched,
    stand_ins: &StandIns,
    report: &mut Report,
    outcome: &mut Outcome,
) -> Result<()> {
    let survey = Survey::of(command)?;
    let is_written = output.is_written();
    let may_shrink = || context.slim_for(&survey).is_some_and(|slim| slim::may_shrink(&survey.output, slim));
    let has_device_code =
        survey.has_device_code || is_written && (signs::has_device_code(&survey.output) || may_shrink());
    // Either the link had no work for us, or the driver succeeded without writing an output.
    if !has_device_code || survey.is_relocatable() || context.defers(&survey) || outcome.exit_code == 0 && !is_written {
        return Ok(());
    }
    let passed_by = || Problem::PassedBy(command.name());
    let mut cure = format!(
        "it takes its linker from a fixed place, or it stopped before the link; put nvlink-rs --host-link before the linker's own command, which {} -v shows",
        command.name()
    );
    if context.is_command {
        cure += &format!(", or give the driver -B {}", stand_ins.directory.display());
    }
    if outcome.exit_code != 0 {
        report.warn(passed_by(), || vec![cure]);
    } else if link::examine_alone(context, &survey.output, report).is_err() {
        report.error(passed_by(), || vec![cure]);
    } else if context.slim_for(&survey).is_some() {
        report.warn(passed_by(), || vec!["so the output is not slim".into(), cure]);
    }
    Ok(())
}
