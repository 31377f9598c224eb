//! `--slim`, and the options that go with it.

use super::values::Values;
use crate::foundations::diagnostics::{Problem, Result, lossy};
use crate::foundations::target::GpuList;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CompressMode {
    Default,
    Speed,
    Balance,
    Size,
}

const MODES: [(&str, CompressMode); 4] = [
    ("default", CompressMode::Default),
    ("speed", CompressMode::Speed),
    ("balance", CompressMode::Balance),
    ("size", CompressMode::Size),
];

impl CompressMode {
    /// The mode that a value of `--compress-mode` names. `None` for `none`.
    pub(super) fn named(name: &str) -> Option<Self> {
        MODES.into_iter().find(|&(known, _)| known == name).map(|(_, mode)| mode)
    }
}

/// What the outputs of host links lose.
#[derive(Clone)]
pub struct Slim {
    /// `--slim-programs`: shared libraries stay whole.
    pub spares_libraries: bool,
    pub gpus: Option<GpuList>,
    pub compression: Option<CompressMode>,
    /// A shared library loses its LTO IR too.
    pub drops_lto_ir: bool,
}

impl Slim {
    /// Reads `--slim` and the options that go with it. `None` if no option asks for it.
    pub(super) fn read(values: &Values) -> Result<Option<Self>> {
        if !values.on("slim") && !values.on("slim-programs") {
            if let Some(option) = values.first_given(&["--gpu", "--drop-lto-ir"]) {
                return Err(Problem::ConflictingOptions(option, "no --slim").into());
            }
            return Ok(None);
        }
        Ok(Some(Slim {
            spares_libraries: values.on("slim-programs"),
            gpus: gpus(values)?,
            compression: values.text("compress-mode").and_then(|name| CompressMode::named(&name)),
            drops_lto_ir: values.on("drop-lto-ir"),
        }))
    }

    /// Whether it can change the machine code and PTX of any module. Otherwise code without `-rdc` can lose only LTO
    /// IR.
    pub fn touches_every_module(&self) -> bool {
        self.gpus.is_some() || self.compression.is_some()
    }

    /// The option that asked for the slimming.
    pub fn option(&self) -> &'static str {
        if self.spares_libraries { "--slim-programs" } else { "--slim" }
    }

    /// The options that ask for all this. No word needs quotes.
    pub fn words(&self) -> Vec<String> {
        let mut words = vec![self.option().to_string()];
        words.extend(self.gpus.iter().map(|gpus| format!("--gpu={gpus}")));
        let mode = MODES.into_iter().find(|&(_, mode)| Some(mode) == self.compression);
        words.extend(mode.map(|(name, _)| format!("--compress-mode={name}")));
        if self.drops_lto_ir {
            words.push("--drop-lto-ir".into());
        }
        words
    }
}

/// The GPUs that `--gpu` lists, if it is given.
fn gpus(values: &Values) -> Result<Option<GpuList>> {
    if !values.given("gpu") {
        return Ok(None);
    }
    let refuse = |advice: String| Problem::InvalidArgument("--gpu").with_note(advice);
    let text = lossy(&values.bytes("gpu").join(&b','));
    let gpus = GpuList::parse(&text).ok_or_else(|| refuse(GpuList::HOW_TO_WRITE.into()))?;
    match gpus.unknown() {
        Some(gpu) => {
            Err(refuse(format!("{gpu} is not a GPU that this release knows; an earlier one with + takes it in")))
        }
        None => Ok(Some(gpus)),
    }
}
