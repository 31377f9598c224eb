//! The little that a linker knows of machine instructions from sm_70 on, beside the fields of relocations.

pub const SIZE: usize = 16;
/// Bits 105 to 127: stalls, scoreboards and reuse flags.
const SCHEDULING: u128 = u128::MAX << 105;
const OPCODE: u128 = 0xfff;
const MEMBAR: u128 = 0x992;

fn each(code: &[u8]) -> impl Iterator<Item = u128> {
    code.as_chunks::<SIZE>().0.iter().map(|&bytes| u128::from_le_bytes(bytes))
}

/// From sm_100 nvlink schedules code again, so there those bits are free.
pub fn are_alike(one: &[u8], other: &[u8], is_rescheduled: bool) -> bool {
    let has_same_work =
        || one.len() == other.len() && each(one).zip(each(other)).all(|(a, b)| (a ^ b) & !SCHEDULING == 0);
    one == other || is_rescheduled && has_same_work()
}

/// From sm_100 nvlink shortens these.
pub fn has_fence(code: &[u8]) -> bool {
    each(code).any(|instruction| instruction & OPCODE == MEMBAR)
}
