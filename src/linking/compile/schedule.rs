//! Runs many compile jobs at once, and shows the progress.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::foundations::diagnostics::Result;
use crate::foundations::workers::Workers;

/// Told what a long compile is doing; empty text means that it is over.
pub type Progress<'p> = &'p (dyn Fn(&str) + Sync);

#[derive(Clone, Copy)]
pub struct Schedule<'s> {
    pub workers: &'s Workers<'s>,
    pub progress: Progress<'s>,
}

impl Schedule<'_> {
    /// The results of `work` in order. The heaviest jobs start first, so that no long one is left for the end.
    pub fn heaviest_first<T: Send>(
        &self,
        doing: &str,
        weights: &[usize],
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut order = Vec::from_iter(0..weights.len());
        order.sort_by_key(|&at| Reverse(weights[at]));
        let started = AtomicUsize::new(0);
        let mut results = self.workers.map_slow(order.len(), |turn| {
            (self.progress)(&format!("{doing} {}/{}", started.fetch_add(1, Relaxed) + 1, order.len()));
            Ok((order[turn], work(order[turn])?))
        })?;
        results.sort_by_key(|&(at, _)| at);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}
