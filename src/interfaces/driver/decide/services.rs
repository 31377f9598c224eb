//! What the passes need beside the program.

use crate::foundations::diagnostics::Report;
use crate::foundations::workers::Workers;
use crate::interfaces::driver::phases::Phases;

pub struct Services<'s, 'o> {
    pub workers: &'s Workers<'s>,
    pub report: &'s mut Report<'o>,
    pub phases: &'s mut Phases,
}
