//! Explains, bit for bit, a function whose fences nvlink has shortened.
//!
//! Before a `MEMBAR` ptxas puts a prelude: four loads that never run, and a barrier for the block. Where nvlink drops
//! some of it, all later code moves up. So each offset into the function changes with it: in branches, jump tables,
//! relocations, attributes, debug tables and the capsule.

use foldhash::HashMap;

use crate::formats::cubin::elf::SHT_CAPSULE;
use crate::formats::cubin::instruction::{self, Instruction};
use crate::formats::cubin::{capsule, words};
use crate::tools::reference::causes::Causes;
use crate::tools::reference::differences::{Differences, Mismatch};
use crate::tools::reference::facts::{DebugEntry, Fact, Relocation, SectionName, Statement, Text};

const SIZE: u64 = instruction::SIZE as u64;
/// Code is padded to a multiple of this, by less than twice as much.
const CODE_ALIGNMENT: usize = 128;

/// How the offsets in our code of a function become those in nvlink's.
struct Shift {
    /// The offsets of the instructions that nvlink lacks, in order.
    dropped: Vec<u64>,
    our_size: u64,
    their_size: u64,
}

/// One of our instructions, and nvlink's in its place.
struct Counterparts {
    our_offset: u64,
    ours: Instruction,
    theirs: Instruction,
}

impl Shift {
    /// The shift that turns our code into nvlink's. `None` unless nvlink's code is ours without some preludes.
    fn find(theirs: &[u8], ours: &[u8]) -> Option<Self> {
        let mut shift = Shift { dropped: Vec::new(), our_size: ours.len() as u64, their_size: theirs.len() as u64 };
        let (wanted, own) = (unpadded(theirs)?, unpadded(ours)?);
        // Each of our instructions is either a dropped part of a prelude, or is paired with nvlink's next one.
        let mut pairs = Vec::new();
        for (at, &instruction) in own.iter().enumerate() {
            let &next = wanted.get(pairs.len())?;
            if next != instruction && instruction::is_prelude_of_fence(&own[at..]) {
                shift.dropped.push(at as u64 * SIZE);
            } else {
                pairs.push(Counterparts { our_offset: at as u64 * SIZE, ours: instruction, theirs: next });
            }
        }
        let is_explained = !shift.dropped.is_empty()
            && pairs.len() == wanted.len()
            && pairs.iter().all(|pair| shift.explains_instruction(pair));
        if is_explained { Some(shift) } else { None }
    }

    /// The offset in nvlink's code for this one in ours.
    fn moved(&self, offset: u64) -> u64 {
        if offset == self.our_size {
            return self.their_size;
        }
        let dropped_before = self.dropped.partition_point(|&dropped| dropped + SIZE <= offset);
        offset - SIZE * dropped_before as u64
    }

    /// Whether the two are the same, or one branch with its target moved.
    fn explains_instruction(&self, &Counterparts { our_offset, ours, theirs }: &Counterparts) -> bool {
        if ours == theirs {
            return true;
        }
        let mut branches = ours.retargeted(our_offset, self.moved(our_offset), |target| self.moved(target));
        branches.any(|branch| branch == theirs)
    }

    /// Whether nvlink's number is ours, or is where the shift moves ours as an offset into the code.
    fn explains(&self, theirs: u32, ours: u32) -> bool {
        theirs == ours || u64::from(ours) <= self.our_size && u64::from(theirs) == self.moved(ours.into())
    }
}

/// The instructions without the NOPs at their end. `None` if the code is not padded as usual.
fn unpadded(code: &[u8]) -> Option<Vec<Instruction>> {
    let mut instructions = Vec::from_iter(instruction::each(code));
    while instructions.pop_if(|last| last.is_nop()).is_some() {}
    let padding = code.len() - instructions.len() * instruction::SIZE;
    if code.len().is_multiple_of(CODE_ALIGNMENT) && padding < 2 * CODE_ALIGNMENT { Some(instructions) } else { None }
}

#[derive(PartialEq, Eq, Hash)]
struct FunctionName<'c> {
    text: Text<'c>,
    /// How many earlier functions have this name.
    namesakes: u32,
}

/// The shift of each function whose fences nvlink has shortened.
struct Shifts<'c>(HashMap<FunctionName<'c>, Shift>);

impl<'c> Shifts<'c> {
    /// The shift of the function that `section` belongs to.
    fn of(&self, section: SectionName<'c>) -> Option<&Shift> {
        self.0.get(&FunctionName { text: section.owner?, namesakes: section.namesakes })
    }

    /// One of our relocations as nvlink would have it. `holder` is the section that it applies to, or its table.
    fn moved(&self, holder: SectionName<'c>, mut entry: Relocation<'c>) -> Relocation<'c> {
        // The offset moves if the relocation lies in shifted machine code.
        if let Some(shift) = self.of(holder)
            && holder.mentions(".text.")
            && !holder.is_mercury
        {
            entry.offset = shift.moved(entry.offset);
        }
        // The addend moves if it points into such code.
        let home = entry.symbol.home;
        if let Some(shift) = self.of(home)
            && home.is_machine_code()
        {
            entry.addend = entry.addend.map(|addend| shift.moved(addend as u64) as i64);
        }
        entry
    }

    /// Whether the shifts turn our fact into nvlink's. They can move a relocation, the rows of a debug entry, the size
    /// of code, the values of an attribute, and the start and end of a symbol.
    fn explain(&self, theirs: &Fact<'c>, ours: &Fact<'c>) -> bool {
        if theirs.section != ours.section {
            return false;
        }
        let shift = self.of(ours.subject());
        match (&theirs.statement, &ours.statement, shift) {
            (Statement::Relocation(wanted), &Statement::Relocation(own), _) => *wanted == self.moved(ours.section, own),
            (Statement::Debug(wanted), Statement::Debug(own), _) => self.explain_debug(wanted, own),
            // The code and the capsule are compared by themselves.
            (Statement::Size(_), Statement::Size(_), Some(_)) => ours.section.is_code(),
            (Statement::Attribute(wanted), Statement::Attribute(own), Some(shift)) => {
                let mut pairs = wanted.values.iter().zip(&own.values);
                (wanted.code, wanted.form, &wanted.symbols) == (own.code, own.form, &own.symbols)
                    && wanted.values.len() == own.values.len()
                    && pairs.all(|(&wanted, &own)| shift.explains(wanted, own))
            }
            (wanted, &Statement::Symbol { symbol, special_index, value, size }, Some(shift)) => {
                let (value, end) = (shift.moved(value), shift.moved(value.saturating_add(size)));
                *wanted == Statement::Symbol { symbol, special_index, value, size: end.wrapping_sub(value) }
            }
            _ => false,
        }
    }

    /// Whether its function's shift turns our debug entry into nvlink's.
    fn explain_debug(&self, theirs: &DebugEntry<'c>, ours: &DebugEntry<'c>) -> bool {
        let Some(shift) = ours.relocations.iter().find_map(|entry| self.of(entry.symbol.home)) else { return false };
        let mut moved = ours.clone();
        for entry in &mut moved.relocations {
            *entry = self.moved(SectionName::default(), *entry);
        }
        for row in &mut moved.rows {
            row.address = shift.moved(row.address);
        }
        *theirs == moved
    }
}

/// Whether the two capsules have the same records, which stand for the same instructions.
fn explains_capsule(shift: &Shift, Mismatch { theirs, ours, .. }: &Mismatch) -> bool {
    let (Ok(wanted), Ok(own)) = (capsule::records(theirs, shift.their_size), capsule::records(ours, shift.our_size))
    else {
        return false;
    };
    const VERSION_AND_COUNT: std::ops::Range<usize> = 4..12;
    let has_same_head = theirs.get(VERSION_AND_COUNT) == ours.get(VERSION_AND_COUNT);
    let is_same = |(wanted, own): (&capsule::CapsuleRecord, &capsule::CapsuleRecord)| {
        let moved = |instruction: u64| shift.moved(instruction * SIZE) / SIZE;
        theirs[wanted.bytes.clone()] == ours[own.bytes.clone()]
            && wanted.instructions == (moved(own.instructions.start)..moved(own.instructions.end))
    };
    has_same_head && wanted.len() == own.len() && wanted.iter().zip(&own).all(is_same)
}

/// Excuses each function's code in which nvlink has only shortened fences, and gives how its offsets have moved.
fn excuse_shifted_code<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) -> Shifts<'c> {
    let mut shifts = Shifts(HashMap::default());
    if !causes.has_mercury {
        return shifts;
    }
    for code in differences.mismatches.iter_mut().filter(|mismatch| mismatch.section.is_machine_code()) {
        if let Some(text) = code.section.owner
            && let Some(shift) = Shift::find(code.theirs, code.ours)
        {
            code.excuse_all();
            shifts.0.insert(FunctionName { text, namesakes: code.section.namesakes }, shift);
        }
    }
    shifts
}

/// Excuses the code in which nvlink has shortened fences, and each offset that has moved with it.
pub fn excuse<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let shifts = excuse_shifted_code(causes, differences);
    for mismatch in &mut differences.mismatches {
        if mismatch.section.kind == SHT_CAPSULE {
            if shifts.of(mismatch.section).is_some_and(|shift| explains_capsule(shift, mismatch)) {
                mismatch.excuse_all();
            }
        } else if mismatch.section.is_about_literals() {
            excuse_jump_tables(causes, &shifts, mismatch);
        }
    }
    differences.excuse_changes(|theirs, ours| shifts.explain(theirs, ours));
}

/// Excuses the words of a kernel's bank of literals that the shift of a function which it reaches explains. The bank
/// has the jump tables of all those functions.
fn excuse_jump_tables<'c>(causes: &Causes<'c>, shifts: &Shifts<'c>, bank: &mut Mismatch<'c>) {
    let Some(kernel) = bank.section.owner else { return };
    for (function, shift) in &shifts.0 {
        if !causes.with_callers(&[function.text].into_iter().collect()).contains(kernel) {
            continue;
        }
        for (at, (theirs, ours)) in words(bank.theirs).zip(words(bank.ours)).enumerate() {
            if shift.explains(theirs, ours) {
                bank.excuse_word(at);
            }
        }
    }
}
