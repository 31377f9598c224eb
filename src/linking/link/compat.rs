//! Merges `.nv.compat`, which tells the driver on which other GPUs the code may run.

use super::{Linked, fast_path};
use crate::formats::cubin::attribute::{self, Attribute, Form};
use crate::formats::cubin::compat::{FAST_PATH, Missing, SPECIFIC};
use crate::formats::cubin::{Module, u64_at};
use crate::foundations::target::Variant;
use crate::linking::dialect::Header;

/// The record with this code in a module's `.nv.compat`.
pub fn find<'a>(module: &Module<'a>, code: u8) -> Option<Attribute<'a>> {
    attribute::records(module.compat?).find(|found| found.code == code)
}

/// Merges the modules' `.nv.compat` sections, each record by its rule, and gives the bytes of the output's.
pub fn merge(linked: &Linked) -> Vec<u8> {
    let Linked { dialect, program, .. } = linked;
    // Most modules have the very same section, and merging a value with itself changes nothing.
    let mut distinct: Vec<&Module> =
        program.modules.iter().map(|module| &**module).filter(|module| module.compat.is_some()).collect();
    distinct.dedup_by_key(|module| module.compat);
    let mut merged_records = Vec::new();
    if dialect.header == Header::InfoNote {
        merged_records.push(Attribute::small(Form::Byte, SPECIFIC, (dialect.arch.variant == Variant::Specific).into()));
    }
    for rule in dialect.compat_rules() {
        let values = || distinct.iter().map(|module| find(module, rule.code).map(|found| found.short));
        let merged = match rule.missing {
            Missing::Unwritten => None,
            Missing::Removes if values().any(|value| value.is_none()) => None,
            Missing::Value(default) => values().map(|value| value.unwrap_or(default)).reduce(rule.merge),
            Missing::Ignored | Missing::Removes => values().flatten().reduce(rule.merge),
        };
        merged_records.extend(merged.map(|value| Attribute::small(rule.form, rule.code, value)));
    }
    let mask = fast_path_mask(linked).map(u64::to_le_bytes);
    if let Some(mask) = &mask {
        merged_records.push(Attribute { form: Form::Sized, code: FAST_PATH, short: 8, payload: mask });
    }
    // `SPECIFIC` comes first, and each other record stands where the inputs first have it.
    let input_records = || distinct.iter().flat_map(|module| attribute::records(module.compat.unwrap_or_default()));
    let first_position = |code| input_records().position(|found| found.code == code).unwrap_or(usize::MAX);
    merged_records.sort_by_key(|record| (record.code != SPECIFIC, first_position(record.code)));
    let mut out = Vec::new();
    for record in &merged_records {
        record.write(&mut out);
    }
    out
}

/// The output's fast-path mask: the bits that the masks of all modules have. Where the dialect has a fast path, each
/// module's mask is worked out from its live code. Otherwise only stated masks count, if the dialect merges those.
/// `None` if the output gets no such record.
fn fast_path_mask(Linked { dialect, program, live, .. }: &Linked) -> Option<u64> {
    let stated = |id| find(&program.modules[id], FAST_PATH).and_then(|found| u64_at(found.payload, 0));
    let both = |one, other| one & other;
    match dialect.fast_path {
        Some(usual) => {
            // A mask that was stated for another GPU says nothing about this one.
            let stated_for_target =
                |id| if dialect.arch.is_same_gpu(program.modules[id].arch) { stated(id) } else { None };
            let masks =
                program.modules.ids().filter_map(|id| fast_path::mask(program, live, id, usual, stated_for_target(id)));
            Some(masks.reduce(both).unwrap_or(dialect.empty_fast_path))
        }
        None if dialect.merges_stated_fast_paths => program.modules.ids().filter_map(stated).reduce(both),
        None => None,
    }
}
