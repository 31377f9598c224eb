//! Reads the fields of machine instructions that the link asks about.

use crate::formats::cubin::instruction::SIZE;

pub type Instruction = [u8; SIZE];

/// The low nine bits, which say what an instruction does.
pub fn opcode(instruction: &Instruction) -> u16 {
    u16::from_le_bytes([instruction[0], instruction[1]]) & 0x1ff
}

/// Whether it computes a reciprocal, as integer division does.
pub fn is_reciprocal(instruction: &Instruction) -> bool {
    const MATH_FUNCTION: u16 = 0x108;
    const RECIPROCAL: u8 = 4;
    let function = instruction[9] >> 2 & 0xf; // bits 74 to 77
    opcode(instruction) == MATH_FUNCTION && function == RECIPROCAL
}

/// Whether it reads the special register `SR_CgaCtaId`.
pub fn reads_cga_cta_id(instruction: &Instruction) -> bool {
    const READS_OF_SPECIAL_REGISTERS: [u16; 2] = [0x119, 0x1c3];
    const CGA_CTA_ID: u8 = 0x88;
    let register = instruction[9]; // bits 72 to 79
    READS_OF_SPECIAL_REGISTERS.contains(&opcode(instruction)) && register == CGA_CTA_ID
}
