//! What the compilers did: the CSV rows of `--time`, and lines for `-v` and `--time-phases`.

use std::collections::BTreeMap;

use crate::linking::compile::{JobRecord, TimedPhase};
use crate::linking::config::Config;

pub const HEADER: &str =
    "source file name , phase name , phase input files , phase output file , arch , tool, metric , unit\n";

/// A CSV row for each phase.
pub fn rows(config: &Config, phases: &[TimedPhase]) -> String {
    let field = |text: &String| {
        if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.clone() }
    };
    let row = |timed: &TimedPhase| {
        format!(
            "{} , {} , nvlink , {:.4} , ms\n",
            timed.columns.each_ref().map(field).join(" , "),
            config.arch,
            timed.time.as_secs_f64() * 1e3
        )
    };
    phases.iter().map(row).collect()
}

/// A line for each job, with its time.
pub fn job_lines(records: &[JobRecord]) -> impl Iterator<Item = String> {
    records.iter().map(|JobRecord { purpose, subject, time, is_reused }| {
        let of = if subject.is_empty() { String::new() } else { format!(" ({subject})") };
        format!("job {:10.2} ms, {purpose}{of}{}", time.as_secs_f64() * 1e3, if *is_reused { ", cached" } else { "" })
    })
}

/// A line for each purpose of jobs, with how many were taken from the cache and how many were compiled.
pub fn reuse_lines(records: &[JobRecord]) -> impl Iterator<Item = String> {
    #[derive(Default)]
    struct Counts {
        reused: usize,
        compiled: usize,
    }
    let mut by_purpose: BTreeMap<_, Counts> = BTreeMap::new();
    for record in records {
        let counts = by_purpose.entry(record.purpose).or_default();
        if record.is_reused {
            counts.reused += 1;
        } else {
            counts.compiled += 1;
        }
    }
    by_purpose
        .into_iter()
        .map(|(purpose, Counts { reused, compiled })| format!("cache: {purpose}: {reused} reused, {compiled} compiled"))
}
