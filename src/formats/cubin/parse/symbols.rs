//! Reads and checks the symbol tables.

use std::hash::BuildHasher;

use object::LittleEndian as LE;
use object::elf::Sym64;

use super::reader::{MAX_ALIGNMENT, MAX_SIZE, Reader};
use crate::formats::cubin::elf::*;
use crate::formats::cubin::{
    Checked, Flaw, Module, NONE, Part, PoolKind, Role, Section, Space, Symbol, require, string_at, u32_at,
};
use crate::foundations::diagnostics::lossy;

const MAX_NAME: usize = 1 << 24;
/// Names can share their bytes. All together may be this many times as long as the cubin, which bounds the work.
const MAX_NAMES_PER_BYTE: usize = 16;

impl<'a> Reader<'a> {
    /// Reads the table of each plane, and notes the sections' symbols and the shared variables.
    pub(super) fn read_symbols(&mut self) -> Checked<()> {
        let find = |kind| self.module.sections.iter().position(|section| section.kind == kind);
        let machine = find(SHT_SYMTAB).ok_or("it has no symbol table")?;
        let mercury = find(SHT_MERCURY_SYMTAB);
        let strings = self.module.sections.get(self.headers[machine].sh_link.get(LE) as usize);
        self.strings = strings.ok_or("its symbol table has no strings")?.data;
        self.module.symbols = self.symbol_table(machine, None)?;
        require(!self.module.symbols.is_empty(), "its symbol table is empty")?;
        if let Some(mercury) = mercury {
            self.module.mercury_symbols = self.symbol_table(mercury, Some(&self.module.symbols))?;
        }
        for (index, symbol) in self.module.symbols.iter().enumerate() {
            if symbol.kind() == STT_SECTION && symbol.is_defined() {
                self.module.sections[symbol.section as usize].symbol = index as u32;
            } else if symbol.space() == Space::Shared {
                self.module.summary.shared_variables.push(index as u32);
            }
        }
        Ok(())
    }

    /// Decodes the symbols in the section `table`, and hashes the names that are not local. A Mercury table takes its
    /// names from its `twins`, and must agree with them.
    fn symbol_table(&self, table: usize, twins: Option<&[Symbol<'a>]>) -> Checked<Vec<Symbol<'a>>> {
        let sections = &self.module.sections;
        let entries: &[Sym64<LE>] =
            object::slice_from_all_bytes(sections[table].data).or(Err("a symbol is cut short"))?;
        // Section indices that do not fit 16 bits lie in a second table, which links to this one.
        let is_wide_table =
            |&at: &usize| sections[at].kind == SHT_SYMTAB_SHNDX && self.headers[at].sh_link.get(LE) as usize == table;
        let wide = (0..sections.len()).find(is_wide_table).map_or(&[][..], |at| sections[at].data);
        let mut symbols = Vec::with_capacity(entries.len());
        let mut name_bytes = 0;
        for (index, entry) in entries.iter().enumerate() {
            let info = entry.st_info.0;
            let other = entry.st_other.0;
            let section = section_of(entry, index, wide, sections.len())?;
            let value = entry.st_value.get(LE);
            let size = entry.st_size.get(LE);
            let mut symbol = Symbol { value, size, section, info, other, ..Symbol::NULL };
            if let Some(twins) = twins {
                let agrees = |twin: &&Symbol| twin.info == info && twin.is_defined() == symbol.is_defined();
                symbol.name = twins.get(index).filter(agrees).ok_or("its two symbol tables disagree")?.name;
            } else if symbol.kind() != STT_SECTION {
                symbol.name =
                    string_at(self.strings, entry.st_name.get(LE)).ok_or("a symbol's name is out of range")?;
                name_bytes += symbol.name.len();
                require(
                    symbol.name.len() <= MAX_NAME && name_bytes <= MAX_NAMES_PER_BYTE * self.bytes.len(),
                    "its names are too long",
                )?;
                if !symbol.is_local() {
                    symbol.hash = foldhash::fast::FixedState::default().hash_one(symbol.name) as u32;
                }
            }
            symbols.push(symbol);
        }
        Ok(symbols)
    }

    /// Gives each symbol the role and the owner of its section, and then corrects the alignment of shared variables.
    pub(super) fn locate_symbols(&mut self) {
        let Module { sections, functions, symbols, mercury_symbols, .. } = &mut self.module;
        for symbol in symbols.iter_mut().chain(mercury_symbols) {
            if let Some(section) = sections.get(symbol.section as usize) {
                symbol.role = section.role;
                symbol.owner = functions.get(section.owner as usize).map_or(NONE, |function| function.symbol);
            }
        }
        self.take_shared_align_from_variables();
    }

    /// Sets the module's `shared_align` to the largest alignment of its sized shared variables outside kernels. It does
    /// so only if a dynamic array lies among those variables.
    fn take_shared_align_from_variables(&mut self) {
        let Module { symbols, summary, .. } = &mut self.module;
        let shared = summary.shared_variables.iter().map(|&index| &symbols[index as usize]);
        let outside_kernels = shared.filter(|symbol| symbol.role == Role::SharedVariables);
        // A -r link aligns their section for dynamic arrays too, which says nothing about the variables.
        if outside_kernels.clone().any(Symbol::is_dynamic_shared) {
            let sized = outside_kernels.filter(|symbol| symbol.size > 0);
            // A shared variable's value is its alignment.
            summary.shared_align = sized.map(|symbol| symbol.value as u32).fold(0, u32::max);
        }
    }

    /// Checks each symbol, and that Mercury twins lie in the same kind of place.
    pub(super) fn check_symbols(&self) -> Checked<()> {
        let module = &self.module;
        for symbol in module.symbols.iter().chain(&module.mercury_symbols) {
            check_symbol(module, symbol)?;
        }
        let home = |symbol: &Symbol| (symbol.role, symbol.owner, symbol.is_common());
        let same_home = |(machine, mercury)| home(machine) == home(mercury);
        require(module.symbols.iter().zip(&module.mercury_symbols).all(same_home), "its two symbol tables disagree")
    }
}

/// The section of the symbol at `index`, as [`Symbol::section`] has it. `wide` is the table of wide indices.
fn section_of(entry: &Sym64<LE>, index: usize, wide: &[u8], section_count: usize) -> Checked<u32> {
    match entry.st_shndx.get(LE).0 {
        SHN_COMMON if entry.st_type().0 == STT_CUDA_OBJECT => Ok(Symbol::COMMON),
        SHN_XINDEX => {
            let section = u32_at(wide, 4 * index).filter(|&at| (at as usize) < section_count);
            Ok(section.ok_or("a symbol's section is missing")?)
        }
        at if u32::from(at) < SHN_LORESERVE && usize::from(at) < section_count => Ok(at.into()),
        _ => Err("a symbol's section does not exist".into()),
    }
}

/// Checks that a symbol's value, size and section suit its type.
fn check_symbol(module: &Module, symbol: &Symbol) -> Checked<()> {
    require(
        (symbol.value <= MAX_SIZE || !symbol.is_defined()) && symbol.size <= MAX_SIZE,
        "a symbol's value or size is above 1 TiB",
    )?;
    require(symbol.binding() <= STB_WEAK, "a symbol has an unknown binding")?;
    let role = module.section_of(symbol).map(|section| section.role);
    // In an extensible program the values of shared and local variables are offsets already, not alignments.
    let is_placed_by_link =
        (!module.is_extensible || symbol.space() == Space::Reserved) && role.is_some_and(is_laid_out_by_link);
    let value_is_alignment = symbol.is_common() || is_placed_by_link || symbol.is_dynamic_shared();
    match symbol.kind() {
        STT_SECTION => require(symbol.is_local() && symbol.is_defined(), "a section symbol has no section")?,
        STT_FUNC => require(role.is_none_or(|role| role == Role::Part(Part::Code)), "a function is outside the code")?,
        STT_NOTYPE | STT_OBJECT | STT_CUDA_OBJECT if value_is_alignment => {
            // A -r link gives each kernel's dynamic memory a symbol whose value is an offset.
            let align = symbol.value.max(1);
            let is_offset = symbol.is_internal() && symbol.is_dynamic_shared();
            require(
                (align.is_power_of_two() || is_offset) && align <= MAX_ALIGNMENT,
                "a variable's alignment is not a power of two up to 1 MiB",
            )?;
        }
        // Any other variable's value is an offset. It must lie within its section, if it has one that is not code.
        STT_NOTYPE | STT_OBJECT | STT_CUDA_OBJECT => {
            let inside = |section: &Section| section.role != Role::Table && symbol.value + symbol.size <= section.size;
            let in_code = role == Some(Role::Part(Part::Code));
            require(in_code || module.section_of(symbol).is_none_or(inside), "a variable is outside its section")?;
        }
        // A global texture has no section, and a kernel's parameter has that of the kernel's code.
        STT_TEXTURE..=STT_SURFACE => require(
            role.is_none_or(|role| role == Role::Part(Part::Code)),
            "a texture is neither global nor a parameter",
        )?,
        other => {
            return Err(Flaw::Unsupported(format!("symbol '{}' has the type {other}", lossy(symbol.name))));
        }
    }
    Ok(())
}

/// Whether the value of a variable in such a section is its alignment.
fn is_laid_out_by_link(role: Role) -> bool {
    matches!(
        role,
        Role::SharedVariables | Role::Part(Part::Shared | Part::Local) | Role::Pool(PoolKind::ReservedShared)
    )
}
