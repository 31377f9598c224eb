//! What a host file's symbol tables say beyond the names that it defines and needs.

use foldhash::{HashMap, HashSet};
use object::elf::{self, STB_GLOBAL, STT_FUNC, STV_DEFAULT};
use object::read::elf::Sym;
use object::{LittleEndian as LE, Object, RelocationFlags, RelocationTarget};

use super::file::{File, Kind};
use crate::linking::input::host;

impl<'a> File<'a> {
    /// The names of its local functions.
    pub fn local_functions(&self) -> Vec<&'a [u8]> {
        let Some(table) = self.elf().map(|elf| *elf.elf_symbol_table()) else { return Vec::new() };
        let locals = table.iter().filter(|symbol| symbol.is_local() && symbol.st_type() == STT_FUNC);
        locals.filter_map(|symbol| table.symbol_name(LE, symbol).ok()).collect()
    }

    /// The names that the loader binds for it. An earlier file's definition wins over its own.
    pub fn bound_by_loader(&self) -> HashSet<&'a [u8]> {
        let Some(elf) = self.elf() else { return Default::default() };
        let table = elf.elf_dynamic_symbol_table();
        let name = |(_, relocation): (u64, object::Relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => table.symbol_name(LE, table.symbol(index).ok()?).ok(),
            _ => None,
        };
        elf.dynamic_relocations().into_iter().flatten().filter_map(name).collect()
    }

    /// The names of libraries' symbols for which a program has an address of its own: a variable that it has copied, or
    /// a function whose entry in its table of calls stands for it.
    pub fn readdressed_names(&self) -> Vec<&'a [u8]> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let table = elf.elf_dynamic_symbol_table();
        // An undefined symbol with a value is a function whose entry in the table of calls stands for it.
        let mut symbols =
            Vec::from_iter(table.iter().filter(|symbol| symbol.is_undefined(LE) && symbol.st_value(LE) != 0));
        let copy = RelocationFlags::Elf {
            r_type: if self.machine == elf::EM_AARCH64.0 { elf::R_AARCH64_COPY } else { elf::R_X86_64_COPY },
        };
        for (_, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            if relocation.flags() == copy
                && let RelocationTarget::Symbol(index) = relocation.target()
            {
                symbols.extend(table.symbol(index));
            }
        }
        symbols.into_iter().filter_map(|symbol| table.symbol_name(LE, symbol).ok()).collect()
    }

    /// The version of each dynamic symbol that has one, defined or not.
    pub fn symbol_versions(&self) -> HashMap<&'a [u8], &'a [u8]> {
        let Some(elf) = self.elf() else { return HashMap::default() };
        let Ok(Some(versions)) = elf.elf_section_table().versions(LE, self.bytes) else { return HashMap::default() };
        let table = elf.elf_dynamic_symbol_table();
        let version = |(index, symbol)| {
            let version = versions.version(versions.version_index(LE, index).index()).ok()??;
            Some((table.symbol_name(LE, symbol).ok()?, version.name()))
        };
        table.enumerate().filter_map(version).collect()
    }

    /// The definitions that a finished file exports, or that a shared library made of an object can.
    pub fn visible_definitions(&self) -> Vec<&'a [u8]> {
        self.visible(|_| true)
    }

    /// The strong ones among its visible definitions, which no other module's inline code defines too, less the symbols
    /// of fatbins. Without any, all its visible functions.
    pub fn distinctive_definitions(&self) -> Vec<&'a [u8]> {
        let mut strong = self.visible(|symbol| symbol.st_bind() == STB_GLOBAL);
        strong.retain(|name| !name.starts_with(host::WRAPPER_PREFIX.as_bytes()));
        if strong.is_empty() { self.visible(|symbol| symbol.st_type() == STT_FUNC) } else { strong }
    }

    /// The names of the wanted symbols that it defines and that other files can see.
    fn visible(&self, is_wanted: fn(&elf::Sym64<LE>) -> bool) -> Vec<&'a [u8]> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let table = if self.kind == Kind::Object { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
        let defined = table.iter().filter(|symbol| !symbol.is_local() && !symbol.is_undefined(LE) && is_wanted(symbol));
        let visible = defined.filter(|symbol| [STV_DEFAULT, elf::STV_PROTECTED].contains(&symbol.st_visibility()));
        visible.filter_map(|symbol| table.symbol_name(LE, symbol).ok()).collect()
    }
}
