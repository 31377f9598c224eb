//! The little that a linker knows of machine instructions from sm_90 on, beside the fields of relocations.

use super::relocation::Field;

pub const SIZE: usize = 16;
/// Stalls, scoreboards and reuse flags. From sm_100 nvlink schedules code again.
pub const SCHEDULING_FIELD: Field = Field { start: 105, width: 23 };
const OPCODE: u128 = 0xfff;
const GUARD: u128 = 0xf000;
const NOP: Instruction = Instruction(0x7918);
/// How many idle loads ptxas puts before a fence.
const IDLE_LOADS: usize = 4;
const MEMBAR: u128 = 0x992;
/// `@!PT LDS RZ, [RZ]`, and `MEMBAR.ALL.CTA` without its guard.
const IDLE_LOAD: Instruction = Instruction(0x800_0000_0000_ffff_f984);
const BLOCK_BARRIER: u128 = 0x8000_0000_0000_0000_0992;
/// The low nine bits of the opcodes that branch, call, return or converge.
const CONTROL: std::ops::RangeInclusive<u128> = 0x141..=0x15f;
const LOW_OPCODE: u128 = 0x1ff;
const MOV_IMMEDIATE: u128 = 0x802;

/// The places in which an instruction can hold a signed number: its runs of bits from the lowest, and its scale.
struct Encoding {
    runs: &'static [Field],
    scale: i64,
}

/// Distances from the next instruction, as BRA, BSSY and LEPC have them.
const DISTANCES: [Encoding; 3] = [
    Encoding { runs: &[Field { start: 16, width: 8 }, Field { start: 34, width: 48 }], scale: 4 },
    Encoding { runs: &[Field { start: 34, width: 30 }], scale: 4 },
    Encoding { runs: &[Field { start: 24, width: 58 }], scale: 1 },
];
const IMMEDIATE: Encoding = Encoding { runs: &[Field { start: 32, width: 32 }], scale: 1 };

impl Encoding {
    /// The number that an instruction holds in this encoding.
    fn read(&self, Instruction(bits): Instruction) -> i64 {
        let mut value = 0;
        let mut width = 0;
        for &Field { start, width: length } in self.runs {
            // Each run's bits go above those gathered so far.
            value |= ((bits >> start) as i64 & ((1 << length) - 1)) << width;
            width += length;
        }
        let sign_extended = value << (64 - width) >> (64 - width);
        sign_extended * self.scale
    }

    /// The instruction with `value` in place of that number.
    fn written(&self, Instruction(mut bits): Instruction, value: i64) -> Instruction {
        let mut rest = value / self.scale;
        for &Field { start, width: length } in self.runs {
            let mask = ((1 << length) - 1) << start;
            // Each run takes the lowest bits that are left.
            bits = (bits & !mask) | ((rest as u128) << start & mask);
            rest >>= length;
        }
        Instruction(bits)
    }
}

/// One instruction, without its scheduling bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Instruction(u128);

impl Instruction {
    pub fn is_nop(self) -> bool {
        self == NOP
    }

    /// The forms that this instruction may take when it moves from the offset `from` to `to`. `moved` gives the new
    /// offset of its target. A branch has one form for each encoding of a distance. A move of an immediate has one,
    /// with that number taken as a return address. Other instructions have none.
    pub fn retargeted(self, from: u64, to: u64, moved: impl Fn(u64) -> u64) -> impl Iterator<Item = Instruction> {
        let mut answers = Vec::new();
        if CONTROL.contains(&(self.0 & LOW_OPCODE)) {
            for encoding in &DISTANCES {
                // A distance counts from the next instruction, both before and after the move.
                let target = (from + SIZE as u64).wrapping_add_signed(encoding.read(self));
                answers.push(encoding.written(self, moved(target).wrapping_sub(to + SIZE as u64) as i64));
            }
        } else if self.0 & OPCODE == MOV_IMMEDIATE {
            // The address to which a subroutine returns.
            answers.push(IMMEDIATE.written(self, moved(IMMEDIATE.read(self) as u64) as i64));
        }
        answers.into_iter()
    }
}

/// The instructions of `code`.
pub fn each(code: &[u8]) -> impl Iterator<Item = Instruction> {
    let without_scheduling = (1 << SCHEDULING_FIELD.start) - 1;
    code.as_chunks::<SIZE>().0.iter().map(move |&bytes| Instruction(u128::from_le_bytes(bytes) & without_scheduling))
}

/// Whether the two are the same code. If it `is_rescheduled`, the scheduling bits may differ.
pub fn are_alike(one: &[u8], other: &[u8], is_rescheduled: bool) -> bool {
    one == other || is_rescheduled && one.len() == other.len() && each(one).eq(each(other))
}

pub fn has_fence(code: &[u8]) -> bool {
    each(code).any(|instruction| instruction.0 & OPCODE == MEMBAR)
}

/// Whether the first instruction is one of those that ptxas puts before a `MEMBAR`.
pub fn is_prelude_of_fence(code: &[Instruction]) -> bool {
    let is_fence = |instruction: Option<&Instruction>| instruction.is_some_and(|found| found.0 & OPCODE == MEMBAR);
    match code {
        // A few idle loads, and then the fence.
        [IDLE_LOAD, ..] => is_fence(code.iter().take(IDLE_LOADS + 1).find(|&&instruction| instruction != IDLE_LOAD)),
        // A barrier for the block, with any guard, right before the fence.
        [first, rest @ ..] => first.0 & !GUARD == BLOCK_BARRIER && is_fence(rest.first()),
        [] => false,
    }
}
