//! The registration code for AArch64.

use object::Architecture;
use object::elf::*;

use super::machine::{Instruction, Machine, Place::*, Protection, plain, with};

pub static MACHINE: Machine = Machine {
    architecture: Architecture::Aarch64,
    protection: Protection {
        property: GNU_PROPERTY_AARCH64_FEATURE_1_AND,
        features: GNU_PROPERTY_AARCH64_FEATURE_1_BTI,
    },
    code_align: 4,
    pointer: R_AARCH64_ABS64,
    relative_word: R_AARCH64_PREL32,
    operand_bias: 0,
    entry: ENTRY,
    record: RECORD,
    unregister: UNREGISTER,
    jump: b"\x5f\x24\x03\xd5\x00\x00\x00\x14", // bti c; b …
    jump_relocation: R_AARCH64_JUMP26,
    frame_factors: [4, 0x78, 30],
    // The frame starts at sp.
    entry_frame: &[0x0c, 31, 0],
    // Steps after x29 and x30 are saved, after x19 to x21 are, and before the return.
    record_frame: &[
        0x41, 0x0e, 48, 0x9d, 6, 0x9e, 5, 0x42, 0x93, 4, 0x94, 3, 0x95, 2, 0x02, 38, 0x0e, 0, 0xdd, 0xde, 0xd3, 0xd4,
        0xd5,
    ],
};

#[rustfmt::skip]
const ENTRY: &[Instruction] = &[
    plain(&0xd503245f_u32.to_le_bytes()), // bti c
    with(&0x90000001_u32.to_le_bytes(), R_AARCH64_ADR_GOT_PAGE, ModuleWrapper), // adrp x1, …
    with(&0xf9400021_u32.to_le_bytes(), R_AARCH64_LD64_GOT_LO12_NC, ModuleWrapper), // ldr x1, [x1]
    with(&0x90000002_u32.to_le_bytes(), R_AARCH64_ADR_PREL_PG_HI21, ModuleSlot), // adrp x2, …
    with(&0x91000042_u32.to_le_bytes(), R_AARCH64_ADD_ABS_LO12_NC, ModuleSlot), // add x2, x2, …
    with(&0x90000004_u32.to_le_bytes(), R_AARCH64_ADR_PREL_PG_HI21, ModuleName), // adrp x4, …
    with(&0x91000084_u32.to_le_bytes(), R_AARCH64_ADD_ABS_LO12_NC, ModuleName), // add x4, x4, …
    with(&0x14000000_u32.to_le_bytes(), R_AARCH64_JUMP26, Record), // b …
];

#[rustfmt::skip]
const RECORD: &[Instruction] = &[
    plain(&0xa9bd7bfd_u32.to_le_bytes()), // stp x29, x30, [sp, -48]!
    plain(&0xa90153f3_u32.to_le_bytes()), // stp x19, x20, [sp, 16]
    plain(&0xf90013f5_u32.to_le_bytes()), // str x21, [sp, 32]
    plain(&0x910003fd_u32.to_le_bytes()), // mov x29, sp
    plain(&0xaa0003f3_u32.to_le_bytes()), // mov x19, x0
    plain(&0xaa0103f4_u32.to_le_bytes()), // mov x20, x1
    plain(&0xf9000044_u32.to_le_bytes()), // str x4, [x2]
    plain(&0xaa0203e0_u32.to_le_bytes()), // mov x0, x2
    plain(&0xd63f0060_u32.to_le_bytes()), // blr x3
    with(&0x90000015_u32.to_le_bytes(), R_AARCH64_ADR_PREL_PG_HI21, State), // adrp x21, …
    with(&0x910002b5_u32.to_le_bytes(), R_AARCH64_ADD_ABS_LO12_NC, State), // add x21, x21, …
    plain(&0xf94006a0_u32.to_le_bytes()), // ldr x0, [x21, 8]
    plain(&0x910042a1_u32.to_le_bytes()), // add x1, x21, 16
    plain(&0xf8206833_u32.to_le_bytes()), // str x19, [x1, x0]
    plain(&0xaa0103f3_u32.to_le_bytes()), // mov x19, x1
    plain(&0xf9400682_u32.to_le_bytes()), // ldr x2, [x20, 8]
    with(&0x90000014_u32.to_le_bytes(), R_AARCH64_ADR_PREL_PG_HI21, Fatbins), // adrp x20, …
    with(&0x91000294_u32.to_le_bytes(), R_AARCH64_ADD_ABS_LO12_NC, Fatbins), // add x20, x20, …
    plain(&0xf8206a82_u32.to_le_bytes()), // str x2, [x20, x0]
    plain(&0x91002000_u32.to_le_bytes()), // add x0, x0, 8
    plain(&0xf90006a0_u32.to_le_bytes()), // str x0, [x21, 8]
    plain(&0x8b130000_u32.to_le_bytes()), // add x0, x0, x19
    plain(&0xeb14001f_u32.to_le_bytes()), // cmp x0, x20
    plain(&0x540001e1_u32.to_le_bytes()), // b.ne done
    with(&0x90000000_u32.to_le_bytes(), R_AARCH64_ADR_PREL_PG_HI21, Wrapper), // adrp x0, …
    with(&0x91000000_u32.to_le_bytes(), R_AARCH64_ADD_ABS_LO12_NC, Wrapper), // add x0, x0, …
    with(&0x94000000_u32.to_le_bytes(), R_AARCH64_CALL26, Import("__cudaRegisterFatBinary")), // bl …
    plain(&0xf90002a0_u32.to_le_bytes()), // str x0, [x21]
    with(&0x90000000_u32.to_le_bytes(), R_AARCH64_ADR_PREL_PG_HI21, Unregister), // adrp x0, …
    with(&0x91000000_u32.to_le_bytes(), R_AARCH64_ADD_ABS_LO12_NC, Unregister), // add x0, x0, …
    with(&0x94000000_u32.to_le_bytes(), R_AARCH64_CALL26, Import("atexit")), // bl …
    plain(&0xf94002a0_u32.to_le_bytes()), // n…: ldr x0, [x21]
    plain(&0xf8408661_u32.to_le_bytes()), // ldr x1, [x19], 8
    plain(&0xd63f0020_u32.to_le_bytes()), // blr x1
    plain(&0xeb14027f_u32.to_le_bytes()), // cmp x19, x20
    plain(&0x54ffff81_u32.to_le_bytes()), // b.ne n…
    plain(&0xf94002a0_u32.to_le_bytes()), // ldr x0, [x21]
    with(&0x94000000_u32.to_le_bytes(), R_AARCH64_CALL26, Import("__cudaRegisterFatBinaryEnd")), // bl …
    plain(&0xf94013f5_u32.to_le_bytes()), // done: ldr x21, [sp, 32]
    plain(&0xa94153f3_u32.to_le_bytes()), // ldp x19, x20, [sp, 16]
    plain(&0xa8c37bfd_u32.to_le_bytes()), // ldp x29, x30, [sp], 48
    plain(&0xd65f03c0_u32.to_le_bytes()), // ret
];

#[rustfmt::skip]
const UNREGISTER: &[Instruction] = &[
    plain(&0xd503245f_u32.to_le_bytes()), // bti c
    with(&0x90000000_u32.to_le_bytes(), R_AARCH64_ADR_PREL_PG_HI21, State), // adrp x0, …
    with(&0x91000000_u32.to_le_bytes(), R_AARCH64_ADD_ABS_LO12_NC, State), // add x0, x0, …
    plain(&0xf9400000_u32.to_le_bytes()), // ldr x0, [x0]
    with(&0x14000000_u32.to_le_bytes(), R_AARCH64_JUMP26, Import("__cudaUnregisterFatBinary")), // b …
];
