//! What differs between two cubins, and the ways in which a rule can excuse a part of it.

use std::collections::{BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};

use super::facts::{Contents, Fact, SectionBytes, SectionName, Statement, Text};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::relocation::Field;
use crate::formats::cubin::{capsule, instruction};
use crate::foundations::diagnostics::{demangle, lossy};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Maker {
    Nvlink,
    Ours,
}

/// A section that both cubins have, with other bytes.
pub struct Mismatch<'c> {
    pub section: SectionName<'c>,
    pub theirs: &'c [u8],
    pub ours: &'c [u8],
    /// The bits that differ and have no excuse so far. Past the end of the shorter section all do.
    open: Vec<u8>,
}

impl<'c> Mismatch<'c> {
    fn new(section: SectionName<'c>, theirs: &'c [u8], ours: &'c [u8]) -> Self {
        let mut open = Vec::from_iter(theirs.iter().zip(ours).map(|(one, other)| one ^ other));
        open.resize(theirs.len().max(ours.len()), u8::MAX);
        Mismatch { section, theirs, ours, open }
    }

    pub fn excuse_all(&mut self) {
        self.open.fill(0);
    }

    pub fn excuse_bytes(&mut self, range: std::ops::Range<usize>) {
        let end = range.end.min(self.open.len());
        self.open[range.start.min(end)..end].fill(0);
    }

    /// Excuses the 32-bit word with this index.
    pub fn excuse_word(&mut self, index: usize) {
        self.excuse_bytes(4 * index..4 * index + 4);
    }

    /// Excuses the bits of `field`, counted from the byte at `offset`, as far as the section has them.
    pub fn excuse_field(&mut self, offset: u64, field: Field) {
        for bit in (0..field.width).map(|bit| usize::from(field.start + bit)) {
            if let Some(byte) = self.open.get_mut((offset as usize).saturating_add(bit / 8)) {
                *byte &= !(1 << (bit % 8));
            }
        }
    }

    fn open_bits(&self) -> usize {
        self.open.iter().map(|byte| byte.count_ones() as usize).sum()
    }
}

/// A fact that only one cubin states.
struct Surplus<'c> {
    maker: Maker,
    fact: Fact<'c>,
}

pub struct Differences<'c> {
    /// What only one cubin states, and has no excuse so far.
    facts: Vec<Surplus<'c>>,
    excused: Vec<Surplus<'c>>,
    /// All that our cubin states.
    pub our_facts: &'c [Fact<'c>],
    pub mismatches: Vec<Mismatch<'c>>,
    /// The functions that only our cubin has.
    pub extra_functions: HashSet<Text<'c>>,
    pub has_other_schedule: bool,
    /// The functions whose code nvlink has generated anew.
    pub unproved: BTreeSet<Text<'c>>,
}

impl<'c> Differences<'c> {
    /// Finds all that differs, with no departure excused yet. If nvlink's code `is_rescheduled`, the scheduling bits do
    /// not count.
    pub fn new(theirs: &Contents<'c>, ours: &'c Contents<'c>, is_rescheduled: bool) -> Self {
        let mut differences = Differences {
            facts: Vec::new(),
            excused: Vec::new(),
            our_facts: &ours.facts,
            mismatches: Vec::new(),
            extra_functions: &ours.functions() - &theirs.functions(),
            has_other_schedule: false,
            unproved: BTreeSet::new(),
        };
        differences.add_surplus(Maker::Nvlink, &theirs.facts, &ours.facts);
        differences.add_surplus(Maker::Ours, &ours.facts, &theirs.facts);
        // Sections of one name are paired in their order.
        let mut own = HashMap::<SectionName, VecDeque<&[u8]>>::default();
        for &SectionBytes { section, bytes } in &ours.bytes {
            own.entry(section).or_default().push_back(bytes);
        }
        for &SectionBytes { section, bytes: wanted } in &theirs.bytes {
            let Some(got) = own.get_mut(&section).and_then(VecDeque::pop_front) else { continue };
            if got != wanted {
                differences.add_mismatch(Mismatch::new(section, wanted, got), is_rescheduled);
            }
        }
        differences
    }

    /// Adds the facts that `own` states more often than `other`.
    fn add_surplus(&mut self, maker: Maker, own: &[Fact<'c>], other: &[Fact<'c>]) {
        let mut counts = HashMap::<&Fact, usize>::default();
        for fact in other {
            *counts.entry(fact).or_default() += 1;
        }
        for fact in own {
            match counts.get_mut(fact) {
                Some(count @ 1..) => *count -= 1,
                _ => self.facts.push(Surplus { maker, fact: fact.clone() }),
            }
        }
    }

    /// Adds a section with other bytes, unless only those differ that never count: a capsule's index of its code, and
    /// the scheduling bits of code that `is_rescheduled`. It notes if the latter differ.
    fn add_mismatch(&mut self, mut mismatch: Mismatch<'c>, is_rescheduled: bool) {
        if mismatch.section.kind == SHT_CAPSULE {
            // The index of its code, which is a fact of its own.
            mismatch.excuse_bytes(capsule::CODE_INDEX);
        } else if is_rescheduled && mismatch.section.is_code() {
            let before = mismatch.open_bits();
            for offset in (0..mismatch.theirs.len().min(mismatch.ours.len())).step_by(instruction::SIZE) {
                mismatch.excuse_field(offset as u64, instruction::SCHEDULING_FIELD);
            }
            self.has_other_schedule |= mismatch.open_bits() < before;
        }
        if mismatch.open_bits() > 0 {
            self.mismatches.push(mismatch);
        }
    }

    /// How many facts and bits have no excuse. The count only falls.
    pub fn open_count(&self) -> usize {
        self.facts.len() + self.mismatches.iter().map(Mismatch::open_bits).sum::<usize>()
    }

    /// The facts that only one cubin states, and that have no excuse so far.
    pub fn open_facts(&self) -> impl Iterator<Item = (Maker, &Fact<'c>)> {
        self.facts.iter().map(|surplus| (surplus.maker, &surplus.fact))
    }

    /// The open facts of one maker, with their places among all.
    fn numbered_facts(&self, maker: Maker) -> impl DoubleEndedIterator<Item = (usize, &Fact<'c>)> {
        let own = self.facts.iter().enumerate().filter(move |(_, surplus)| surplus.maker == maker);
        own.map(|(at, surplus)| (at, &surplus.fact))
    }

    pub fn open_sections(&self) -> impl Iterator<Item = SectionName<'c>> {
        self.mismatches.iter().filter(|mismatch| mismatch.open_bits() > 0).map(|mismatch| mismatch.section)
    }

    /// Excuses each open fact that `is_explained` accepts.
    pub fn excuse(&mut self, is_explained: impl Fn(Maker, &Fact<'c>) -> bool) {
        self.excused.extend(self.facts.extract_if(.., |surplus| is_explained(surplus.maker, &surplus.fact)));
    }

    /// Excuses pairs of open facts that `is_change` accepts. Each of nvlink's is paired with the earliest fitting one
    /// of ours that is still free. The two must have sections of one name, and be about the same function or about
    /// none.
    pub fn excuse_changes(&mut self, is_change: impl Fn(&Fact<'c>, &Fact<'c>) -> bool) {
        let group = |fact: &Fact<'c>| (fact.section.text, fact.owner());
        // Each list has the earliest fact last, where `rposition` starts and where it is cheap to remove.
        let mut candidates = HashMap::<_, Vec<usize>>::default();
        for (at, fact) in self.numbered_facts(Maker::Ours).rev() {
            candidates.entry(group(fact)).or_default().push(at);
        }
        let mut is_paired = vec![false; self.facts.len()];
        for (at, theirs) in self.numbered_facts(Maker::Nvlink) {
            let Some(candidates) = candidates.get_mut(&group(theirs)) else { continue };
            if let Some(found) = candidates.iter().rposition(|&own| is_change(theirs, &self.facts[own].fact)) {
                is_paired[candidates.remove(found)] = true;
                is_paired[at] = true;
            }
        }
        let facts = std::mem::take(&mut self.facts).into_iter().zip(is_paired);
        self.facts = facts.filter(|(_, is_paired)| !is_paired).map(|(surplus, _)| surplus).collect();
    }

    /// Excuses the tables and segments that only one cubin has, where something in them is excused. A table follows
    /// from its entries, and a segment from its sections.
    pub fn excuse_containers(&mut self) {
        let mut tables = HashSet::default();
        let mut segments = HashSet::default();
        for Surplus { maker, fact } in &self.excused {
            match fact.statement {
                Statement::Relocation(_) | Statement::Call { .. } => _ = tables.insert((*maker, fact.section)),
                Statement::Loaded(flags) => _ = segments.insert((*maker, flags)),
                _ => {}
            }
        }
        // A table that both have would show a changed header on both sides.
        let is_header = |fact: &Fact| matches!(fact.statement, Statement::Header { .. });
        let headers = HashSet::from_iter(
            self.open_facts().filter(|(_, fact)| is_header(fact)).map(|(maker, fact)| (maker, fact.section)),
        );
        tables.retain(|table| headers.contains(table));
        self.excuse(|maker, fact| match fact.statement {
            Statement::Header { .. } | Statement::Align(_) | Statement::Symbol { .. } => {
                tables.contains(&(maker, fact.subject()))
            }
            Statement::Segment { flags, has_room, .. } => has_room && segments.contains(&(maker, flags)),
            _ => false,
        });
    }

    /// Where the first difference without an excuse is. Code and data come before the tables that follow from them.
    pub fn first_open(&self) -> Option<String> {
        let (section, function) = match self.open_sections().next() {
            Some(section) => (section, section.owner),
            None => self.facts.first().map(|Surplus { fact, .. }| (fact.section, fact.owner()))?,
        };
        if section.text.is_empty() {
            return Some("first in the headers".into());
        }
        let function = function.map(|name| format!(", of {}", demangle(name))).unwrap_or_default();
        Some(format!("first in section {}{function}", lossy(section.text)))
    }
}
