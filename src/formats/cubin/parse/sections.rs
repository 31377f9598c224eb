//! Reads the section headers, and finds out which function each section belongs to.

use enum_map::enum_map;
use object::LittleEndian as LE;
use object::elf::SectionHeader64;

use super::reader::{MAX_ALIGNMENT, MAX_SIZE, Reader, contents};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::{
    Checked, Flaw, Function, Module, NONE, Part, Plane, PoolKind, Role, Section, Unloaded, require, u32_at,
};
use crate::foundations::diagnostics::lossy;

/// What a section of this type and with these flags is to the link. `None` if it is unknown.
fn role(kind: u32, flags: u32) -> Option<Role> {
    let belongs_to_function = flags & SHF_INFO_LINK != 0;
    Some(match (kind, belongs_to_function) {
        (SHT_PROGBITS, _) if flags & SHF_EXECINSTR != 0 => Role::Part(Part::Code),
        (SHT_CAPSULE, _) => Role::Part(Part::Code),
        (SHT_BANK0, _) => Role::Part(Part::Parameters),
        (SHT_BANK2 | SHT_MERCURY_LITERALS, _) => Role::Part(Part::Literals),
        (SHT_LOCAL, true) => Role::Part(Part::Local),
        (SHT_SHARED, true) => Role::Part(Part::Shared),
        (SHT_SHARED, false) => Role::SharedVariables,
        (SHT_GLOBAL, _) => Role::Pool(PoolKind::Zeroed),
        (SHT_GLOBAL_INIT, _) => Role::Pool(PoolKind::Initialized),
        (SHT_BANK3 | SHT_MERCURY_USER_BANK, false) => Role::Pool(PoolKind::Constant),
        (SHT_BANK4 | SHT_MERCURY_ADDRESS_BANK, false) => Role::Pool(PoolKind::Addresses),
        (SHT_RESERVED_SHARED, false) => Role::Pool(PoolKind::ReservedShared),
        (SHT_PROGBITS | SHT_METADATA | SHT_HOST, false) if flags & SHF_ALLOC == 0 => {
            // The caller finds the exact kind from the name.
            Role::Pool(PoolKind::Unloaded(Unloaded::Metadata))
        }
        (SHT_NULL | SHT_SYMTAB | SHT_STRTAB | SHT_RELA | SHT_NOTE | SHT_REL | SHT_SYMTAB_SHNDX, _) => Role::Table,
        (SHT_INFO | SHT_CALLGRAPH | SHT_PROTOTYPE | SHT_REL_ACTION | SHT_RESOLVED_RELA | SHT_COMPAT, _) => Role::Table,
        (
            SHT_MERCURY_RELA | SHT_MERCURY_INFO | SHT_MERCURY_SYMTAB | SHT_MERCURY_CALLGRAPH | SHT_MERCURY_PROTOTYPE,
            _,
        ) => Role::Table,
        _ => return None,
    })
}

impl<'a> Reader<'a> {
    /// Adds every section to the module, and notes in its summary any literals and the alignment of shared variables.
    pub(super) fn read_sections(&mut self) -> Checked<()> {
        let mut stored = 0;
        for header in self.headers {
            let section = self.read_section(header)?;
            stored += section.data.len();
            let summary = &mut self.module.summary;
            summary.has_literals |= section.role == Role::Part(Part::Literals);
            if section.role == Role::SharedVariables {
                summary.shared_align = summary.shared_align.max(section.align);
            }
            self.module.sections.push(section);
        }
        // Only Mercury twins share bytes. More sharing would let a small file ask for unbounded work.
        require(stored <= 2 * self.bytes.len(), "its sections overlap")?;
        require(
            self.module.sections.first().is_some_and(|first| first.kind == SHT_NULL),
            "its first section is not null",
        )
    }

    /// Decodes one section's header, finds its role, and checks its size and alignment. It has no owner yet.
    fn read_section(&self, header: &SectionHeader64<LE>) -> Checked<Section<'a>> {
        let kind = header.sh_type.get(LE).0;
        let flags = header.sh_flags.get(LE).0 as u32;
        let size = header.sh_size.get(LE);
        let align = header.sh_addralign.get(LE).max(1);
        let info = header.sh_info.get(LE);
        let role = match role(kind, flags) {
            // Attributes whose `sh_info` names a section of code belong to that function.
            _ if matches!(kind, SHT_INFO | SHT_MERCURY_INFO) && info != 0 => Role::Part(Part::Attributes),
            Some(role) => role,
            None if matches!(kind, SHT_UNIFIED_FUNCTIONS | SHT_UNIFIED_VARIABLES) => return Err(Flaw::Unified),
            None => {
                let name = lossy(self.name_of(header)?);
                return Err(Flaw::Unsupported(format!("section '{name}' has the unknown type {kind:#x}")));
            }
        };
        // A second -r link takes the offset of dynamic shared memory, such as 48, for an alignment.
        let is_shared = matches!(role, Role::SharedVariables | Role::Part(Part::Shared));
        let is_offset = is_shared && align.is_multiple_of(16);
        require(
            (align.is_power_of_two() || is_offset) && align <= MAX_ALIGNMENT,
            "a section's alignment is not a power of two up to 1 MiB",
        )?;
        require(size <= MAX_SIZE, "a section is larger than 1 TiB")?;
        let has_no_bytes = matches!(kind, SHT_NULL | SHT_GLOBAL | SHT_LOCAL | SHT_SHARED | SHT_RESERVED_SHARED);
        let data = if has_no_bytes { &[] } else { contents(self.bytes, header)? };
        // Only pools and notes are told apart by their names.
        let name = if matches!(role, Role::Pool(_)) || kind == SHT_NOTE { self.name_of(header)? } else { &[] };
        let role = match role {
            Role::Pool(PoolKind::Unloaded(_)) => Role::Pool(PoolKind::Unloaded(Unloaded::of_name(name))),
            role => role,
        };
        let align = align as u32;
        let relocations = enum_map! { _ => NONE };
        Ok(Section {
            name,
            data,
            packed_at: None,
            size,
            kind,
            flags,
            align,
            info,
            role,
            owner: NONE,
            symbol: NONE,
            relocations,
        })
    }

    /// Makes a function for each section of machine code.
    pub(super) fn find_functions(&mut self) -> Checked<()> {
        let Module { sections, symbols, functions, .. } = &mut self.module;
        let is_code = |section: &Section| section.role == Role::Part(Part::Code) && section.plane() == Plane::Machine;
        functions.reserve_exact(sections.iter().filter(|section| is_code(section)).count());
        for (index, section) in sections.iter_mut().enumerate() {
            if is_code(section) {
                // The low bits of `sh_info` are the function's symbol, and the high bits its count of registers.
                let symbol = section.info % (1 << FUNCTION_SYMBOL_BITS);
                let names_it =
                    symbols.get(symbol as usize).is_some_and(|s| s.is_function() && s.section as usize == index);
                require(names_it, "a code section does not name its function")?;
                section.owner = functions.len() as u32;
                let mut parts = enum_map! { _ => enum_map! { _ => NONE } };
                parts[Plane::Machine][Part::Code] = index as u32;
                let registers = section.info >> FUNCTION_SYMBOL_BITS;
                functions.push(Function { symbol, parts, registers, frame: 0, max_registers: None });
            }
        }
        Ok(())
    }

    /// Gives each function its other sections. Capsules come first, since Mercury's parts hang on them.
    pub(super) fn attach_parts(&mut self) -> Checked<()> {
        self.attach_parts_where(|section| section.kind == SHT_CAPSULE)?;
        self.attach_parts_where(|section| section.kind != SHT_CAPSULE)?;
        self.check_twins()
    }

    /// Gives each part that `is_chosen`, and has no owner yet, to the function whose code it names. Fails if it names
    /// no code, if its Mercury flag does not suit its type, or if the function has such a part already.
    fn attach_parts_where(&mut self, is_chosen: impl Fn(&Section) -> bool) -> Checked<()> {
        let Module { sections, functions, .. } = &mut self.module;
        for index in 0..sections.len() {
            let section = &sections[index];
            let Role::Part(part) = section.role else { continue };
            if section.owner != NONE || !is_chosen(section) {
                continue;
            }
            // A capsule names its code in its first word, and any other part in its header.
            let code = if section.kind == SHT_CAPSULE { u32_at(section.data, 0).unwrap_or(NONE) } else { section.info };
            let code =
                sections.get(code as usize).filter(|code| code.role == Role::Part(Part::Code) && code.owner != NONE);
            let owner = code.ok_or("a function's section does not name its code")?.owner;
            let is_mercury = matches!(section.kind, SHT_CAPSULE | SHT_MERCURY_INFO | SHT_MERCURY_LITERALS);
            require(
                is_mercury == (section.plane() == Plane::Mercury),
                "a section's Mercury flag does not suit its type",
            )?;
            let slot = &mut functions[owner as usize].parts[section.plane()][part];
            require(std::mem::replace(slot, index as u32) == NONE, "a function has two sections of one kind")?;
            sections[index].owner = owner;
        }
        Ok(())
    }

    /// Checks that either every function has a Mercury twin with as many bytes of literals, or no section is Mercury's.
    fn check_twins(&self) -> Checked<()> {
        let Module { sections, functions, .. } = &self.module;
        let has_mercury = self.module.has_mercury();
        let size = |index: u32| sections.get(index as usize).map(|section| section.size);
        let twinned = |function: &Function| {
            let machine = function.parts[Plane::Machine];
            let mercury = function.parts[Plane::Mercury];
            (mercury[Part::Code] != NONE) == has_mercury
                && (!has_mercury || size(machine[Part::Literals]) == size(mercury[Part::Literals]))
        };
        require(functions.iter().all(twinned), "a function's Mercury sections are incomplete")?;
        require(
            has_mercury || sections.iter().all(|s| s.plane() == Plane::Machine),
            "its Mercury symbol table is missing",
        )
    }
}
