//! The stage that turns PTX and LTO IR into modules.

pub mod order;

use super::defaults;
use super::state::Pipeline;
use crate::foundations::diagnostics::Result;
use crate::foundations::sys::conventions;
use crate::linking::compile::{Log, LtoOutcome, Schedule, avoids_fusing};
use crate::linking::config::Config;
use crate::linking::explain;
use crate::linking::input::{Storage, Unit};
use crate::linking::output::reports::times;
use order::{Compilation, Order};

impl<'p> Pipeline<'p, '_, '_> {
    /// Replaces the units' PTX and LTO IR by modules, and reports what the compilers said.
    pub(super) fn compile<'a>(&mut self, units: &mut [Unit<'a>], storage: &'a Storage) -> Result<LtoOutcome<'a>> {
        self.report.policy.stand_in = explain::lto_stand_in(units);
        self.avoids_fusing = avoids_fusing(self.config, units);
        let Compilation { products, diagnostics, log } = self.compilation(units)?;
        self.report.adopt(diagnostics);
        self.show_log(&log);
        self.compile_times = log.phases;
        let outcome = products?.install(units, storage);
        self.phases.end("compile");
        self.is_thin = matches!(outcome, Ok(LtoOutcome::ThinModules));
        outcome
    }

    /// Adds the compilers' messages to the outcome, and reports the jobs' times and reuse if the options ask for them.
    fn show_log(&mut self, log: &Log) {
        if conventions::MESSAGES_GO_TO_STDOUT && self.settings.is_command {
            self.delivery.outcome.stdout += &log.messages;
        } else {
            self.delivery.outcome.stderr += &log.messages;
        }
        if self.config.time_phases {
            self.show_statistics(times::job_lines(&log.records));
        }
        if self.config.verbose && log.has_cache {
            self.show_statistics(times::reuse_lines(&log.records));
        }
    }

    /// The order to compile for `config`, which is this link's or that of another link of its step.
    pub(super) fn order<'c>(&self, config: &'c Config) -> Order<'c>
    where
        'p: 'c,
    {
        let mut policy = self.report.policy.clone();
        policy.target = policy.target.map(|_| config.target_name());
        Order {
            config,
            schedule: Schedule { workers: self.workers, progress: self.settings.progress },
            lent: self.settings.lent,
            cache: defaults::cache(&config.compile.cache, self.settings),
            is_thin: defaults::is_thin(config, self.settings),
            policy,
        }
    }

    /// Returns the compilation of this link's sources. The first link of a step that has sources also compiles those of
    /// the later links, and queues the results. A later link takes its result from that queue if it is there.
    fn compilation(&mut self, units: &[Unit]) -> Result<Compilation> {
        let mut orders = vec![self.order(self.config)];
        // The first link of a step that has something to compile does so for the later ones too.
        let later = self.step.as_ref().map_or(&[][..], |step| step.later_links);
        let is_first = self.step.as_ref().is_some_and(|step| step.compiled_ahead.is_empty());
        if is_first && order::has_sources(units) {
            orders.extend(later.iter().map(|config| self.order(config)));
        }
        let Some(step) = &mut self.step else { return Ok(orders[0].compile(units)) };
        // There are several orders only if this link compiles ahead for later ones.
        if orders.len() > 1 {
            let (memory, maps_files) = (self.settings.inputs, self.settings.map_inputs);
            let inputs = order::Inputs { memory, maps_files, shared_files: step.shared_files.clone() };
            step.compiled_ahead = order::side_by_side(&orders, units, &inputs)?.into();
        }
        // The front of the queue is this link's result, if that was compiled ahead.
        Ok(step.compiled_ahead.pop_front().flatten().unwrap_or_else(|| orders[0].compile(units)))
    }
}
