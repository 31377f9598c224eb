//! The CSV rows of `--time`.

use crate::compile::Step;
use crate::config::Config;

pub const HEADER: &str =
    "source file name , phase name , phase input files , phase output file , arch , tool, metric , unit\n";

pub fn rows(config: &Config, steps: &[Step]) -> String {
    let field = |text: &String| {
        if text.contains([',', '"', '\n', '\r']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.clone() }
    };
    let row = |step: &Step| {
        format!(
            "{} , {} , nvlink , {:.4} , ms\n",
            step.columns.each_ref().map(field).join(" , "),
            config.arch,
            step.time.as_secs_f64() * 1e3
        )
    };
    steps.iter().map(row).collect()
}
