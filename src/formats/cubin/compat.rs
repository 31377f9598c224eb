//! The attributes of `.nv.compat`: with a row for each that is merged by a rule, and a further one from each release
//! that treats it anew.

use super::attribute::Form;
use crate::foundations::target::Release;

pub const ISA_CLASS: u8 = 2;
/// The code is for one GPU only.
pub const SPECIFIC: u8 = 9;
/// A mask of the GPUs on which the code runs without being compiled again.
pub const FAST_PATH: u8 = 11;
/// Known, but never passed on.
const DROPPED: [u8; 3] = [1, 4, 10];

#[derive(Clone, Copy)]
pub struct Rule {
    pub code: u8,
    pub form: Form,
    pub merge: fn(u16, u16) -> u16,
    pub missing: Missing,
    since: Release,
    /// The row holds only for targets with Mercury.
    is_for_mercury: bool,
}

/// What a module without the attribute counts as.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Value(u16),
    Ignored,
    /// The output goes without the attribute.
    Removes,
    /// The output never has the attribute.
    Unwritten,
}

const fn rule(code: u8, form: Form, merge: fn(u16, u16) -> u16, since: u16, missing: Missing) -> Rule {
    Rule { code, form, merge, missing, since: Release(since), is_for_mercury: false }
}

const fn for_mercury(rule: Rule) -> Rule {
    Rule { is_for_mercury: true, ..rule }
}

/// Merges two classes: gives the higher, or 0 if either is 0.
fn class(one: u16, other: u16) -> u16 {
    if one == 0 || other == 0 { 0 } else { one.max(other) }
}

/// Merges values that hold one class in their two low bits, and another above them.
fn two_classes(one: u16, other: u16) -> u16 {
    const LOW: u16 = 0b11;
    class(one & LOW, other & LOW) | class(one & !LOW, other & !LOW)
}

fn or(one: u16, other: u16) -> u16 {
    one | other
}

/// Of the rows of one code, the last that applies counts.
const RULES: &[Rule] = {
    use Form::{Byte, Half};
    use Missing::{Ignored, Removes, Unwritten, Value};
    &[
        rule(ISA_CLASS, Byte, class, 128, Value(0)),
        rule(3, Byte, or, 128, Value(3)),
        rule(5, Byte, two_classes, 128, Value(0)),
        rule(5, Byte, two_classes, 131, Removes),
        rule(6, Byte, |_, _| 1, 128, Value(1)),
        rule(6, Byte, |_, _| 1, 131, Unwritten),
        rule(7, Half, u16::max, 130, Value(0x100)),
        rule(7, Half, u16::max, 133, Ignored),
        rule(8, Byte, u16::max, 130, Ignored),
        rule(12, Byte, u16::max, 134, Value(2)),
        rule(13, Half, u16::max, 133, Value(0x100)),
        rule(14, Half, u16::max, 134, Removes),
        // With Mercury this is the version of the compiler that nvlink runs.
        for_mercury(rule(14, Half, |_, _| 0x400, 134, Value(0x400))),
        for_mercury(rule(14, Half, |_, _| 0x440, 135, Value(0x440))),
        rule(15, Byte, u16::max, 134, Removes),
        for_mercury(rule(15, Byte, u16::max, 134, Unwritten)),
    ]
};

pub fn is_known(code: u8) -> bool {
    [SPECIFIC, FAST_PATH].contains(&code) || DROPPED.contains(&code) || RULES.iter().any(|rule| rule.code == code)
}

/// The rule for each attribute in a link of this release: the last of its rows that applies.
pub fn rules_of(release: Release, has_mercury: bool) -> impl Iterator<Item = &'static Rule> {
    let applies = move |rule: &&Rule| rule.since <= release && (has_mercury || !rule.is_for_mercury);
    RULES.chunk_by(|one, other| one.code == other.code).filter_map(move |rows| rows.iter().rfind(applies))
}
