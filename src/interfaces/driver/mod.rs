//! Carries out what a parsed command line asks for. The Rust API, the C API and the command all come here.

mod borrow;
mod checks;
mod comparison;
mod compile;
mod decide;
mod defaults;
mod delivery;
#[cfg_attr(not(target_os = "linux"), path = "no_host_tasks.rs")]
mod host_tasks;
mod maps;
mod phases;
mod pipeline;
mod plan;
mod read;
mod release;
mod reports;
mod resolve;
mod settings;
mod shared_by_targets;
mod state;
mod whole_step;
mod write;

pub use settings::{Goal, Settings};

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::formats::cubin::note::TOOL_BUILD;
use crate::foundations::diagnostics::{Diagnostic, Problem, Report, Result, Severity, Stop};
use crate::foundations::options::{ParseError, Parser};
use crate::foundations::outcome::{Outcome, OutputKind};
use crate::foundations::target::Release;
use crate::linking::config::{self, InMemory, Task};
use crate::linking::explain;
use crate::linking::output::host_script;
use crate::tools::shadow;
use delivery::Delivery;
use state::Pipeline;

/// Runs the command line in `parser`, whose parsing ended with `failure` if it failed. Never unwinds.
pub fn run(
    parser: &Parser,
    failure: Option<&ParseError>,
    settings: &Settings,
    observer: &mut dyn FnMut(&Diagnostic),
) -> Outcome {
    let mut report = Report::new(&parser.program_name(), observer);
    let mut delivery = Delivery { in_memory: settings.in_memory, ..Delivery::default() };
    let work = || {
        check_parsing(parser, failure, settings, &mut report)?;
        perform(parser, settings, &mut report, &mut delivery)
    };
    let result =
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(internal_error(&*panic, parser, settings)));
    if let Err(stop) = result {
        report.add_stop(stop);
        delivery.outcome.outputs.clear();
    }
    // A host link that has failed has set a status of its own.
    let exit_code = match delivery.outcome.exit_code {
        0 => exit_code_for(&report.diagnostics),
        of_host_link => of_host_link,
    };
    Outcome { exit_code, diagnostics: report.diagnostics, ..delivery.outcome }
}

/// The status with which nvlink exits after these messages.
fn exit_code_for(diagnostics: &[Diagnostic]) -> u8 {
    match diagnostics.iter().map(|diagnostic| diagnostic.severity).max() {
        Some(Severity::Fatal) => 1,
        Some(Severity::Error) => 255,
        _ => 0,
    }
}

/// Warns of repeated options, and then fails on a target that the release lacks, or else on the parser's `failure`.
fn check_parsing(
    parser: &Parser,
    failure: Option<&ParseError>,
    settings: &Settings,
    report: &mut Report,
) -> Result<()> {
    let absent_target = release::absent_target(parser, settings);
    // nvlink stops at a target that it lacks, so it warns only of the repeated options before that.
    for again in &parser.redefined {
        if absent_target.as_ref().is_none_or(|target| again.position < target.position) {
            report.warn(Problem::Redefined(again.option.clone()), Vec::new);
        }
    }
    if let Some(target) = absent_target {
        return Err(target.error);
    }
    if let Some(error) = failure {
        return Err(Stop::Fatal(Box::new(Problem::Options(error.clone())), explain::options::notes(parser, error)));
    }
    Ok(())
}

/// Turns a panic into an error, or with `--trap-into-debugger` aborts the command.
fn internal_error(panic: &(dyn Any + Send), parser: &Parser, settings: &Settings) -> Stop {
    if settings.is_command && parser.entry("trap-into-debugger").is_some_and(|entry| entry.specified) {
        std::process::abort();
    }
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Problem::Internal(text.unwrap_or("unknown cause").into())
        .with_note("this is a fault in nvlink-rs; please report it")
}

/// Finds out which task the command line asks for, and does it.
fn perform(parser: &Parser, settings: &Settings, report: &mut Report, delivery: &mut Delivery) -> Result<()> {
    let workers = |threads| settings.workers(threads);
    let presumed_release = || release::presumed(parser, settings);
    let memory = InMemory { inputs: !settings.inputs.is_empty(), outputs: settings.in_memory };
    let task = config::read(parser, memory, &presumed_release, report)?;
    if let Goal::CheckOptions(show) = settings.goal {
        show(&task);
        return Ok(());
    }
    if !settings.shadow.stands_in_for_nvcc && !matches!(task, Task::ShadowToolkit(_)) {
        settings.shadow.check().map_err(Problem::StaleShadow)?;
    }
    // A task either returns from here, or gives the text for standard output.
    let text = match task {
        Task::Link(mut config) => {
            config.inputs.borrows_code = !settings.is_command;
            return Pipeline::new(&config, settings, &workers(config.threads), report, delivery, None).run();
        }
        Task::WholeStep(mut links, whole_step) => {
            for config in &mut links {
                config.inputs.borrows_code = !settings.is_command;
            }
            return whole_step::run(&links, &whole_step, settings, &workers(links[0].threads), report, delivery);
        }
        Task::Check(_) | Task::Size(_) | Task::HostLink(_) => {
            return host_tasks::run(task, parser, settings, report, &mut delivery.outcome);
        }
        Task::Help => format!(
            "\nUsage  : {} [options] <objects>\n\nOptions\n=======\n\n{}",
            report.policy.tool,
            parser.help(true)
        ),
        Task::Version => format!(
            "{}: nvlink-rs {}, an open CUDA device linker\n{}\n{TOOL_BUILD}\n",
            report.policy.tool,
            crate::foundations::version::VERSION,
            config::named_release(parser).or(settings.shadow.release).unwrap_or(Release::DEFAULT).banner()
        ),
        Task::ShadowToolkit(request) => {
            let linker = if settings.is_command { std::env::current_exe().ok() } else { None };
            let linker =
                linker.ok_or_else(|| Problem::Shadow("only the nvlink-rs command can stand in for nvlink".into()))?;
            shadow::make(&request, &linker, &workers(None))?
        }
        Task::HostScript(request) => {
            let script = host_script::text(&request, &workers(None))?;
            match &request.output {
                Some(name) => {
                    delivery.add(OutputKind::HostScript, name, &script, &workers(None))?;
                    return delivery.commit(&workers(None));
                }
                None => script,
            }
        }
    };
    delivery.outcome.stdout = text;
    Ok(())
}
