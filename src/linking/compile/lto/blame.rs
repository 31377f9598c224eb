//! Finds the files behind a failure of a compiler that was given the whole program.

use super::request::Lto;
use crate::formats::ptx::{self, Linkage};
use crate::foundations::diagnostics::{Problem, Result, Stop, demangle};

/// The optimiser's words for IR of a later release.
const TOO_NEW: &str = "may need newer version of nvJitLink";
/// Its words if it is too old for `--nvvm-latest`.
const LACKS_LATEST: &str = "unrecognized option: -nvvm-latest";

/// The symbol that the optimiser says is defined twice, if it says so.
fn symbol_defined_twice(said: &str) -> Option<&str> {
    let (_, rest) = said.split_once("Linking globals named '")?;
    let (symbol, _) = rest.split_once("': symbol multiply defined")?;
    Some(symbol)
}

/// All that a compiler said, if its failure is what stopped the link.
fn complaint(stop: &Stop) -> Option<String> {
    let Stop::Fatal(problem, rest) = stop else { return None };
    let Problem::CompilerFailed(_, _, first) = &**problem else { return None };
    Some([first.clone(), rest.concat()].join("\n"))
}

/// Makes a compiler's failure blame the file `name`. Any other stop stays as it is.
fn with_culprit(mut stop: Stop, name: &str) -> Stop {
    if let Stop::Fatal(problem, _) = &mut stop
        && let Problem::CompilerFailed(_, blamed, _) = &mut **problem
    {
        *blamed = name.into();
    }
    stop
}

impl Lto<'_> {
    /// Makes a compiler's failure name the whole program, or its module if it has only one. No one input is behind the
    /// optimiser's PTX.
    pub(super) fn blame_ptx(&self, mut stop: Stop) -> Stop {
        if let Stop::Fatal(problem, _) = &mut stop
            && let Problem::CompilerFailed(tool, _, said) = &**problem
        {
            **problem = match self.names[..] {
                [only] => Problem::CompilerFailed(tool, only.into(), said.clone()),
                _ => Problem::CompilerFailedOnProgram(tool, self.names.len(), said.clone()),
            };
        }
        stop
    }

    /// Makes a failure of the optimiser name its cause: `--nvvm-latest`, two files that define one symbol, or one file
    /// that is too new or unreadable. If none is found, the whole program is blamed. Any other stop stays as it is.
    pub(super) fn blame_modules(&self, stop: Stop) -> Stop {
        let Some(said) = complaint(&stop) else { return stop };
        if said.contains(LACKS_LATEST) {
            return Problem::ConflictingOptions("--nvvm-latest", "an nvJitLink before 13.5").with_note(format!(
                "this one is {}; leave the option out, or name CUDA 13.5 with --cuda-home",
                self.tools.describe_optimizer()
            ));
        }
        if let Some(symbol) = symbol_defined_twice(&said)
            && let Ok(definers) = self.definers(symbol)
            && let [first, second, ..] = definers[..]
        {
            let problem = Problem::MultipleDefinition(symbol.into(), second.into(), first.into());
            return problem.with_note(format!("both define {}", demangle(symbol.as_bytes())));
        }
        // The culprit is the file whose name starts a line of the message, or else the first that also fails alone.
        let named = self.names.iter().find(|name| said.lines().any(|line| line.starts_with(&format!("{name}:"))));
        let Some(culprit) = named.copied().or_else(|| self.first_unreadable(&said)) else {
            return self.blame_ptx(stop);
        };
        if said.contains(TOO_NEW) {
            return Problem::IrTooNew(self.tools.describe_optimizer(), culprit.into()).into();
        }
        with_culprit(stop, culprit)
    }

    /// The files with a strong definition of the symbol.
    fn definers(&self, symbol: &str) -> Result<Vec<&str>> {
        let defines = self.schedule.workers.map_slow(self.modules.len(), |at| {
            let survey = self.survey(at)?;
            let items = ptx::parse(&survey.bytes).map(|module| module.items).unwrap_or_default();
            Ok(items.iter().any(|item| item.name == symbol && item.linkage == Linkage::Visible))
        })?;
        Ok(self.names.iter().zip(defines).filter(|&(_, defines)| defines).map(|(&name, _)| name).collect())
    }

    /// The first file on which, alone, the optimiser fails with the same first line as in `said`. If every file fails
    /// so, an option may be the cause, and the answer is `None`. That exception does not hold for IR that is too new.
    fn first_unreadable(&self, said: &str) -> Option<&str> {
        let fails = self.schedule.workers.map_slow(self.modules.len(), |at| {
            let own = self.survey(at).err().and_then(|stop| complaint(&stop));
            Ok(own.is_some_and(|own| own.lines().next() == said.lines().next()))
        });
        let fails = fails.ok()?;
        if !said.contains(TOO_NEW) && !fails.contains(&false) {
            return None;
        }
        fails.iter().position(|&fails| fails).map(|at| self.names[at])
    }
}
