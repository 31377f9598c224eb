//! The whole device-link step: a link for each target, one fatbin, and the host object that registers it.

use foldhash::HashSet;

use super::pipeline::Pipeline;
use super::{Delivery, Settings};
use crate::config::{Config, Package};
use crate::diagnostics::{Problem, Report, Result, lossy};
use crate::input::Shelf;
use crate::outcome::OutputKind;
use crate::output::fatbin::Fatbin;
use crate::output::host_object::{self, FATBIN_OFFSET};
use crate::output::registration;
use crate::workers::Workers;

/// What the links of one step share.
pub struct Step<'s> {
    pub package: &'s Package,
    pub fatbin: Fatbin<'s>,
    pub shelf: Option<Shelf>,
    pub ids: Vec<Vec<u8>>,
    pub is_last_link: bool,
}

pub fn run(
    links: &[Config],
    package: &Package,
    settings: &Settings,
    workers: &Workers,
    report: &mut Report,
    delivery: &mut Delivery,
) -> Result<()> {
    let machine =
        package.host_object.as_ref().map(|_| host_object::machine(links[0].inputs.host_machine)).transpose()?;
    let [fatbin, object] =
        [&package.fatbin, &package.host_object].map(|name| name.as_ref().map(|name| delivery.begin(name)).transpose());
    let (fatbin, object) = (fatbin?, object?);
    let homes = fatbin.iter().map(|draft| (draft, 0)).chain(object.iter().map(|draft| (draft, FATBIN_OFFSET)));
    let shelf = (links.len() > 1).then(Shelf::default);
    let mut step =
        Step { package, fatbin: Fatbin::new(package, homes.collect()), shelf, ids: Vec::new(), is_last_link: false };
    for (config, count) in links.iter().zip(1..) {
        if links.len() > 1 {
            report.policy.target = Some(config.target_name());
        }
        step.is_last_link = count == links.len();
        Pipeline::new(config, settings, workers, report, delivery, Some(&mut step)).run()?;
    }
    if let Some(name) = &links[0].outputs.registration {
        delivery.add(OutputKind::Registration, name, &registration::text(&step.ids), workers)?;
    }
    let size = step.fatbin.finish(workers)?;
    if let Some((draft, machine)) = object.as_ref().zip(machine) {
        let mut seen = HashSet::default();
        if let Some(id) = step.ids.iter().find(|&id| !seen.insert(id)) {
            let advice = "an object is named twice, or two were compiled from one source and define no global symbol";
            return Err(Problem::RegisteredTwice(lossy(id)).with_note(advice));
        }
        let bytes = host_object::around(size, &step.ids, machine, package.hides_symbols)?;
        let (header, rest) = bytes.split_at(FATBIN_OFFSET as usize);
        draft.draw(0, &header, workers)?;
        draft.draw(FATBIN_OFFSET + size, &rest, workers)?;
    }
    delivery.drafts.extend(fatbin.map(|draft| (OutputKind::Fatbin, draft)));
    delivery.drafts.extend(object.map(|draft| (OutputKind::HostObject, draft)));
    delivery.commit(workers)
}
