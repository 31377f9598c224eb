//! The passes of a final link, from resolved symbols to every decision.

use super::services::Services;
use crate::foundations::diagnostics::Result;
use crate::interfaces::driver::checks;
use crate::linking::config::{Config, CubinKind};
use crate::linking::dialect::Dialect;
use crate::linking::explain::why_live::Inquiry;
use crate::linking::input::{HostUses, MemoryInput};
use crate::linking::link::layout::{self, Layout, Subject};
use crate::linking::link::liveness::Keep;
use crate::linking::link::patterns::Patterns;
use crate::linking::link::program::Program;
use crate::linking::link::reach::Reach;
use crate::linking::link::{Linked, liveness, resources};

/// Finds what is live in a final link and what each kernel needs, lays out memory, and reports what is undefined or
/// over a limit.
pub fn decide<'a>(
    config: &Config,
    memory: &[MemoryInput],
    dialect: Dialect,
    program: Program<'a>,
    host_uses: Option<HostUses>,
    Services { workers, report, phases }: Services,
) -> Result<Linked<'a>> {
    // Without `host_uses`, this holds if the options have switched the host's information off.
    let has_list_of_kernels = host_uses.as_ref().map_or(!config.use_host_info, |host_uses| host_uses.is_list);
    let launched: Option<Patterns> = host_uses.map(|host_uses| host_uses.kernels.into_iter().collect());
    let keep = if config.debug_requested {
        Keep::All
    } else if config.preserve_relocations {
        Keep::Code
    } else {
        Keep::Reached
    };
    let (graph, live) = liveness::analyze(&program, launched.as_ref(), keep);
    checks::undefined(config, memory, Inquiry { program: &program, graph: &graph, live: &live }, report);
    checks::recompilation(&dialect, &program, &live, report);
    phases.end("liveness");
    let reach = Reach::new(&graph, &live);
    let pruned = layout::prune(&dialect, &program, &live, workers)?;
    let subject = Subject { dialect: &dialect, program: &program, live: &live, reach: &reach };
    let (layout, needs) = workers.join(
        program.is_large(),
        || Layout::executable(config, subject, pruned),
        || resources::propagate(&dialect, &program, &graph, &live, &reach),
    );
    let layout = layout?;
    checks::fixed_addresses(subject, &layout, CubinKind::Executable, report);
    let linked = Linked { dialect, program, graph, live, reach, needs, layout, has_list_of_kernels };
    checks::memory(config, &linked, report);
    checks::slots(&linked)?;
    checks::calls(config, &linked, report);
    phases.end("layout");
    Ok(linked)
}
