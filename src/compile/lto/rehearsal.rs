//! After an edit, one core optimises one partition and the others would wait. So they optimise slices of its kernels,
//! and compile those into the cache. A slice need not get the code that the partition gets, but a batch is found
//! again only by its text, so a wrong guess costs nothing but the cores' time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Lto;
use super::batches::{self, Batches};
use super::optimize::{Texts, outline};
use super::outline::{Kind, Outline};
use super::partition::{Partition, Plan};
use super::stitch::Names;
use super::survey::Survey;
use crate::diagnostics::Result;

/// One core has the time to optimise and compile one of so many slices.
const SLICES: usize = 4;
/// In bytes of unoptimised PTX. The slices of a lighter partition fill no batch.
const LEAST_WEIGHT: usize = 256 << 10;

impl Lto<'_> {
    pub(super) fn is_worth_rehearsing(&self, edited: &Partition) -> bool {
        let is_heavy = edited.weight >= LEAST_WEIGHT && edited.kernels.len() >= 2 * SLICES;
        is_heavy && self.has_per_kernel_options() && self.tools.runs_ptxas()
    }
}

pub struct Edit<'e, 't> {
    pub lto: &'e Lto<'e>,
    pub survey: &'e Survey<'e>,
    pub plan: &'e Plan<'e>,
    /// The edited one is the first.
    pub partitions: &'e [&'e Partition<'e>],
    pub texts: &'t Texts,
    pub is_over: AtomicBool,
}

impl<'t> Edit<'_, 't> {
    /// The survey of the program, then each partition. `others` gives all of that but the edited one.
    pub fn optimize(
        &self,
        edited: impl FnOnce() -> Result<Outline<'t>>,
        others: &(dyn Fn() -> Result<Vec<Outline<'t>>> + Sync),
    ) -> Result<Vec<Outline<'t>>> {
        let lead = || {
            let outline = edited();
            self.is_over.store(true, Relaxed);
            outline
        };
        let accompany = || {
            let slices = self.slices();
            let (others, sliced) = self.lto.workers.join(true, others, || self.optimize_slices(&slices));
            if let (Ok(others), Ok(sliced)) = (&others, &sliced) {
                let parts = self.partitions.iter().copied().zip(others).skip(1).chain(slices.iter().zip(sliced));
                let program = Names::new(self.survey, &others[0]).stitch(self.plan, parts.collect());
                // It is meant to be cut short, and a true failure comes again.
                let _ = program.map(|program| self.compile(&program));
            }
            others
        };
        let (edited, others) = self.lto.workers.join(true, lead, accompany);
        let mut outlines = others?;
        outlines.insert(1, edited?);
        Ok(outlines)
    }

    /// One for each free core. Batches are filled from the last kernel, so that is where they start. They end
    /// where a batch should, since half of one is of no use.
    fn slices(&self) -> Vec<Partition<'_>> {
        let (edited, count) = (self.partitions[0], self.lto.workers.reserve_helpers(SLICES).count.max(1));
        let (all, leeway) = (&edited.kernels, edited.kernels.len() / SLICES / 4);
        let aim = all.len() * (SLICES - count) / SLICES;
        let end = batches::likeliest_end(all, aim.saturating_sub(leeway)..aim + leeway).filter(|_| aim > 0);
        let taken = &all[end.unwrap_or(aim)..];
        let kernels = taken.rchunks(taken.len().div_ceil(count));
        kernels.map(|kernels| Partition { kernels: kernels.into(), ..edited.clone() }).collect()
    }

    fn optimize_slices(&self, slices: &[Partition]) -> Result<Vec<Outline<'t>>> {
        let (lto, interrupt) = (self.lto, &|| self.lto.check_unless(&self.is_over));
        lto.workers.map(slices.len(), 1, |(), at| {
            let job = interrupt().map(|()| lto.partition_job(self.survey, &slices[at]))?;
            outline(lto.tools.run_under(None, "rehearsed slice", &job, &[], interrupt)?, self.texts)
        })
    }

    /// `program` has slices in the place of the edited partition.
    fn compile(&self, program: &Outline) -> Result<()> {
        let (lto, edited, interrupt) = (self.lto, self.partitions[0], &|| self.lto.check_unless(&self.is_over));
        let is_edited =
            |&at: &usize| (program.items[at].kind, program.items[at].partition) == (Kind::Kernel, edited.modules[0]);
        let has_all = (0..program.items.len()).filter(is_edited).count() == edited.kernels.len();
        let batches = Batches::new(program, true);
        let mut chosen = Vec::from_iter(&batches.list);
        chosen.retain(|batch| batch.items.iter().any(is_edited) && (has_all || !batch.has_room));
        let compile = |(): &mut (), at: usize| {
            let text = interrupt().map(|()| batches.text(chosen[at]))?;
            lto.tools.run("rehearsed batch", &lto.batch_job(&text), &[], interrupt).map(drop)
        };
        lto.workers.map(chosen.len(), 1, compile).map(drop)
    }
}
