//! Joins the sections of one name, module after module: global data, the user's constants, debug information.

use foldhash::HashMap;

use super::debug::{Pruned, PrunedSection, PrunedTables};
use super::order::{Variable, by_alignment};
use super::{Extent, fixed};
use crate::formats::cubin::{Flaw, Module, Plane, PoolKind, Role, Section, Space, Symbol, elf};
use crate::foundations::diagnostics::{Result, lossy};
use crate::linking::dialect::Dialect;
use crate::linking::link::ids::{Id, ModuleId, PoolId, SymbolId, Table};
use crate::linking::link::program::{Common, Program};

const ZEROED_NAME: &[u8] = b".nv.global";

pub struct Pool<'a> {
    pub name: &'a [u8],
    pub kind: PoolKind,
    pub section_kind: u32,
    pub flags: u32,
    pub extent: Extent,
    /// For a Mercury pool, the machine pool that has the very same bytes.
    pub shares_bytes_with: Option<PoolId>,
    has_contents: bool,
}

impl Pool<'_> {
    pub fn plane(&self) -> Plane {
        Plane::of_flags(self.flags)
    }

    /// Updates `shares_bytes_with` for a section with contents that joins at `offset`. The pool shares its bytes only
    /// as long as each such section has a `twin` at the same offset of one pool.
    fn note_contents(&mut self, offset: u64, twin: Option<&Contribution>) {
        let still_shares = |twin: &&Contribution| {
            twin.offset == offset && (!self.has_contents || self.shares_bytes_with == Some(twin.pool))
        };
        self.shares_bytes_with = twin.filter(still_shares).map(|twin| twin.pool);
        self.has_contents = true;
    }
}

/// One input section's place in a pool.
pub struct Contribution {
    pub section: u32,
    pub pool: PoolId,
    pub offset: u64,
    /// Where its bytes go. Only folding makes this differ from `offset`.
    pub stored_at: Option<u64>,
    /// What is left of it, if the parts about removed functions are cut out.
    pub pruned: Option<Box<Pruned>>,
}

/// The start of a pool is kept for this module's section.
#[derive(PartialEq)]
struct KeptStart {
    pool: PoolId,
    module: ModuleId,
}

#[derive(Default)]
pub struct Pools<'a> {
    pub pools: Table<PoolId, Pool<'a>>,
    pub common_pool: Option<PoolId>,
    contributions: Table<ModuleId, Vec<Contribution>>,
    by_name: HashMap<&'a [u8], PoolId>,
    /// The variables that are placed one by one, not with their sections: common and reserved ones.
    singles: HashMap<SymbolId, u64>,
    reserved_start: u64,
    kept_starts: Vec<KeptStart>,
    /// Some constants stand before those of earlier modules.
    pub is_reordered: bool,
}

impl<'a> Pools<'a> {
    /// Joins all the modules' sections into pools, and then places the common and the reserved variables.
    pub fn new(dialect: &Dialect, program: &Program<'a>, pruned: PrunedTables) -> Result<Self> {
        let mut pruned = pruned.into_iter();
        let mut pools = Pools::default();
        for kind in [PoolKind::Constant, PoolKind::Addresses] {
            pools.reserve_start(program, kind);
        }
        for module in program.modules.ids() {
            pools.add_module(program, module, pruned.next().unwrap_or_default())?;
        }
        pools.add_commons(dialect, program);
        pools.add_reserved(dialect, program);
        Ok(pools)
    }

    /// Keeps the start of a bank for the first module whose code expects its data there.
    fn reserve_start(&mut self, program: &Program<'a>, kind: PoolKind) {
        let Some((id, module)) = program.modules.entries().find(|(_, module)| fixed::has_fixed_pool(module, kind))
        else {
            return;
        };
        let is_bank = |section: &&Section| section.role == Role::Pool(kind);
        let mut earlier_sections = program.modules.iter().take(id.index()).flat_map(|earlier| &earlier.sections);
        self.is_reordered |= earlier_sections.any(|section| is_bank(&section));
        for section in module.sections.iter().filter(is_bank) {
            let pool = self.pool(section.name, kind, section.kind, section.flags);
            self.pools[pool].extent.append(section.into());
            self.kept_starts.push(KeptStart { pool, module: id });
        }
    }

    pub fn named(&self, name: &[u8]) -> Option<PoolId> {
        self.by_name.get(name).copied()
    }

    /// The pool of the machine plane that holds the same things; for one of that plane, itself.
    pub fn machine_twin(&self, id: PoolId) -> Option<PoolId> {
        let pool = &self.pools[id];
        match pool.kind {
            _ if pool.plane() == Plane::Machine => Some(id),
            PoolKind::Unloaded(_) => self.named(pool.name.strip_prefix(elf::MERCURY_PREFIX.as_bytes())?),
            kind => self
                .pools
                .ids()
                .find(|&other| (self.pools[other].kind, self.pools[other].plane()) == (kind, Plane::Machine)),
        }
    }

    /// Appends a module's sections to their pools, in their `pruned` form if they have one, and records where each
    /// went. A zeroed section whose variables are all beaten is left out, as is an extensible module's empty reserved
    /// one. It fails if a section is of another kind than its pool.
    fn add_module(&mut self, program: &Program<'a>, id: ModuleId, pruned: Vec<PrunedSection>) -> Result<()> {
        let module = &program.modules[id];
        let mut pruned = pruned.into_iter().peekable();
        let mut contributions: Vec<Contribution> = Vec::new();
        for (index, section) in module.sections.iter().enumerate() {
            let Role::Pool(kind) = section.role else { continue };
            let is_left_out = match kind {
                PoolKind::Zeroed => is_all_beaten(program, id, index as u32),
                PoolKind::ReservedShared => module.is_extensible && section.size == 0,
                _ => false,
            };
            if is_left_out {
                continue;
            }
            let pool_id = self.pool(section.name, kind, section.kind, section.flags);
            let comes_first = self.kept_starts.contains(&KeptStart { pool: pool_id, module: id });
            let pool = &mut self.pools[pool_id];
            if pool.kind != kind || pool.flags != section.flags {
                let cause = format!("section '{}' is of another kind in other inputs", lossy(section.name));
                return Err(Flaw::Malformed(cause).in_file(&module.name));
            }
            let pruned = pruned.next_if(|next| next.index as usize == index).map(|next| Box::new(next.table));
            let size = pruned.as_ref().map_or(section.size, |pruned| pruned.bytes.len() as u64);
            let has_room_already = kind == PoolKind::ReservedShared || comes_first;
            let offset = if has_room_already { 0 } else { pool.extent.append(Extent { size, ..section.into() }) };
            if size > 0 {
                pool.note_contents(offset, machine_twin(module, section, &contributions));
            }
            contributions.push(Contribution {
                section: index as u32,
                pool: pool_id,
                offset,
                stored_at: Some(offset),
                pruned,
            });
        }
        self.contributions.push(contributions);
        Ok(())
    }

    /// The pool of this name, which is made if there is none yet.
    fn pool(&mut self, name: &'a [u8], kind: PoolKind, section_kind: u32, flags: u32) -> PoolId {
        let new = Pool {
            name,
            kind,
            section_kind,
            flags,
            extent: Extent::default(),
            shares_bytes_with: None,
            has_contents: false,
        };
        *self.by_name.entry(name).or_insert_with(|| self.pools.push(new))
    }

    /// Places the common variables. They follow all the others, the last to appear first.
    fn add_commons(&mut self, dialect: &Dialect, program: &Program) {
        let is_zeroed = |symbol: &Symbol| {
            symbol.is_common() || dialect.commons_displace_zeros && symbol.role == Role::Pool(PoolKind::Zeroed)
        };
        for &Common { symbol, align } in
            program.commons.iter().rev().filter(|common| is_zeroed(program.symbol(common.symbol)))
        {
            let pool = self.pool(ZEROED_NAME, PoolKind::Zeroed, elf::SHT_GLOBAL, elf::SHF_WRITE | elf::SHF_ALLOC);
            self.common_pool = Some(pool);
            let offset = self.pools[pool].extent.append(Extent { size: program.symbol(symbol).size, align });
            self.singles.insert(symbol, offset);
        }
    }

    /// Places the system's own shared variables. In machine code from sm_100 they follow 64 bytes that the driver uses.
    fn add_reserved(&mut self, dialect: &Dialect, program: &Program) {
        if !self.pools.iter().any(|pool| pool.kind == PoolKind::ReservedShared) {
            return;
        }
        let is_reserved = |symbol: &Symbol| symbol.space() == Space::Reserved && symbol.is_defined();
        let variables =
            program.symbols.ids().filter(|&id| is_reserved(program.symbol(id))).map(|id| Variable::of(program, id));
        let mut all = Extent::default();
        for variable in by_alignment(variables.collect()) {
            self.singles.insert(variable.symbol, all.append(variable.extent));
        }
        self.reserved_start = dialect.reserved_variables_start;
        for id in self.pools.ids() {
            if self.pools[id].kind == PoolKind::ReservedShared {
                self.pools[id].extent = Extent { size: all.size + self.reserved_start(self.pools[id].plane()), ..all };
            }
        }
    }

    /// The offset of the system's first shared variable.
    pub fn reserved_start(&self, plane: Plane) -> u64 {
        if plane == Plane::Machine { self.reserved_start } else { 0 }
    }

    /// Stores a module's constants at another offset, or nowhere, in a bank of a new size. Their symbols stay.
    pub fn move_constants(&mut self, module: ModuleId, offset: Option<u64>, bank_size: u64) {
        for contribution in &mut self.contributions[module] {
            let pool = &mut self.pools[contribution.pool];
            if pool.kind == PoolKind::Constant {
                contribution.stored_at = offset;
                pool.extent.size = bank_size;
            }
        }
    }

    pub fn of_module(&self, module: ModuleId) -> &[Contribution] {
        &self.contributions[module]
    }

    pub fn contribution(&self, module: ModuleId, section: u32) -> Option<&Contribution> {
        let contributions = self.of_module(module);
        contributions.binary_search_by_key(&section, |part| part.section).ok().map(|at| &contributions[at])
    }

    /// The offset of a variable that is placed by itself: a common or a reserved one.
    pub fn single_offset(&self, symbol: SymbolId) -> Option<u64> {
        self.singles.get(&symbol).copied()
    }

    /// The bytes of one kind of memory that the program uses.
    pub fn total(&self, kind: PoolKind) -> u64 {
        let of_kind = self.pools.iter().filter(|pool| pool.kind == kind && pool.plane() == Plane::Machine);
        of_kind.map(|pool| pool.extent.size).fold(0, u64::saturating_add)
    }
}

/// Whether all variables of a module's section are beaten, or it has none. Zeroed ones then take no room, though
/// initialised ones do.
fn is_all_beaten(program: &Program, id: ModuleId, section: u32) -> bool {
    let symbols = (0..).zip(&program.modules[id].symbols);
    let mut inside = symbols.filter(|(_, symbol)| symbol.section == section && symbol.kind() != elf::STT_SECTION);
    inside.all(|(index, _)| program.is_beaten(id, index))
}

/// For a Mercury section, the one among a module's `earlier` contributions that has the very same bytes. A pruned one
/// counts only if its bytes are unchanged and it has no relocations.
fn machine_twin<'c>(module: &Module, section: &Section, earlier: &'c [Contribution]) -> Option<&'c Contribution> {
    if section.plane() != Plane::Mercury || section.size == 0 {
        return None;
    }
    let is_twin = |contribution: &&Contribution| {
        let other = &module.sections[contribution.section as usize];
        let is_unchanged = |pruned: &Pruned| {
            pruned.bytes == other.data
                && pruned.added_relocations.is_empty()
                && module.relocations_of(other).next().is_none()
        };
        other.shares_bytes_with(section)
            && other.role == section.role
            && other.plane() == Plane::Machine
            && contribution.pruned.as_deref().is_none_or(is_unchanged)
    };
    earlier.iter().find(is_twin)
}
