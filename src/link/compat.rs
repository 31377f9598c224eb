//! Merges `.nv.compat`, which tells the driver on which other GPUs the code may run.

use super::ids::ModuleId;
use super::liveness::Liveness;
use super::program::Program;
use crate::cubin::attribute::{self, Attribute, COMPAT_SPECIFIC, FORM_BYTE, FORM_HALF, FORM_SIZED};
use crate::cubin::note::{BASE_RELEASE, Release};
use crate::cubin::{Arch, Flaw, Module, Part, Plane, Variant, u64_at};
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
/// The sm_100 opcodes that were never seen to bar the fast path to sm_103: integer, memory and control instructions.
#[rustfmt::skip]
const PORTABLE_OPCODES: &[u16] = &[
    0x02, 0x03, 0x05, 0x06, 0x07, 0x0a, 0x0c, 0x10, 0x11, 0x12, 0x13, 0x14, 0x16, 0x19, 0x1b, 0x1c, 0x24, 0x25, 0x26,
    0x27, 0x31, 0x36, 0x3b, 0x46, 0x48, 0x82, 0x86, 0x87, 0x8c, 0x90, 0x91, 0x92, 0x99, 0xa4, 0xa5, 0xbd, 0xbf, 0xca,
    0x100, 0x101, 0x105, 0x106, 0x109, 0x111, 0x112, 0x118, 0x119, 0x11a, 0x11b, 0x11d, 0x141, 0x142, 0x143, 0x144,
    0x145, 0x146, 0x147, 0x148, 0x149, 0x14d, 0x150, 0x155, 0x156, 0x15c, 0x15d, 0x166, 0x180, 0x181, 0x182, 0x183,
    0x184, 0x185, 0x186, 0x187, 0x188, 0x189, 0x18a, 0x18c, 0x18f, 0x192, 0x199, 0x19d, 0x1a1, 0x1a3, 0x1a6, 0x1a9,
    0x1aa, 0x1ab, 0x1ac, 0x1ae, 0x1af, 0x1c3, 0x1c4, 0x1c7,
];
/// The reciprocal, which integer division uses, is portable too: its opcode, and its function in bits 74 to 77.
const RECIPROCAL: (u16, u8) = (0x108, 4);
/// Known, but never passed on.
const DROPPED: [u8; 3] = [1, 4, 10];

pub fn find<'a>(module: &Module<'a>, code: u8) -> Option<Attribute<'a>> {
    attribute::records(module.compat?).find(|found| found.code == code)
}

/// The GPUs on which a module's live code runs without being compiled again; `None` if it has none.
fn fast_path(program: &Program, live: &Liveness, id: ModuleId, arch: Arch) -> Option<u64> {
    let module = &program.modules[id];
    let functions = module
        .functions
        .iter()
        .filter(|function| program.is_chosen(id, function.symbol) && live.has(program.node(id, function.symbol)));
    let mask = find(module, FAST_PATH).and_then(|found| u64_at(found.payload, 0));
    let is_portable = |function| {
        let instructions =
            module.part(function, Plane::Machine, Part::Code).map_or(&[][..], |code| code.data.as_chunks::<16>().0);
        instructions.iter().all(|instruction| {
            let opcode = u16::from_le_bytes([instruction[0], instruction[1]]) & 0x1ff;
            PORTABLE_OPCODES.binary_search(&opcode).is_ok() || (opcode, instruction[9] >> 2 & 0xf) == RECIPROCAL
        })
    };
    // nvlink gets the mask by compiling. The module's covers removed functions too, and CUDA 12 wrote none.
    let count = Some(functions.clone().count()).filter(|&count| count > 0)?;
    let may_be_too_strict = mask.is_none() || mask == Some(1) && count < module.functions.len();
    Some(match arch.sm {
        100 if may_be_too_strict && functions.clone().all(is_portable) => 1 | 1 << 3,
        100 => mask.unwrap_or(1),
        120 => mask.unwrap_or(0x50),
        _ => mask.unwrap_or(0),
    })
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
        let masks = program.modules.ids().filter_map(|id| fast_path(program, live, id, arch));
        let mask = masks.reduce(|one, other| one & other).unwrap_or(0).to_le_bytes();
        Attribute { form: FORM_SIZED, code: FAST_PATH, short: 8, payload: &mask }.write(&mut out);
    }
    Ok(out)
}
