//! The tasks that are about host links and finished programs.

mod outlining;

use super::{Delivery, Settings, defaults, whole_step};
use crate::foundations::diagnostics::{Report, Result};
use crate::foundations::options::Parser;
use crate::foundations::outcome::Outcome;
use crate::foundations::workers::Workers;
use crate::linking::config::{self, DeviceLink, HostLink, Task};
use crate::linking::input::{MemoryInput, Storage};
use crate::tools::host_files::gather::HostReader;
use crate::tools::host_link::{self, Context};
use crate::tools::libraries::Uncompiled;
use crate::tools::{check, size};

/// Carries out `--check`, `--size` or `--host-link`, and leaves what it prints in `outcome`.
pub fn run(task: Task, parser: &Parser, settings: &Settings, report: &mut Report, outcome: &mut Outcome) -> Result<()> {
    match task {
        Task::Check(arguments) => {
            let reader = HostReader { storage: &Storage::new(settings.map_inputs), workers: &settings.workers(None) };
            let compile = |images: &[Uncompiled]| outlining::compile(images, &[], parser, settings, reader.workers);
            outcome.stdout = check::run(arguments, settings.inputs, reader, &compile, report)?;
            report.check()
        }
        Task::Size(arguments) => {
            let reader = HostReader { storage: &Storage::new(settings.map_inputs), workers: &settings.workers(None) };
            outcome.stdout = size::run(arguments, settings.inputs, reader, settings.progress)?;
            Ok(())
        }
        Task::HostLink(request) => {
            host_link(parser, &request, settings, &settings.workers(request.threads), report, outcome)
        }
        _ => unreachable!("the driver does the other tasks itself"),
    }
}

/// Runs `--host-link`, and gives it the means to link and to compile device code.
fn host_link(
    parser: &Parser,
    request: &HostLink,
    settings: &Settings,
    workers: &Workers,
    report: &mut Report,
    outcome: &mut Outcome,
) -> Result<()> {
    let mut delivery = Delivery::default();
    let mut link_device = |wanted: &DeviceLink, inputs: &[MemoryInput], report: &mut Report| {
        let (links, whole_step) = config::device_link(parser, wanted);
        // Only what the last device link prints is kept.
        delivery = Delivery::default();
        whole_step::run(&links, &whole_step, &Settings { inputs, ..settings.clone() }, workers, report, &mut delivery)
    };
    let context = Context {
        request,
        workers,
        link_device: &mut link_device,
        compile: &|images, library_paths| outlining::compile(images, library_paths, parser, settings, workers),
        cache: defaults::cache(&request.cache, settings),
        maps_inputs: settings.map_inputs,
        is_command: settings.is_command,
    };
    let result = host_link::run(context, settings.as_linker_in.as_deref(), &settings.shadow, report, outcome);
    // The device link's text goes before the host link's.
    outcome.stdout.insert_str(0, &delivery.outcome.stdout);
    outcome.stderr.insert_str(0, &delivery.outcome.stderr);
    result
}
