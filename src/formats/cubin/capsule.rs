//! A Mercury capsule: the portable form of a function, stored as its difference from the machine code.
//!
//! After a header comes one bit for each Mercury instruction. A set bit means that it can be derived from
//! the next machine instruction. A clear bit means that it stands in a record after the bits.

use std::ops::Range;

use super::{Checked, Flaw, u16_at, u32_at};

pub const INSTRUCTION_SIZE: u64 = 16;
/// The first word of the header is the index of the section that has its machine code.
pub const CODE_INDEX: Range<usize> = 0..4;
/// In the second word. If it is clear, as in CUDA 12.8, the count is in this word's low bits, not in the next word.
const HAS_VERSION: u32 = 1 << 31;
const COUNT_MASK: u32 = (1 << 30) - 1;
/// Two bytes whose upper nine bits count machine instructions: the padding at the end, for which the file
/// has no record, and those that the next record stands for.
const PADDING: u16 = 0x50;
const SPAN: u16 = 0x51;
const MARK_BITS: u32 = 7;

pub struct CapsuleRecord {
    /// The machine instructions that it became.
    pub instructions: Range<u64>,
    pub bytes: Range<usize>,
}

/// Finds where each record of `capsule` lies, and which machine instructions it stands for. Fails unless they add up to
/// the whole capsule and to `code_size` bytes of machine code.
pub fn records(capsule: &[u8], code_size: u64) -> Checked<Vec<CapsuleRecord>> {
    let cut = "a Mercury capsule is cut short";
    let (count, bits_offset) = match u32_at(capsule, 4).ok_or(cut)? {
        word if word & HAS_VERSION == 0 => ((word & COUNT_MASK) as usize, 8),
        _ => (u32_at(capsule, 8).ok_or(cut)? as usize, 12),
    };
    // The bits fill whole words, and the records follow them.
    let mut at = bits_offset + 4 * count.div_ceil(32);
    let bits = capsule.get(bits_offset..at).ok_or(cut)?;
    let mut records = Vec::new();
    let mut instruction = 0;
    for index in 0..count {
        // How many machine instructions this Mercury instruction stands for.
        let mut span = 1;
        let is_derived = bits[index / 8] >> (index % 8) & 1 != 0;
        if !is_derived {
            let head = u16_at(capsule, at).ok_or(cut)?;
            // A mark may come first. The bits above it then count the machine instructions.
            let mark = head % (1 << MARK_BITS);
            if matches!(mark, PADDING | SPAN) {
                span = (head >> MARK_BITS).into();
                at += 2;
            }
            let size = if mark == PADDING { 0 } else { record_size(*capsule.get(at).ok_or(cut)?)? };
            records.push(CapsuleRecord { instructions: instruction..instruction + span, bytes: at..at + size });
            at += size;
        }
        instruction += span;
    }
    if at != capsule.len() || instruction * INSTRUCTION_SIZE != code_size {
        return Err(Flaw::Unsupported("a Mercury capsule does not add up to its machine code".into()));
    }
    Ok(records)
}

/// The size in bytes of the record that starts with `tag`.
fn record_size(tag: u8) -> Checked<usize> {
    match tag {
        0x01..=0x0f => Ok(INSTRUCTION_SIZE as usize * usize::from(tag)),
        0x41..=0x4f => Ok(4),
        _ => Err(Flaw::Unsupported(format!("the Mercury record {tag:#x} is unknown"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_found_where_they_were_put() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..300 {
            // A header, and a clear bit for each Mercury instruction.
            let count = random.usize(1..80);
            let mut capsule = [0, HAS_VERSION, count as u32].map(u32::to_le_bytes).concat();
            capsule.resize(12 + 4 * count.div_ceil(32), 0);
            // Each instruction is marked as derived, or gets a record whose place is noted in `wanted`.
            let (mut wanted, mut instruction) = (Vec::new(), 0);
            for index in 0..count {
                let span = if random.bool() { 1 } else { random.u16(2..300) };
                if span == 1 && random.bool() {
                    capsule[12 + index / 8] |= 1 << (index % 8);
                } else {
                    if span != 1 {
                        capsule.extend((span << MARK_BITS | SPAN).to_le_bytes());
                    }
                    let (tag, size) = [(0x01, 16), (0x02, 32), (0x41, 4)][random.usize(..3)];
                    wanted.push((instruction..instruction + u64::from(span), capsule.len()..capsule.len() + size));
                    capsule.extend((0..size).map(|at| if at == 0 { tag } else { random.u8(..) }));
                }
                instruction += u64::from(span);
            }
            let found = records(&capsule, instruction * INSTRUCTION_SIZE).unwrap();
            assert_eq!(Vec::from_iter(found.into_iter().map(|record| (record.instructions, record.bytes))), wanted);
            // A wrong size of the code is refused, and so is a capsule that is cut short.
            assert!(records(&capsule, (instruction + 1) * INSTRUCTION_SIZE).is_err());
            assert!(records(&capsule[..random.usize(..capsule.len())], instruction * INSTRUCTION_SIZE).is_err());
        }
    }
}
