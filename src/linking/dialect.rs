//! The one value that says how a link's release and target want things done.

use crate::formats::cubin::attribute::{self, Merge};
use crate::formats::cubin::compat::{self, Rule};
use crate::formats::cubin::{Compression, Plane, elf};
use crate::foundations::target::{Arch, FastPath, Generation, Release, Variant};

/// Where a cubin says for which GPU and by which release it was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Header {
    /// In the ELF header alone. There are no notes.
    Bare,
    /// In the flags, `.note.nv.cuver` and the first word of each tool note.
    VersionNote,
    /// In the flags, `.note.nv.cuinfo` and `.nv.compat`.
    InfoNote,
}

impl Header {
    /// The ELF header's OS ABI and its version.
    pub fn abi(self) -> (u8, u8) {
        if self == Header::Bare { (elf::BARE_OS_ABI, elf::BARE_ABI_VERSION) } else { (elf::OS_ABI, elf::ABI_VERSION) }
    }
}

/// What becomes of a note's index that does not fit in its byte of the ELF header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoteIndex {
    Saturates,
    Wraps,
}

/// What becomes of the symbols of jump tables, in the outputs that keep the compiler's own symbols.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableSymbols {
    Unchanged,
    /// They are named after their Mercury section, and numbered through their module.
    Numbered,
    Dropped,
}

#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    pub release: Release,
    pub arch: Arch,

    // The file.
    pub header: Header,
    pub note_index: NoteIndex,
    /// The note names the target itself, not the oldest virtual target among the inputs.
    pub note_names_real_target: bool,
    pub notes_have_symbols: bool,
    pub has_compat_section: bool,
    /// `.nv.rel.action` describes newer relocations to older drivers.
    pub has_relocation_actions: bool,
    /// `--preserve-relocs` lists all relocations that were applied, not only those of shared variables.
    pub lists_all_applied_relocations: bool,
    /// Constants, code and parameter banks each get a segment, and only code is executable.
    pub separates_segments: bool,
    /// Symbols that follow the global ones count as local in the table's `sh_info`.
    pub counts_late_locals: bool,
    /// A relocation without an addend, unless it is its table's first, leaves the name of a REL table in the strings.
    pub names_unused_rel_tables: bool,
    /// A table of wide section indices comes after the debug sections. Without Mercury its earlier place stays empty.
    pub wide_table_follows_debug: bool,
    /// A Mercury section that shares its twin's bytes takes no room, but what follows it gets its alignment.
    pub aligns_after_shared_bytes: bool,
    /// Weak definitions stand among the local symbols, not the global ones.
    pub lists_weak_as_local: bool,

    // Mercury.
    /// Sections have twins in a second plane.
    pub has_mercury: bool,
    pub call_graph_has_twin: bool,
    /// The compiler writes the string tables anew, and does not align the section headers.
    pub compacts_names: bool,
    pub table_symbols: TableSymbols,
    /// The Mercury version that a function gets if it states none.
    pub default_mercury_version: Option<u16>,
    pub fast_path: Option<FastPath>,
    /// The fast-path mask of a program without code.
    pub empty_fast_path: u64,
    /// `.nv.compat` passes on the fast-path masks that the inputs state.
    pub merges_stated_fast_paths: bool,

    // Symbols and attributes.
    /// Weak copies of a function are compared by the registers in their section headers, which lack them from sm_90.
    pub compares_header_registers: bool,
    /// The parameter banks of a kernel's weak copies must have one size, and a strong copy's is laid after them.
    pub merges_parameter_banks: bool,
    /// Under `-g` or `--preserve-relocs`, a module that is the first to declare a function gets a nameless symbol,
    /// which stands in for its null symbol.
    pub marks_declaring_modules: bool,
    /// A common variable gets a place of its own even if a module defines it as zeros, and must come first.
    pub commons_displace_zeros: bool,
    /// A function's barrier count is in the flags of its code section, not in an attribute.
    pub barriers_in_section_flags: bool,
    /// A program's only kernel keeps its own sparse MMA mask, whatever its callees have.
    pub sole_kernel_keeps_mma_mask: bool,
    /// A program's only kernel lists its externs from the last to the first.
    pub sole_kernel_reverses_externs: bool,
    /// The sparse MMA mask that a function gets if it states none, as an alias does not.
    pub unknown_mma_mask: Option<u16>,
    /// `--verbose` reports barriers.
    pub reports_barriers: bool,
    /// `--verbose` reports the numbered banks, the texture slots and the system's shared memory.
    pub reports_banks: bool,

    // Shared memory.
    /// The bytes at the start of shared memory that are set aside for the system.
    pub reserved_shared: u64,
    /// Those bytes are added after empty sections have been removed, and so to every section that stays.
    pub reserves_after_removal: bool,
    /// Where the system's own variables start in machine code.
    pub reserved_variables_start: u64,
    /// The symbols by which code finds those variables keep NVIDIA's type.
    pub reserved_symbols_are_typed: bool,
    /// Dynamic memory gets the alignment that its arrays ask for, not just 16.
    pub aligns_dynamic_shared: bool,
    /// A variable that one kernel alone reaches gets a local symbol.
    pub localizes_kernel_variables: bool,

    // Constant banks.
    /// Small equal sections of constants are folded when unused kernels are removed.
    pub folds_constants: bool,
    pub texture_slots_align: u64,
    /// Where the slots start if no kernel has parameters before them.
    pub first_texture_slot: u64,
    pub max_surfaces: usize,
    /// A sampler's index stands at the start of its slot, not after a texture's.
    pub samplers_fill_low_bits: bool,
    /// The relocations of texture slots have addends, and kernels name the slots' bank in an attribute.
    pub describes_texture_slots: bool,

    // Debug information.
    /// The entries of removed functions are cut out.
    pub prunes_debug_tables: bool,
    /// The entries on weak copies that lost point to the chosen one, instead of to nothing.
    pub relocates_losing_debug_entries: bool,

    // The fatbin.
    pub default_compression: Compression,
    /// An entry has room for an identifier even if there is none.
    pub fatbin_always_has_ident: bool,
}

impl Dialect {
    /// Works out each setting from the link's CUDA release and target.
    pub fn new(release: Release, arch: Arch) -> Self {
        // A release's number is its version without the dot, so `since(130)` means from CUDA 13.0 on.
        let since = |first| release >= Release(first);
        let generation = arch.generation();
        let fast_path = arch.fast_path();
        let mercury = generation >= Generation::Blackwell;
        let header = if since(130) {
            Header::InfoNote
        } else if mercury {
            Header::VersionNote
        } else {
            Header::Bare
        };
        Dialect {
            release,
            arch,
            header,
            note_index: if mercury && !since(131) { NoteIndex::Wraps } else { NoteIndex::Saturates },
            note_names_real_target: header == Header::VersionNote && !since(129),
            notes_have_symbols: header == Header::InfoNote,
            has_compat_section: header != Header::Bare && generation >= Generation::Hopper,
            has_relocation_actions: !mercury,
            lists_all_applied_relocations: !mercury,
            separates_segments: mercury,
            counts_late_locals: since(130),
            names_unused_rel_tables: !since(135),
            wide_table_follows_debug: since(133),
            aligns_after_shared_bytes: mercury && !since(129),
            lists_weak_as_local: !since(134),
            has_mercury: mercury,
            call_graph_has_twin: mercury && since(134),
            compacts_names: mercury && since(135),
            table_symbols: if !mercury || since(135) {
                TableSymbols::Unchanged
            } else if since(130) {
                TableSymbols::Numbered
            } else {
                TableSymbols::Dropped
            },
            default_mercury_version: (mercury && since(130)).then_some(0x100),
            fast_path: (mercury && since(130)).then_some(fast_path),
            empty_fast_path: if since(133) { fast_path.if_portable.unwrap_or(fast_path.mask) } else { 0 },
            merges_stated_fast_paths: !mercury && since(132),
            compares_header_registers: !since(130),
            merges_parameter_banks: !mercury,
            marks_declaring_modules: !since(130),
            commons_displace_zeros: !since(133),
            barriers_in_section_flags: header == Header::Bare,
            sole_kernel_keeps_mma_mask: since(130),
            sole_kernel_reverses_externs: !since(132),
            unknown_mma_mask: (generation >= Generation::Hopper).then_some(0x8000),
            reports_barriers: since(126),
            reports_banks: !mercury,
            reserved_shared: if generation >= Generation::Hopper { 0x400 } else { 0 },
            reserves_after_removal: mercury,
            reserved_variables_start: if mercury { 0x40 } else { 0 },
            reserved_symbols_are_typed: mercury,
            aligns_dynamic_shared: since(131),
            localizes_kernel_variables: since(134),
            folds_constants: !since(135),
            texture_slots_align: if mercury { 16 } else { 4 },
            first_texture_slot: if mercury { 0x380 } else { 0 },
            max_surfaces: if generation >= Generation::Volta { 32 } else { 16 },
            samplers_fill_low_bits: mercury,
            describes_texture_slots: mercury,
            prunes_debug_tables: mercury,
            relocates_losing_debug_entries: !since(128),
            default_compression: if since(130) { Compression::Zstd } else { Compression::Lz4 },
            fatbin_always_has_ident: !since(126),
        }
    }

    /// The plane that nvlink links. From Mercury it compiles the machine code again.
    pub fn linked_plane(&self) -> Plane {
        if self.has_mercury { Plane::Mercury } else { Plane::Machine }
    }

    /// The most static shared memory that a kernel may have, in bytes.
    pub fn static_shared_limit(&self, extended: bool) -> u64 {
        1024 * if extended || self.arch.variant == Variant::Specific { self.arch.shared_kib() } else { 48 }
    }

    /// How kernels get an attribute from the functions that they reach; `None` if they do not.
    pub fn inheritance(&self, row: &attribute::Row) -> Option<Merge> {
        let inheritance = row.inheritance?;
        let applies = self.release >= inheritance.since && (self.has_mercury || !inheritance.needs_recompiling);
        applies.then_some(inheritance.merge)
    }

    /// Whether nvlink would compile a module's tensor-memory code again, because its conventions have changed since.
    pub fn renews_tensor_memory_code_of(&self, release: Release) -> bool {
        release < Release(130) && self.release >= Release(130)
    }

    /// The attributes that the output's `.nv.compat` can have.
    pub fn compat_rules(&self) -> impl Iterator<Item = &'static Rule> + use<> {
        compat::rules_of(self.release, self.has_mercury)
    }
}
