//! Merges `.nv.compat`, which tells the driver on which other GPUs the code may run.

use super::fast_path;
use super::liveness::Liveness;
use super::program::Program;
use crate::cubin::attribute::{self, Attribute, COMPAT_SPECIFIC, FORM_BYTE, FORM_HALF, FORM_SIZED};
use crate::cubin::note::{BASE_RELEASE, Release};
use crate::cubin::{Arch, Flaw, Module, Variant, u64_at};
use crate::diagnostics::Result;

pub const ISA_CLASS: u8 = 2;
const FAST_PATH: u8 = 11;

struct Row {
    code: u8,
    form: u8,
    merge: fn(u16, u16) -> u16,
    /// What a module without the attribute counts as in the output of release 13.0, and of later ones.
    missing: [Missing; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Value(u16),
    Ignored,
    /// The output goes without the attribute.
    Removes,
    /// This release never writes the attribute.
    Unwritten,
}

/// The higher class, unless either has none.
fn class(one: u16, other: u16) -> u16 {
    if one == 0 || other == 0 { 0 } else { one.max(other) }
}

fn two_classes(one: u16, other: u16) -> u16 {
    class(one & 3, other & 3) | class(one & !3, other & !3)
}

fn or(one: u16, other: u16) -> u16 {
    one | other
}

#[rustfmt::skip]
const ROWS: &[Row] = {
    use Missing::{Ignored, Removes, Unwritten, Value};
    &[
        Row { code: ISA_CLASS, form: FORM_BYTE, merge: class, missing: [Value(0), Value(0)] },
        Row { code: 3, form: FORM_BYTE, merge: or, missing: [Value(3), Value(3)] },
        Row { code: 5, form: FORM_BYTE, merge: two_classes, missing: [Value(0), Removes] },
        Row { code: 6, form: FORM_BYTE, merge: |_, _| 1, missing: [Value(1), Unwritten] },
        Row { code: 7, form: FORM_HALF, merge: u16::max, missing: [Value(0x100), Ignored] },
        Row { code: 8, form: FORM_BYTE, merge: or, missing: [Ignored, Ignored] },
        Row { code: 12, form: FORM_BYTE, merge: or, missing: [Unwritten, Value(2)] },
        Row { code: 13, form: FORM_HALF, merge: u16::max, missing: [Unwritten, Value(0x100)] },
        Row { code: 14, form: FORM_HALF, merge: u16::max, missing: [Unwritten, Removes] },
        Row { code: 15, form: FORM_BYTE, merge: u16::max, missing: [Unwritten, Removes] },
    ]
};
/// Known, but never passed on.
const DROPPED: [u8; 3] = [1, 4, 10];

pub fn find<'a>(module: &Module<'a>, code: u8) -> Option<Attribute<'a>> {
    attribute::records(module.compat?).find(|found| found.code == code)
}

/// The output's section.
pub fn merge(program: &Program, live: &Liveness, arch: Arch, release: Release) -> Result<Vec<u8>> {
    let is_known = |code| {
        [COMPAT_SPECIFIC, FAST_PATH].contains(&code)
            || DROPPED.contains(&code)
            || ROWS.iter().any(|row| row.code == code)
    };
    // Most modules have the very same section, and merging a value with itself changes nothing.
    let mut distinct: Vec<&Module> =
        program.modules.iter().map(|module| &**module).filter(|module| module.compat.is_some()).collect();
    distinct.dedup_by_key(|module| module.compat);
    for module in &distinct {
        if let Some(unknown) = attribute::records(module.compat.unwrap_or_default()).find(|found| !is_known(found.code))
        {
            return Err(Flaw::Unsupported(format!("compatibility attribute {:#x} is unknown", unknown.code))
                .in_file(&module.name));
        }
    }
    let mut out = Vec::new();
    Attribute::small(FORM_BYTE, COMPAT_SPECIFIC, (arch.variant == Variant::Specific).into()).write(&mut out);
    for row in ROWS {
        let missing = row.missing[usize::from(release > BASE_RELEASE)];
        let values = || distinct.iter().map(|module| find(module, row.code).map(|found| found.short));
        let merged = match missing {
            Missing::Unwritten => None,
            Missing::Removes if values().any(|value| value.is_none()) => None,
            Missing::Value(default) => values().map(|value| value.unwrap_or(default)).reduce(row.merge),
            Missing::Ignored | Missing::Removes => values().flatten().reduce(row.merge),
        };
        merged.into_iter().for_each(|value| Attribute::small(row.form, row.code, value).write(&mut out));
    }
    if arch.has_mercury() || release > BASE_RELEASE {
        let masks = program.modules.ids().filter_map(|id| {
            let stated = find(&program.modules[id], FAST_PATH).and_then(|found| u64_at(found.payload, 0));
            fast_path::mask(program, live, id, arch, stated)
        });
        let mask = masks.reduce(|one, other| one & other).unwrap_or(0).to_le_bytes();
        Attribute { form: FORM_SIZED, code: FAST_PATH, short: 8, payload: &mask }.write(&mut out);
    }
    Ok(out)
}
