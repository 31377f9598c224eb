//! From sm_100, a mask in `.nv.compat` names the GPUs on which code runs without being compiled again.

use super::ids::ModuleId;
use super::liveness::Liveness;
use super::opcodes::{is_reciprocal, opcode};
use super::program::{Body, Program};
use crate::formats::cubin::{Part, Plane};
use crate::foundations::target::FastPath;

/// The sm_100 opcodes that were never seen to bar the fast path to sm_103: integer, memory and control instructions.
#[rustfmt::skip]
const PORTABLE_OPCODES: &[u16] = &[
    0x02, 0x03, 0x05, 0x06, 0x07, 0x0a, 0x0c, 0x10, 0x11, 0x12, 0x13, 0x14, 0x16, 0x19, 0x1b, 0x1c, 0x24, 0x25, 0x26,
    0x27, 0x31, 0x36, 0x3b, 0x46, 0x48, 0x82, 0x86, 0x87, 0x8c, 0x90, 0x91, 0x92, 0x99, 0xa4, 0xa5, 0xbd, 0xbf, 0xca,
    0x100, 0x101, 0x105, 0x106, 0x109, 0x111, 0x112, 0x118, 0x119, 0x11a, 0x11b, 0x11d, 0x141, 0x142, 0x143, 0x144,
    0x145, 0x146, 0x147, 0x148, 0x149, 0x14d, 0x150, 0x155, 0x156, 0x15c, 0x15d, 0x166, 0x180, 0x181, 0x182, 0x183,
    0x184, 0x185, 0x186, 0x187, 0x188, 0x189, 0x18a, 0x18c, 0x18f, 0x192, 0x199, 0x19d, 0x1a1, 0x1a3, 0x1a6, 0x1a9,
    0x1aa, 0x1ab, 0x1ac, 0x1ae, 0x1af, 0x1c3, 0x1c4, 0x1c7,
];

/// Whether a function has only instructions that do not bar the fast path.
fn is_portable(body: Body) -> bool {
    let instructions = body.part(Plane::Machine, Part::Code).map_or(&[][..], |code| code.data.as_chunks().0);
    instructions.iter().all(|each| PORTABLE_OPCODES.binary_search(&opcode(each)).is_ok() || is_reciprocal(each))
}

/// The fast-path mask for the functions of a module that go into the output; `None` if there are none. It is the mask
/// that the module has `stated`, or else the target's `usual` one. The target's mask for portable code takes its place
/// if all those functions are portable, and the module either states no mask, as in CUDA 12, or states the usual one
/// and has lost functions. nvlink finds the mask by compiling.
pub fn mask(program: &Program, live: &Liveness, id: ModuleId, usual: FastPath, stated: Option<u64>) -> Option<u64> {
    let mut functions = live.written_functions(program, id);
    let count = functions.clone().count();
    if count == 0 {
        return None;
    }
    let has_lost_functions = count < program.modules[id].functions.len();
    // The code is examined only if no mask is stated, or a removed function may be why the usual one is.
    let may_be_too_strict = stated.is_none_or(|stated| stated == usual.mask && has_lost_functions);
    Some(match usual.if_portable {
        Some(mask) if may_be_too_strict && functions.all(|(_, body)| is_portable(body)) => mask,
        _ => stated.unwrap_or(usual.mask),
    })
}
