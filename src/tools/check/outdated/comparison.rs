//! Compares the modules of a device link that has no digests with its cubins. Only a certain difference counts.
//!
//! A strong definition or a local variable must be in the link as it is, if its name is. Of a weak definition the link
//! takes any one, and it drops a local function that nothing calls. So there, what the link has must be some module's.

use foldhash::{HashMap, HashSet};

use super::likeness::Likeness;
use crate::formats::cubin::relocation::Relocation;
use crate::formats::cubin::{self, Module, Part, Plane, PoolKind, Role, Section, Symbol, elf, instruction};
use crate::foundations::diagnostics::Result;
use crate::foundations::target::Release;
use crate::foundations::workers::Workers;
use crate::linking::input::fatbin::{self, Code};
use crate::linking::input::origin;
use crate::linking::link::patterns::Patterns;
use crate::linking::uses::Binding;
use crate::tools::check::linked_cubins::{Cubins, Definition, Definitions};
use crate::tools::host_files::HeldModule;
use crate::tools::host_files::file::{EmbeddedModule, File};

const MODULES_PER_THREAD: usize = 4;

struct Linked<'l> {
    code: Code,
    is_debug: bool,
    release: Option<Release>,
    definitions: Definitions<'l>,
}

/// How one module compares. The numbers are places among the linked definitions.
#[derive(Default)]
struct Verdict {
    differs: bool,
    has_other_constants: bool,
    /// The bytes of its constant variables.
    constants: Vec<u8>,
    /// The definitions that may be its own.
    explained: Vec<usize>,
    /// Those that are not, and may be another module's.
    unexplained: Vec<usize>,
}

/// The names of the modules whose code or data is certainly not what `link` has. A module has changed if its own
/// comparison says so, or if its constants differ and nvlink cannot have folded them. If all the link's modules are
/// known, it has also changed if a linked definition with one of its names matches no module.
pub fn changed_modules(link: &File, modules: &[HeldModule], workers: &Workers) -> Result<Vec<String>> {
    let Some(cubins) = Cubins::of(link) else { return Ok(Vec::new()) };
    let Some(definitions) = Definitions::of(&cubins) else { return Ok(Vec::new()) };
    let linked = Linked { code: cubins.code, is_debug: cubins.is_debug(), release: cubins.release(), definitions };
    let mut used_by_file = HashMap::default();
    for HeldModule { file, .. } in modules {
        used_by_file.entry(&file.name).or_insert_with(|| Patterns::from_iter(file.recorded_uses.iter().copied()));
    }
    let verdicts = workers.map(modules.len(), MODULES_PER_THREAD, |(), at| {
        Ok(compare(modules[at].module, &linked, &used_by_file[&modules[at].file.name]))
    })?;
    let explained = HashSet::from_iter(verdicts.iter().flatten().flat_map(|verdict| &verdict.explained).copied());
    // A link can also have taken bare cubins and PTX, of which the host link knows nothing.
    let is_stranger =
        |(at, definition): (usize, &Definition)| definition.binding == Binding::Global && !explained.contains(&at);
    let has_strangers = linked.definitions.all.iter().enumerate().any(is_stranger);
    let knows_all_modules = verdicts.iter().flatten().count() == link.covered.len() && !has_strangers;
    let may_be_folded = have_equal_constants(verdicts.iter().flatten());
    // Other constants count unless they may be folded, and an unexplained definition if all modules are known.
    let is_changed = |verdict: &Verdict| {
        verdict.differs
            || verdict.has_other_constants && !may_be_folded
            || knows_all_modules && verdict.unexplained.iter().any(|at| !explained.contains(at))
    };
    let changed = modules.iter().zip(&verdicts).filter(|(_, verdict)| verdict.as_ref().is_some_and(is_changed));
    Ok(changed.map(|(held, _)| held.name()).collect())
}

/// Whether two modules have the same constants. nvlink may then have folded them, and left their symbols on other
/// bytes.
fn have_equal_constants<'v>(verdicts: impl Iterator<Item = &'v Verdict>) -> bool {
    let mut seen = HashSet::default();
    verdicts.filter(|verdict| !verdict.constants.is_empty()).any(|verdict| !seen.insert(&verdict.constants))
}

/// Compares one module with the linked cubins. `None` if the module has no cubin for the very target. `used_by_host`
/// has what its file's host code names.
fn compare(module: &EmbeddedModule, linked: &Linked, used_by_host: &Patterns) -> Option<Verdict> {
    let code = linked.code;
    let entry = fatbin::choose(&module.entries, code.arch, false).filter(|entry| entry.code == code)?;
    let image = origin::unpacked(&entry, origin::MAX_UNPACKED)?;
    let module = cubin::parse("", &image).ok()?;
    let mut comparison = Comparison {
        likeness: Likeness { module: &module, linked: &linked.definitions },
        used_by_host,
        is_all_compiled_again: linked.is_debug || linked.release != Some(module.release),
        verdict: Verdict::default(),
    };
    comparison.compare_functions();
    comparison.compare_variables();
    Some(comparison.verdict)
}

struct Comparison<'c> {
    likeness: Likeness<'c>,
    used_by_host: &'c Patterns<'c>,
    /// The link is for debugging or of another release, so it has compiled all the module's Mercury code again.
    is_all_compiled_again: bool,
    verdict: Verdict,
}

impl Comparison<'_> {
    /// Compares the module's functions with the linked ones. The verdict differs if a strong global one has changed, or
    /// if a kernel that the host uses is absent.
    fn compare_functions(&mut self) {
        let (module, likeness) = (self.likeness.module, self.likeness);
        for function in &module.functions {
            let symbol = module.symbol(Plane::Machine, function.symbol);
            let Some(code) = module.part(function, Plane::Machine, Part::Code) else { continue };
            let is_compiled_again =
                module.has_mercury() && (self.is_all_compiled_again || instruction::has_fence(code.data));
            let is_same = |other: &Definition| is_compiled_again || likeness.is_same_function(function, code, other);
            let is_found = self.seek(symbol, is_same);
            // An absent function may have been dropped as dead, and a local or weak one may be another module's.
            let is_absent = likeness.linked.named(symbol.name).is_empty();
            if is_absent {
                self.verdict.differs |= symbol.is_kernel() && self.used_by_host.matches(symbol.name);
            } else {
                self.verdict.differs |= !is_found && !symbol.is_local() && !symbol.is_weak();
            }
        }
        // An alias is a second name for code that was compared above.
        for (symbol, index) in module.symbols.iter().zip(0..) {
            if symbol.is_function() && symbol.is_defined() && symbol.owner != index {
                self.verdict.explained.extend(likeness.linked.named(symbol.name));
            }
        }
    }

    /// Compares the module's variables with the linked ones. The verdict differs if one that the host uses is absent,
    /// or if one that is not weak has changed. A changed constant is only noted, since it may have been folded.
    fn compare_variables(&mut self) {
        let (module, likeness) = (self.likeness.module, self.likeness);
        let mut relocations = HashMap::default();
        for symbol in module.symbols.iter().filter(|symbol| is_variable(symbol)) {
            let section = &module.sections[symbol.section as usize];
            let is_constant = symbol.role == Role::Pool(PoolKind::Constant);
            let in_section = relocations.entry(symbol.section).or_insert_with(|| sorted_relocations(module, section));
            let is_found = self.seek(symbol, |other| likeness.is_same_variable(symbol, in_section, other));
            if is_constant && self.verdict.constants.is_empty() {
                self.verdict.constants = section.data.into();
            }
            if likeness.linked.named(symbol.name).is_empty() {
                self.verdict.differs |= self.used_by_host.matches(symbol.name);
            } else if !is_found && !symbol.is_weak() {
                self.verdict.differs |= !is_constant;
                self.verdict.has_other_constants |= is_constant;
            }
        }
    }

    /// Whether one of the linked definitions of the symbol's name `is_same`. The verdict notes those that are and,
    /// unless the symbol is a constant, those that are not.
    fn seek(&mut self, symbol: &Symbol, is_same: impl Fn(&Definition) -> bool) -> bool {
        let (linked, mut is_found) = (self.likeness.linked, false);
        for &at in linked.named(symbol.name) {
            if is_same(&linked.all[at]) {
                self.verdict.explained.push(at);
                is_found = true;
            } else if symbol.role != Role::Pool(PoolKind::Constant) {
                self.verdict.unexplained.push(at);
            }
        }
        is_found
    }
}

fn is_variable(symbol: &Symbol) -> bool {
    let is_in_pool = matches!(symbol.role, Role::Pool(PoolKind::Initialized | PoolKind::Zeroed | PoolKind::Constant));
    is_in_pool && symbol.kind() != elf::STT_SECTION && !symbol.is_texture_like()
}

fn sorted_relocations(module: &Module, section: &Section) -> Vec<Relocation> {
    let mut relocations = Vec::from_iter(module.relocations_of(section));
    relocations.sort_by_key(|entry| entry.offset);
    relocations
}
