//! The records of `.nv.info` and `.nv.compat`, and what linking does with each kind.

use super::{Checked, Flaw, u32_at};

pub const FORM_FLAG: u8 = 1;
pub const FORM_BYTE: u8 = 2;
pub const FORM_HALF: u8 = 3;
pub const FORM_SIZED: u8 = 4;

pub const EXTERNS: u8 = 0x0f;
pub const FRAME_SIZE: u8 = 0x11;
pub const MIN_STACK_SIZE: u8 = 0x12;
/// The banks that hold the slots of textures and of surfaces.
pub const IMAGE_BANKS: [u8; 2] = [0x15, 0x16];
pub const RESERVED_SHARED_USED: u8 = 0x41;
pub const MAX_REGISTERS: u8 = 0x1b;
pub const CALL_STACK_SIZE: u8 = 0x1e;
pub const MAX_STACK_SIZE: u8 = 0x23;
pub const REGISTERS: u8 = 0x2f;
pub const BARRIERS: u8 = 0x4c;
pub const VRC_INIT_COUNT: u8 = 0x4a;
pub const SPARSE_MMA_MASK: u8 = 0x50;
pub const MERCURY_VERSION: u8 = 0x5f;
/// In `.nv.compat`: the code is for one GPU only.
pub const COMPAT_SPECIFIC: u8 = 9;

/// One record: a form, a code, and either a 16-bit value or that many bytes of payload.
#[derive(Debug, Clone, Copy)]
pub struct Attribute<'a> {
    pub form: u8,
    pub code: u8,
    pub short: u16,
    pub payload: &'a [u8],
}

impl<'a> Attribute<'a> {
    pub fn small(form: u8, code: u8, short: u16) -> Self {
        Attribute { form, code, short, payload: &[] }
    }

    /// The value of a record that holds one number. A flag counts as 1.
    pub fn value(&self) -> u32 {
        match self.form {
            FORM_FLAG => 1,
            FORM_SIZED => self.word(0),
            _ => self.short.into(),
        }
    }

    pub fn word(&self, index: usize) -> u32 {
        u32_at(self.payload, 4 * index).unwrap_or(0)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let [low, high] = self.short.to_le_bytes();
        out.extend_from_slice(&[self.form, self.code, low, high]);
        out.extend_from_slice(self.payload);
    }

    /// Splits off the first record, if it is whole.
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[form, code, low, high], rest) = bytes.split_first_chunk()?;
        let short = u16::from_le_bytes([low, high]);
        let (payload, rest) = rest.split_at_checked(if form == FORM_SIZED { short.into() } else { 0 })?;
        Some((Attribute { form, code, short, payload }, rest))
    }
}

/// The most words that one record holds.
pub const MAX_WORDS: usize = 0xffff / 4;

pub fn write_words(out: &mut Vec<u8>, code: u8, words: &[u32]) {
    for record in words.chunks(MAX_WORDS) {
        Attribute::small(FORM_SIZED, code, 4 * record.len() as u16).write(out);
        record.iter().for_each(|word| out.extend_from_slice(&word.to_le_bytes()));
    }
}

/// The records of a section that [`visit`] has accepted.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Attribute<'_>> {
    std::iter::from_fn(move || {
        let (attribute, rest) = Attribute::split(bytes)?;
        bytes = rest;
        Some(attribute)
    })
}

/// Checks the framing of each record and passes it on.
pub fn visit<'a>(mut bytes: &'a [u8], mut each: impl FnMut(Attribute<'a>) -> Checked<()>) -> Checked<()> {
    while !bytes.is_empty() {
        let (attribute, rest) = Attribute::split(bytes).ok_or("an attribute is cut short")?;
        if !(FORM_FLAG..=FORM_SIZED).contains(&attribute.form) {
            return Err(Flaw::Malformed(format!("attribute {:#x} has the form {}", attribute.code, attribute.form)));
        }
        each(attribute)?;
        bytes = rest;
    }
    Ok(())
}

/// What linking does with an attribute of `.nv.info`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Unknown,
    Copy,
    /// The first word is a symbol's index.
    Symbol,
    /// Every word is a symbol's index.
    Externs,
    /// A kernel gets it from the functions that it reaches, in this form if it has none of its own.
    Inherit(Merge, u8),
}

/// How the values of a kernel and of the functions that it reaches combine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    Max,
    Or,
    /// The largest sum along a chain of calls.
    Deepest,
    /// The sum over the functions, each counted once.
    Sum,
    /// The distinct words of all the lists.
    Union,
    /// As `Union`, and the functions lose theirs.
    Move,
}

const INHERITED: &[(u8, Merge, u8)] = &[
    (0x04, Merge::Or, FORM_FLAG),                  // CTAIDZ_USED
    (CALL_STACK_SIZE, Merge::Deepest, FORM_SIZED), // CRS_STACK_SIZE
    (0x38, Merge::Sum, FORM_HALF),                 // NUM_MBARRIERS
    (RESERVED_SHARED_USED, Merge::Or, FORM_FLAG),
    (VRC_INIT_COUNT, Merge::Max, FORM_BYTE),
    (BARRIERS, Merge::Max, FORM_BYTE),       // NUM_BARRIERS
    (0x4f, Merge::Move, FORM_SIZED),         // AT_ENTRY_FRAGMENTS
    (SPARSE_MMA_MASK, Merge::Or, FORM_HALF), // SPARSE_MMA_MASK
    (0x51, Merge::Or, FORM_FLAG),            // TCGEN05_1CTA_USED
    (0x52, Merge::Or, FORM_FLAG),            // TCGEN05_2CTA_USED
    (0x54, Merge::Or, FORM_FLAG),            // REG_RECONFIG
    (0x62, Merge::Or, FORM_FLAG),            // CLUSTER_LAUNCH_CONTROL_USED
    (0x66, Merge::Union, FORM_SIZED),        // LANGUAGE
    (0x68, Merge::Or, FORM_HALF),            // GRID_ATTRIBUTES
];
const NAME_A_SYMBOL: &[u8] = &[0x02, 0x06, 0x07, 0x08, 0x09, 0x0a, 0x11, 0x12, 0x13, 0x14, 0x23, 0x26, 0x2f, 0x3b];
const LAST_KNOWN: u8 = 0x6d;
/// Gaps in the numbering, and attributes that nvlink rewrites by a rule that no compiler output has let us learn.
const NOT_KNOWN: &[u8] = &[0x00, 0x0d, 0x56, 0x60, 0x63, 0x64, 0x67];

static RULES: [Rule; 256] = {
    let mut rules = [Rule::Unknown; 256];
    let mut at = 0;
    while at <= LAST_KNOWN as usize {
        rules[at] = Rule::Copy;
        at += 1;
    }
    at = 0;
    while at < rules.len() {
        if at < NOT_KNOWN.len() {
            rules[NOT_KNOWN[at] as usize] = Rule::Unknown;
        }
        if at < NAME_A_SYMBOL.len() {
            rules[NAME_A_SYMBOL[at] as usize] = Rule::Symbol;
        }
        if at < INHERITED.len() {
            rules[INHERITED[at].0 as usize] = Rule::Inherit(INHERITED[at].1, INHERITED[at].2);
        }
        at += 1;
    }
    rules[EXTERNS as usize] = Rule::Externs;
    rules
};

pub fn rule(code: u8) -> Rule {
    RULES[usize::from(code)]
}
