//! `--thin-lto`: each module is optimised by itself, with the modules that it calls into.
//!
//! ```text
//! modules -> a survey of each -> jobs -> the PTX of each -> one program -> batches
//! ```
//!
//! A survey is a module's unoptimised PTX. It shows what the module defines and uses, which the IR keeps from us.

mod plan;
mod stitch;
mod survey;

use std::collections::BTreeSet;

use super::reason::{Reason, Undivided};
use super::whole::{NO_KERNEL, PARTIAL, UNOPTIMIZED, uses};
use super::{Divided, Lto, SEPARATOR, distinct_lines, lacks_definitions};
use crate::compile::job::{Compiled, placeholder, with_names};
use crate::diagnostics::Result;
use crate::ptx::{self, Kind, Module, Writer};
use plan::ThinJob;
use survey::Survey;

/// As `?`, for the inner result of a [`Divided`].
macro_rules! or_undivided {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(reason) => return Ok(Err(reason.into())),
        }
    };
}

fn parse_all(texts: &[Compiled]) -> std::result::Result<Vec<Module<'_>>, Reason> {
    texts.iter().map(|text| Ok(ptx::parse(&text.bytes)?)).collect()
}

impl Lto<'_> {
    pub(super) fn compile_thin(&self, on_optimized: &mut dyn FnMut()) -> Divided<Compiled> {
        if self.is_partial || self.modules.len() < 2 {
            return Ok(Err(if self.is_partial { Reason::Partial } else { Reason::OneModule }));
        }
        let sizes = Vec::from_iter(self.modules.iter().map(|module| module.len()));
        let surveyed = or_undivided!(self.run_all("surveying LTO modules", &sizes, &|at| {
            let job = self.job([UNOPTIMIZED, PARTIAL].map(Vec::from), vec![self.modules[at]]);
            self.tools.run("survey of a module", &job, &self.names[at..=at])
        })?);
        let survey = or_undivided!(parse_all(&surveyed).and_then(Survey::new));
        let optimize_all = |jobs: &[ThinJob], known: &[(&ThinJob, &Compiled)]| {
            self.run_all("optimising LTO modules", &Vec::from_iter(jobs.iter().map(|job| job.weight)), &|at| {
                let known = known.iter().find(|(job, _)| **job == jobs[at]);
                known.map_or_else(|| self.optimize(&survey, &jobs[at]), |&(_, ptx)| Ok(ptx.clone()))
            })
        };
        let (mut jobs, mut joined) = survey.plan(self.host.as_ref(), false);
        let again;
        let mut optimized = &or_undivided!(optimize_all(&jobs, &[])?);
        let mut pieces = or_undivided!(parse_all(optimized));
        if pieces.iter().flat_map(|piece| &piece.items).any(|item| !item.addresses.is_empty()) {
            let earlier = jobs;
            (jobs, joined) = survey.plan(self.host.as_ref(), true);
            again = or_undivided!(optimize_all(&jobs, &Vec::from_iter(earlier.iter().zip(optimized)))?);
            optimized = &again;
            pieces = or_undivided!(parse_all(optimized));
        }
        let (program, origins) = or_undivided!(stitch::stitch(&survey, &jobs, &pieces));
        on_optimized();
        let all = Vec::from_iter(0..program.items.len());
        let mut writer = Writer::new(&program, &all, None);
        all.into_iter().for_each(|at| writer.item(at));
        let ptx = writer.finish().0.into_bytes();
        let is_partial = !self.config.compile.force_whole && lacks_definitions(&program);
        let product = match self.config.compile.emit_ptx {
            true => Ok(Compiled { bytes: ptx, messages: String::new() }),
            false => self.assemble(Ok(&program), Some(&origins), is_partial, &ptx),
        };
        self.workers.check_cancelled()?;
        let product = or_undivided!(product.or(Err(Reason::PieceFailed)));
        for (one, other, reason) in joined {
            self.note(Undivided::Modules(placeholder(one), placeholder(other), reason));
        }
        let said: String = optimized.iter().map(|piece| piece.messages.as_str()).collect();
        Ok(Ok(Compiled { messages: distinct_lines(&said) + SEPARATOR + &product.messages, ..product }))
    }

    /// The job is a whole program to the optimiser, in which the host uses the kernels and the pinned variables.
    fn optimize(&self, survey: &Survey, job: &ThinJob) -> Result<Compiled> {
        let items = job.inputs.iter().flat_map(|&at| &survey.modules[at].items);
        let kernels = items.filter(|item| item.kind == Kind::Kernel).map(|item| &*item.name);
        let options = uses(&patterns(&job.kernels, kernels.collect()), &Vec::from_iter(&job.pinned));
        let inputs = job.inputs.iter().map(|&at| self.modules[at]).collect();
        let names = Vec::from_iter(job.inputs.iter().map(|&at| self.names[at]));
        let ptx = self.tools.run("thin job", &self.job(options, inputs), &names)?;
        let numbers = Vec::from_iter(job.inputs.iter().map(|&at| placeholder(at)));
        Ok(Compiled { messages: with_names(&ptx.messages, &numbers), ..ptx })
    }
}

/// Few patterns that match the `wanted` kernels among `all`. The optimiser tries each pattern on each function.
fn patterns(wanted: &[&str], mut all: BTreeSet<&str>) -> Vec<String> {
    wanted.iter().for_each(|name| _ = all.remove(*name));
    let pattern = |&name: &&str| {
        let neighbours = all.range(..name).next_back().into_iter().chain(all.range(name..).next());
        let common =
            neighbours.map(|other| name.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count());
        name.get(..common.max().unwrap_or(0) + 1).map_or(name.into(), |start| format!("{start}*"))
    };
    BTreeSet::from_iter(wanted.iter().map(pattern)).into_iter().chain([NO_KERNEL.into()]).collect()
}
