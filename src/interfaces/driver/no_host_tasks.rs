//! Takes the place of `host_tasks` on a system that has none.

use super::Settings;
use crate::foundations::diagnostics::{Report, Result};
use crate::foundations::options::Parser;
use crate::foundations::outcome::Outcome;
use crate::linking::config::Task;

pub fn run(_: Task, _: &Parser, _: &Settings, _: &mut Report, _: &mut Outcome) -> Result<()> {
    unreachable!("their options are refused when they are read")
}
