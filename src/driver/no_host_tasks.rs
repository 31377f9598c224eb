//! Takes the place of `host_tasks` on a system that has none.

use super::Settings;
use crate::config::Task;
use crate::diagnostics::{Report, Result};
use crate::options::Parser;
use crate::outcome::Outcome;

pub fn run(_: Task, _: &Parser, _: &Settings, _: &mut Report, _: &mut Outcome) -> Result<()> {
    unreachable!("their options are refused when they are read")
}
