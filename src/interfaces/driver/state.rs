//! What all the stages of one link share. Each stage adds its own methods, in the file of its name.

use super::delivery::Delivery;
use super::phases::Phases;
use super::settings::Settings;
use super::shared_by_targets::SharedByTargets;
use crate::foundations::diagnostics::{Problem, Report};
use crate::foundations::workers::Workers;
use crate::linking::compile::TimedPhase;
use crate::linking::config::Config;
use crate::tools::reference::Reference;

pub struct Pipeline<'p, 'o, 's> {
    pub config: &'p Config,
    pub settings: &'p Settings<'p>,
    pub workers: &'p Workers<'p>,
    pub report: &'p mut Report<'o>,
    pub delivery: &'p mut Delivery,
    pub phases: Phases,
    /// `None` unless the link is one of a whole step.
    pub step: Option<&'p mut SharedByTargets<'s>>,
    pub reference: Option<Reference>,
    /// LTO heeds `-fmad=false` where nvlink would not.
    pub avoids_fusing: bool,
    /// Thin LTO has made the modules.
    pub is_thin: bool,
    pub compile_times: Vec<TimedPhase>,
}

impl<'p, 'o, 's> Pipeline<'p, 'o, 's> {
    pub fn new(
        config: &'p Config,
        settings: &'p Settings,
        workers: &'p Workers,
        report: &'p mut Report<'o>,
        delivery: &'p mut Delivery,
        step: Option<&'p mut SharedByTargets<'s>>,
    ) -> Self {
        Pipeline {
            config,
            settings,
            workers,
            report,
            delivery,
            phases: Phases::start(),
            step,
            reference: None,
            avoids_fusing: false,
            is_thin: false,
            compile_times: Vec::new(),
        }
    }

    pub fn show_statistics(&mut self, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            self.report.info(Problem::Statistics(line));
        }
    }

    /// Frees `value`, unless the process is about to end and can do that faster.
    pub fn discard<T>(&self, value: T) {
        let is_last = self.settings.is_command && self.step.as_ref().is_none_or(|step| step.later_links.is_empty());
        if is_last { std::mem::forget(value) } else { drop(value) }
    }
}
