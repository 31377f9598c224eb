//! What the options ask to be told about a link: statistics, the call graph, `--why-live` and the map.

use super::state::Pipeline;
use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::outcome::OutputKind;
use crate::foundations::sys;
use crate::linking::explain::why_live::Inquiry;
use crate::linking::link::Linked;
use crate::linking::output::cubin::FileKind;
use crate::linking::output::reports::{call_graph, map::Map, statistics};

impl Pipeline<'_, '_, '_> {
    /// Makes the reports that are asked for. Only then does an earlier error end the link, since they may explain it.
    pub(super) fn describe(&mut self, file_kind: &dyn FileKind, linked: &Linked) -> Result<()> {
        let config = self.config;
        let outputs = &config.outputs;
        if config.list_modules {
            let lines = linked.program.modules.iter().map(|module| format!("linking '{}'", module.name));
            self.show_statistics(lines);
        }
        if config.verbose {
            self.show_statistics(statistics::lines(file_kind, linked));
        }
        if outputs.dump_call_graph {
            self.delivery.outcome.stderr += &call_graph::text(file_kind, linked);
        }
        for name in &outputs.why_live {
            let answer = Inquiry { program: &linked.program, graph: &linked.graph, live: &linked.live }.by_name(name);
            if answer.is_empty() {
                self.report.warn(Problem::NoSuchSymbol(lossy(name)), Vec::new);
            } else {
                self.delivery.outcome.stdout += &self.report.policy.in_users_terms(answer);
            }
        }
        if let Some(name) = &outputs.dot {
            let graph = call_graph::dot(linked);
            self.delivery.add(OutputKind::Dot, name, &sys::text::with_native_lines(graph.as_ref()), self.workers)?;
        }
        self.deliver_map_if_asked(|| Map::of_link(linked))?;
        self.report.check()
    }

    /// With `--map`, calls `make` and adds its map to the delivery. A step of several targets only gathers it for now.
    pub(super) fn deliver_map_if_asked<'m>(&mut self, make: impl FnOnce() -> Result<Map<'m>>) -> Result<()> {
        let outputs = &self.config.outputs;
        if outputs.map.is_none() {
            return Ok(());
        }
        let mut map = make()?;
        map.libraries = outputs.libraries.clone();
        // The targets of a step share one map file.
        if self.step.as_ref().is_some_and(|step| step.shared_files.is_some()) {
            self.delivery.gather_map(&map, outputs)
        } else {
            self.delivery.add_map(&map, outputs, self.settings.is_command)
        }
    }
}
