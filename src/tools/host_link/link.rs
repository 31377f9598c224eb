//! One host link, given as a linker's command line: survey, trial, device link, real link, and a check of the output.

use std::ffi::OsString;
use std::path::Path;

use super::context::{Context, Streams};
use super::device::{DeviceLinker, Preparation};
use super::handing::{self, Handed};
use super::mending::{Mending, SideOutputs};
use super::slim::{self, Slimmed};
use super::{nvcc, streams};
use crate::foundations::diagnostics::{Problem, Report, Result, Stop};
use crate::foundations::outcome::Outcome;
use crate::linking::input::{SharedFiles, Storage};
use crate::tools::check;
use crate::tools::host_files::command::HostCommand;
use crate::tools::host_files::file::{File, FilePlace, Kind, is_host_file};
use crate::tools::host_files::gather::HostReader;
use crate::tools::host_files::survey::Survey;
use crate::tools::host_files::watched::Watched;
use crate::tools::host_files::{scratch, signs, trial};
use crate::tools::libraries::is_named;

struct Link<'l, 'c, 'a> {
    context: &'l mut Context<'c>,
    linker: &'l HostCommand,
    survey: &'l Survey,
    reader: HostReader<'c, 'a>,
    scratch: &'l Path,
    /// The link has run as it was given, and succeeded.
    has_run: bool,
}

/// Runs one host link, with a device link if it needs one.
pub fn run(context: &mut Context, linker: &HostCommand, report: &mut Report, outcome: &mut Outcome) -> Result<()> {
    // A library has no streams of its own.
    let saved = if context.is_command { streams::save(linker)? } else { None };
    let linker = saved.as_ref().map_or(linker, |saved| &saved.command);
    let survey = Survey::of(linker)?;
    // More modules may follow a -r link, and nvcc -nodlink leaves a library's device link to the program.
    if survey.is_relocatable() || survey.is_shared() && nvcc::is_nodlink(linker, &survey) {
        return context.execute(linker, Streams::Inherited, outcome);
    }
    let slim = context.slim_for(&survey);
    let will_shrink = slim.is_some_and(|slim| slim.touches_every_module()) && survey.names_cuda_runtime();
    // A link that seems to need nothing of ours runs as it was given, and its output shows whether that was right.
    let has_run = !survey.has_device_code && !will_shrink;
    if has_run {
        let output = Watched::new(&survey.output);
        context.execute(linker, Streams::Inherited, outcome)?;
        if outcome.exit_code != 0 || !output.is_written() {
            return Ok(());
        }
        if !signs::has_device_code(&survey.output) && !slim.is_some_and(|slim| slim::may_shrink(&survey.output, slim)) {
            return Ok(());
        }
    }
    // The trials read each file once between them.
    let storage = Storage::new(context.maps_inputs).sharing(Some(SharedFiles::default()));
    let (reader, scratch) = (HostReader { storage: &storage, workers: context.workers }, scratch::directory()?);
    let link = Link { context, linker, survey: &survey, reader, scratch: scratch.path(), has_run };
    link.run(report, outcome).inspect_err(|_| remove(&survey.output))
}

/// Removes the output, as a linker does when it fails.
fn remove(output: &Path) {
    if output.is_file() {
        let _ = std::fs::remove_file(output);
    }
}

impl<'a> Link<'_, '_, 'a> {
    /// Tries the link, makes its device link, runs it for real, and examines its output.
    fn run(self, report: &mut Report, outcome: &mut Outcome) -> Result<()> {
        let tried = trial::run(self.linker, self.reader.workers)?;
        if tried.taken.is_empty() {
            return self.without_knowing_inputs(tried.failure.as_deref(), report, outcome);
        }
        let host_files = self.reader.traced_with_needed(&tried, &self.survey.directories)?;
        drop(tried);
        let stays_apart =
            self.context.request.keep_apart.iter().any(|name| is_named(&self.survey.library_name(), name));
        check::examine_inputs(&host_files, stays_apart, self.reader, report)?;
        let (linker, survey, reader, scratch) = (self.linker, self.survey, self.reader, self.scratch);
        let mut preparation =
            DeviceLinker { context: self.context, linker, survey, reader, scratch }.prepare(host_files, report)?;
        let handed = handing::hand(
            &mut preparation.host_files,
            &preparation.handed,
            &preparation.additions.insertions,
            linker,
            survey,
            scratch,
        )?;
        let objects = preparation.additions.paths().into_iter().map(OsString::from);
        let whole = handed.command.preceded_by(objects.chain(preparation.additions.options.clone()));
        self.link_for_real(&whole, &preparation, &handed, report, outcome)?;
        if outcome.exit_code != 0 {
            let has_device_code = |file: &File| {
                !file.modules.is_empty() || !file.covered.is_empty() || file.is_hidden_by_lto || file.lacks_fatbin()
            };
            if preparation.host_files.used.iter().any(has_device_code) {
                check::explain_failure(&whole, reader, report)?;
            }
            return Ok(());
        }
        // An output that leaves its device link to the program is not examined.
        if self.context.defers(survey)
            || preparation.additions.device_code.is_empty() && nvcc::is_nodlink(linker, survey)
        {
            return Ok(());
        }
        examine(&survey.output, preparation.host_files.take_libraries(), reader, report)
    }

    /// Handles a trial that named no input, by running the link as it was given unless it has run. It accepts a link
    /// that writes nothing, an output that passes the check, and a failure that is the command's own. Otherwise it
    /// fails, since the linker is too old. `words` is the trial's complaint.
    fn without_knowing_inputs(&self, words: Option<&str>, report: &mut Report, outcome: &mut Outcome) -> Result<()> {
        let output = Watched::new(&self.survey.output);
        if !self.has_run {
            self.context.execute(self.linker, Streams::Inherited, outcome)?;
        }
        if outcome.exit_code == 0 && !self.has_run && !output.is_written() {
            return Ok(());
        }
        if outcome.exit_code == 0 && examine(&self.survey.output, Vec::new(), self.reader, report).is_ok() {
            if self.slims() {
                let output = self.survey.output.display().to_string();
                report.warn(Problem::NotSlimmed(output, "the linker does not tell its inputs"), Vec::new);
            }
            return Ok(());
        }
        if outcome.exit_code != 0 && words.is_some_and(|words| !trial::refuses_our_options(words)) {
            // The command itself is wrong, and the linker has said how.
            return Ok(());
        }
        let cause = format!("a trial of the link gave: {}", words.unwrap_or("no name of an input").trim_end());
        let need = "a device link needs GNU ld or gold from binutils 2.35, lld or mold".into();
        Err(Stop::Fatal(Box::new(Problem::HostLinkUnknown(self.linker.name())), vec![cause, need]))
    }

    fn slims(&self) -> bool {
        self.context.slim_for(self.survey).is_some()
    }

    /// Makes the slim copies of the objects, if `--slim` applies and changes anything.
    fn slimmed(&self, preparation: &Preparation<'a>, report: &mut Report) -> Result<Option<Slimmed>> {
        let Some(slim) = self.context.slim_for(self.survey) else { return Ok(None) };
        let (cache, workers) = (self.context.cache.as_ref(), self.reader.workers);
        let order = slim::Order { slim, is_shared: self.survey.is_shared(), cache, workers };
        Slimmed::make(
            &Vec::from_iter(preparation.host_files.objects().chain(&preparation.additions.device_code)),
            &order,
            self.scratch,
            report,
        )
    }

    /// Runs the `whole` command, on slim copies if there are any, and takes our temporary names out of what it writes.
    /// If the linker passes the copies by, it warns and links again without them. A link that we do not change is not
    /// run a second time.
    fn link_for_real(
        &self,
        whole: &HostCommand,
        preparation: &Preparation<'a>,
        handed: &Handed,
        report: &mut Report,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut slimmed = self.slimmed(preparation, report)?;
        let mut made = preparation.additions.paths();
        made.extend(slimmed.iter().filter_map(|slimmed| slimmed.record.clone()));
        let is_unchanged = made.is_empty() && slimmed.is_none() && handed.extracts.is_empty();
        if is_unchanged && !self.has_run {
            self.context.execute(whole, Streams::Inherited, outcome)?;
        } else if !is_unchanged {
            let side_outputs = SideOutputs::before_link(self.survey, &self.linker.surroundings.directory);
            let command = slimmed.as_ref().map_or_else(|| Ok(whole.clone()), |slimmed| slimmed.link(whole))?;
            self.context.execute(&command, Streams::OnlyErrorsInherited, outcome)?;
            if outcome.exit_code == 0
                && slimmed.as_ref().is_some_and(|slimmed| slimmed.was_passed_by(&self.survey.output))
            {
                let cause = "the linker cannot be led to copies of its inputs, as when it is a static program";
                report.warn(Problem::NotSlimmed(self.survey.output.display().to_string(), cause), Vec::new);
                slimmed = None;
                outcome.stdout.clear();
                self.context.execute(whole, Streams::OnlyErrorsInherited, outcome)?;
            }
            // Take the temporary names out of what the linker has printed, and out of its other outputs.
            let lasting_file = preparation.host_files.opened.iter().rfind(|path| !path.starts_with(self.scratch));
            let mending = Mending {
                extracts: &handed.extracts,
                objects: &made,
                lasting_file: lasting_file.unwrap_or(&self.survey.output),
            };
            outcome.stdout = mending.printed(&outcome.stdout);
            side_outputs.mend(&mending)?;
        }
        if self.slims() && self.context.request.verbose {
            report.info(slim::statistics(slimmed.as_ref()));
        }
        Ok(())
    }
}

/// Fails if the output would not register its device code. One that is no ELF file, or a device such as /dev/null, has
/// nothing to examine.
fn examine<'a>(output: &Path, libraries: Vec<File<'a>>, reader: HostReader<'_, 'a>, report: &mut Report) -> Result<()> {
    if !output.is_file() {
        return Ok(());
    }
    let (bytes, name) = (reader.open(output)?.bytes, output.display().to_string());
    if !is_host_file(bytes) {
        return Ok(());
    }
    let file = File::read(&name, bytes, FilePlace::whole(output)).map_err(|flaw| flaw.in_file(&name))?;
    if file.kind == Kind::Object {
        return Ok(());
    }
    let result = check::examine_output(file, libraries, reader, report);
    if let Err(Stop::Failed) = result {
        report.error(Problem::OutputRemoved(name), Vec::new);
    }
    result
}

/// Examines the output of a link in which we had no part, and removes it if it fails.
pub fn examine_alone(context: &Context, output: &Path, report: &mut Report) -> Result<()> {
    let reader = HostReader { storage: &Storage::new(context.maps_inputs), workers: context.workers };
    examine(output, Vec::new(), reader, report).inspect_err(|_| remove(output))
}
