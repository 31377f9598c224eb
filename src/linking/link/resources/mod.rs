//! What each kernel needs because of the functions that it reaches: registers, stack, barriers and more.
//!
//! The driver launches a kernel by the kernel's figures alone, and the compiler knew only each function's own.
//! Functions use the same registers in turn, so a kernel needs the most that any has. Frames lie on top of each other,
//! so its stack is the largest sum along a chain of calls; with a recursion there is no bound. The table of attributes
//! says how each of the others is merged.
//!
//! ```text
//! k calls f and g, and g calls h        k    f    g    h
//!                          registers   16   40   24   32      k needs 40, because of f
//!                              frame    8   64   32   48      k needs 8 + 32 + 48 = 88 bytes
//! ```

mod externs;
mod heritable;
mod inherit;
mod needs;
mod stack;

pub use externs::stays_external;
pub use needs::{Inherited, Needs};

use super::graph::Graph;
use super::liveness::Liveness;
use super::program::{Code, Program};
use super::reach::Reach;
use crate::linking::dialect::Dialect;
use needs::Peak;

/// The needs of each live kernel.
pub fn propagate(dialect: &Dialect, program: &Program, graph: &Graph, live: &Liveness, reach: &Reach) -> Vec<Needs> {
    let own = |node, amount: fn(Code) -> u32| {
        program.code(node).map_or(Peak::default(), |code| Peak { amount: amount(code).into(), function: Some(node) })
    };
    let registers = reach.fold(|node| own(node, |code| code.registers), Peak::higher, Peak::higher);
    let stacks = stack::of_kernels(reach, |node| own(node, |code| code.frame));
    let mut needs = Vec::from_iter(registers.into_iter().zip(stacks).map(|(registers, stack)| Needs {
        registers,
        stack,
        ..Needs::default()
    }));
    let words = heritable::read(dialect, program, live);
    inherit::add_attributes(program, graph, live, reach, words.values, &mut needs);
    externs::add(program, live, reach, &words.externs, &mut needs);
    if dialect.sole_kernel_reverses_externs {
        for kernel in needs.iter_mut().filter(|kernel| kernel.externs.is_made_anew) {
            kernel.externs.symbols.reverse();
        }
    }
    needs
}
