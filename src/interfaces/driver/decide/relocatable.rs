//! The passes of a `-r` link. Every function stays, and symbols may be undefined.

use super::services::Services;
use crate::foundations::diagnostics::Result;
use crate::interfaces::driver::checks;
use crate::linking::config::{Config, CubinKind};
use crate::linking::dialect::Dialect;
use crate::linking::link::layout::{self, Layout, Subject};
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;
use crate::linking::link::{Linked, liveness, resources};

/// Lays out a `-r` link with all its functions, finds what each kernel needs, and checks the limits on memory.
pub fn decide<'a>(
    config: &Config,
    dialect: Dialect,
    program: Program<'a>,
    Services { workers, report, phases }: Services,
) -> Result<Linked<'a>> {
    let (graph, live) = liveness::analyze(&program, None, liveness::Keep::All);
    checks::recompilation(&dialect, &program, &live, report);
    phases.end("liveness");
    let reach = Reach::new(&graph, &live);
    let pruned = layout::prune(&dialect, &program, &live, workers)?;
    let subject = Subject { dialect: &dialect, program: &program, live: &live, reach: &reach };
    let layout = Layout::relocatable(config, subject, pruned)?;
    checks::fixed_addresses(subject, &layout, CubinKind::Relocatable, report);
    // The output does not have these, but the map shows them.
    let needs = resources::propagate(&dialect, &program, &graph, &live, &reach);
    let linked =
        Linked { dialect, program, graph, live, reach, needs, layout, has_list_of_kernels: !config.use_host_info };
    checks::memory(config, &linked, report);
    phases.end("layout");
    Ok(linked)
}
