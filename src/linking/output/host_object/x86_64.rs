//! The registration code for x86-64.

use object::Architecture;
use object::elf::*;

use super::machine::{Instruction, Machine, Place::*, Protection, plain, with};

pub static MACHINE: Machine = Machine {
    architecture: Architecture::X86_64,
    protection: Protection {
        property: GNU_PROPERTY_X86_FEATURE_1_AND,
        features: GNU_PROPERTY_X86_FEATURE_1_IBT | GNU_PROPERTY_X86_FEATURE_1_SHSTK,
    },
    code_align: 1,
    pointer: R_X86_64_64,
    relative_word: R_X86_64_PC32,
    operand_bias: -4,
    entry: ENTRY,
    record: RECORD,
    unregister: UNREGISTER,
    jump: b"\xf3\x0f\x1e\xfa\xe9\x00\x00\x00\x00", // endbr64; jmp …
    jump_relocation: R_X86_64_PLT32,
    frame_factors: [1, 0x78, 16],
    // The frame starts at rsp + 8, below which the return address lies.
    entry_frame: &[0x0c, 7, 8, 0x90, 1],
    // One step after each push and each pop.
    record_frame: &[
        0x41, 0x0e, 16, 0x83, 2, 0x41, 0x0e, 24, 0x86, 3, 0x42, 0x0e, 32, 0x8c, 4, 0x02, 123, 0x0e, 24, 0x41, 0x0e, 16,
        0x41, 0x0e, 8,
    ],
};

#[rustfmt::skip]
const ENTRY: &[Instruction] = &[
    plain(b"\xf3\x0f\x1e\xfa"), // endbr64
    with(b"\x48\x8b\x35\x00\x00\x00\x00", R_X86_64_REX_GOTPCRELX, ModuleWrapper), // mov rsi, […]
    with(b"\x48\x8d\x15\x00\x00\x00\x00", R_X86_64_PC32, ModuleSlot), // lea rdx, […]
    with(b"\x4c\x8d\x05\x00\x00\x00\x00", R_X86_64_PC32, ModuleName), // lea r8, […]
    with(b"\xe9\x00\x00\x00\x00", R_X86_64_PC32, Record), // jmp …
];

#[rustfmt::skip]
const RECORD: &[Instruction] = &[
    plain(b"\x53"), // push rbx
    plain(b"\x55"), // push rbp
    plain(b"\x41\x54"), // push r12
    plain(b"\x48\x89\xfb"), // mov rbx, rdi
    plain(b"\x48\x89\xf5"), // mov rbp, rsi
    plain(b"\x4c\x89\x02"), // mov [rdx], r8
    plain(b"\x48\x89\xd7"), // mov rdi, rdx
    plain(b"\xff\xd1"), // call rcx
    with(b"\x4c\x8d\x25\x00\x00\x00\x00", R_X86_64_PC32, State), // lea r12, […]
    plain(b"\x49\x8b\x44\x24\x08"), // mov rax, [r12+8]
    plain(b"\x49\x89\x5c\x04\x10"), // mov [r12+rax+16], rbx
    plain(b"\x48\x8b\x55\x08"), // mov rdx, [rbp+8]
    with(b"\x48\x8d\x2d\x00\x00\x00\x00", R_X86_64_PC32, Fatbins), // lea rbp, […]
    plain(b"\x48\x89\x54\x05\x00"), // mov [rbp+rax], rdx
    plain(b"\x48\x83\xc0\x08"), // add rax, 8
    plain(b"\x49\x89\x44\x24\x08"), // mov [r12+8], rax
    plain(b"\x49\x8d\x5c\x24\x10"), // lea rbx, [r12+16]
    plain(b"\x48\x01\xd8"), // add rax, rbx
    plain(b"\x48\x39\xe8"), // cmp rax, rbp
    plain(b"\x75\x34"), // jne done
    with(b"\x48\x8d\x3d\x00\x00\x00\x00", R_X86_64_PC32, Wrapper), // lea rdi, […]
    with(b"\xe8\x00\x00\x00\x00", R_X86_64_PLT32, Import("__cudaRegisterFatBinary")), // call …
    plain(b"\x49\x89\x04\x24"), // mov [r12], rax
    with(b"\x48\x8d\x3d\x00\x00\x00\x00", R_X86_64_PC32, Unregister), // lea rdi, […]
    with(b"\xe8\x00\x00\x00\x00", R_X86_64_PLT32, Import("atexit")), // call …
    plain(b"\x49\x8b\x3c\x24"), // n…: mov rdi, [r12]
    plain(b"\xff\x13"), // call [rbx]
    plain(b"\x48\x83\xc3\x08"), // add rbx, 8
    plain(b"\x48\x39\xeb"), // cmp rbx, rbp
    plain(b"\x75\xf1"), // jne n…
    plain(b"\x49\x8b\x3c\x24"), // mov rdi, [r12]
    with(b"\xe8\x00\x00\x00\x00", R_X86_64_PLT32, Import("__cudaRegisterFatBinaryEnd")), // call …
    plain(b"\x41\x5c"), // done: pop r12
    plain(b"\x5d"), // pop rbp
    plain(b"\x5b"), // pop rbx
    plain(b"\xc3"), // ret
];

#[rustfmt::skip]
const UNREGISTER: &[Instruction] = &[
    plain(b"\xf3\x0f\x1e\xfa"), // endbr64
    with(b"\x48\x8b\x3d\x00\x00\x00\x00", R_X86_64_PC32, State), // mov rdi, […]
    with(b"\xe9\x00\x00\x00\x00", R_X86_64_PLT32, Import("__cudaUnregisterFatBinary")), // jmp …
];
