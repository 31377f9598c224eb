//! The whole device-link step: a link for each target, one fatbin, and the host object that registers it.

use std::collections::VecDeque;
use std::path::PathBuf;

use foldhash::HashSet;

use super::delivery::PendingOutput;
use super::shared_by_targets::SharedByTargets;
use super::state::Pipeline;
use super::{Delivery, Settings};
use crate::foundations::diagnostics::{Problem, Report, Result, lossy};
use crate::foundations::outcome::OutputKind;
use crate::foundations::workers::Workers;
use crate::linking::config::{Config, WholeStep};
use crate::linking::input::SharedFiles;
use crate::linking::output::fatbin::Fatbin;
use crate::linking::output::file::PendingFile;
use crate::linking::output::host_object::{self, FATBIN_OFFSET, Registration};
use crate::linking::output::registration;

/// Runs the `links` in turn, and then writes the outputs that they share: the registration file, the map, the fatbin
/// and the host object, as far as each is asked for. It commits all files at the end.
pub fn run(
    links: &[Config],
    whole_step: &WholeStep,
    settings: &Settings,
    workers: &Workers,
    report: &mut Report,
    delivery: &mut Delivery,
) -> Result<()> {
    let machine =
        whole_step.host_object.as_ref().map(|_| host_object::machine(links[0].inputs.host_machine)).transpose()?;
    let fatbin = whole_step.fatbin.as_ref().map(|name| delivery.begin(name)).transpose()?;
    // In nvcc's place, the object replaces a link to another file, as the assembler's output would.
    let is_nvccs = settings.shadow.stands_in_for_nvcc;
    let begin = |name: &PathBuf| if is_nvccs { PendingFile::replacing_links(name) } else { delivery.begin(name) };
    let object = whole_step.host_object.as_ref().map(begin).transpose()?;
    // The fatbin is drawn into its own file, and into the object at a fixed place.
    let homes = fatbin.iter().map(|file| (file, 0)).chain(object.iter().map(|file| (file, FATBIN_OFFSET)));
    let shared_files = (links.len() > 1).then(SharedFiles::default);
    let mut step = SharedByTargets {
        whole_step,
        fatbin: Fatbin::new(whole_step, homes.collect()),
        shared_files,
        ids: Vec::new(),
        digests: Default::default(),
        later_links: &[],
        compiled_ahead: VecDeque::new(),
    };
    for (config, count) in links.iter().zip(1..) {
        if links.len() > 1 {
            report.policy.target = Some(config.target_name());
        }
        step.later_links = &links[count..];
        Pipeline::new(config, settings, workers, report, delivery, Some(&mut step)).run()?;
    }
    if let Some(name) = &links[0].outputs.registration {
        delivery.add(OutputKind::Registration, name, &registration::text(&step.ids), workers)?;
    }
    delivery.write_gathered_maps(&links[0].outputs)?;
    let size = step.fatbin.finish(workers)?;
    if let Some((file, machine)) = object.as_ref().zip(machine) {
        let modules = Registration {
            ids: &step.ids,
            digests: &String::from_iter(step.digests),
            hides_symbols: whole_step.hides_symbols,
            draws_in_members: whole_step.draws_in_members,
            is_registered_by_table: whole_step.registers_by_table,
        };
        refuse_repeated_ids(modules.ids)?;
        // The fatbin is in the object already, and the rest goes around it.
        let bytes = host_object::around(size, &modules, machine)?;
        let (header, rest) = bytes.split_at(FATBIN_OFFSET as usize);
        file.draw(0, &header, workers)?;
        file.draw(FATBIN_OFFSET + size, &rest, workers)?;
    }
    delivery.files.extend(fatbin.map(|file| PendingOutput { kind: OutputKind::Fatbin, file }));
    delivery.files.extend(object.map(|file| PendingOutput { kind: OutputKind::HostObject, file }));
    delivery.commit(workers)
}

fn refuse_repeated_ids(ids: &[Vec<u8>]) -> Result<()> {
    let mut seen = HashSet::default();
    let Some(id) = ids.iter().find(|&id| !seen.insert(id)) else { return Ok(()) };
    let advice = "an object is named twice, or two were compiled from one source and define no global symbol";
    Err(Problem::RegisteredTwice(lossy(id)).with_note(advice))
}
