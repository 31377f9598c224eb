//! Fills the host object: the fatbin's wrapper, the state of the registration, and the code that registers.

use std::ops::Range;

use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf};

use super::machine::{Instruction, Machine, Operand, Place};
use super::unwind;
use crate::linking::input::host::{REGISTER_PREFIX, WRAPPER_PREFIX};

/// The magic number, and the version that means a linked fatbin.
const WRAPPER_START: [u32; 2] = [0x4662_43b1, 2];
const POINTER: u64 = 8;
/// The state starts with the handle and the used size.
const STATE_FIELDS: u64 = 2;
/// The hidden symbols by which another object registers the fatbin, and keeps the ids under `--gc-sections`.
pub const WRAPPER_SYMBOL: &str = "__nvlink_rs_wrapper";
pub const IDS_SYMBOL: &str = "__nvlink_rs_ids";

/// The modules that an object registers.
pub struct Registration<'m> {
    pub ids: &'m [Vec<u8>],
    /// The text of [`crate::linking::input::digest::SECTION`].
    pub digests: &'m str,
    pub hides_symbols: bool,
    /// It refers to the modules' wrappers, which makes the host linker take them from archives.
    pub draws_in_members: bool,
    /// Another object has the code that registers them.
    pub is_registered_by_table: bool,
}

pub struct Builder {
    pub object: Object<'static>,
    pub machine: &'static Machine,
    pub text: SectionId,
    /// The handle, how many bytes of each array are used, the callbacks, the fatbins and a null, and a slot for
    /// each module.
    pub state: SectionId,
    pub wrapper: SectionId,
    pub count: u64,
}

type Written<T = ()> = object::write::Result<T>;

/// What a relocation points to.
#[derive(Clone, Copy)]
struct Target {
    symbol: SymbolId,
    offset: u64,
}

/// Where a symbol is defined.
struct Home {
    section: SectionId,
    bytes: Range<u64>,
}

impl Home {
    fn start_of(section: SectionId) -> Self {
        Home { section, bytes: 0..0 }
    }
}

impl Builder {
    /// Where the state has the modules' fatbins, after a callback for each.
    fn fatbins_offset(&self) -> u64 {
        (STATE_FIELDS + self.count) * POINTER
    }

    /// Where the state has a module's slot, after the fatbins and their null.
    fn slot_offset(&self, module: u64) -> u64 {
        self.fatbins_offset() + (self.count + 1 + module) * POINTER
    }

    /// Adds a symbol, which is undefined if it has no `home`.
    fn add_symbol(&mut self, name: &[u8], kind: SymbolKind, scope: SymbolScope, home: Option<Home>) -> SymbolId {
        let section = home.as_ref().map_or(SymbolSection::Undefined, |home| SymbolSection::Section(home.section));
        let bytes = home.map_or(0..0, |home| home.bytes);
        self.object.add_symbol(Symbol {
            name: name.into(),
            value: bytes.start,
            size: bytes.end - bytes.start,
            kind,
            scope,
            weak: false,
            section,
            flags: SymbolFlags::None,
        })
    }

    /// Adds an undefined symbol, and gives it as a target.
    fn import(&mut self, name: &[u8]) -> Target {
        Target { symbol: self.add_symbol(name, SymbolKind::Unknown, SymbolScope::Dynamic, None), offset: 0 }
    }

    /// The target at an offset of one of our sections.
    fn inside(&mut self, section: SectionId, offset: u64) -> Target {
        Target { symbol: self.object.section_symbol(section), offset }
    }

    /// Adds a relocation at `offset` of `section` that points to `target`, with `bias` added to its addend.
    fn relocate(
        &mut self,
        section: SectionId,
        offset: u64,
        r_type: elf::RelocationType,
        target: Target,
        bias: i64,
    ) -> Written {
        let flags = RelocationFlags::Elf { r_type };
        self.object.add_relocation(
            section,
            Relocation { offset, symbol: target.symbol, addend: target.offset as i64 + bias, flags },
        )
    }

    /// Adds the room for the state, and the wrapper that points to the linked fatbin and to the modules' own.
    pub fn add_data(&mut self, fatbin: SectionId) -> Written {
        self.object.append_section_data(fatbin, &[], POINTER);
        self.add_symbol(b"fatbinData", SymbolKind::Label, SymbolScope::Compilation, Some(Home::start_of(fatbin)));
        let state_size = self.slot_offset(self.count);
        self.object.append_section_bss(self.state, state_size, POINTER);
        // The zeros are room for two pointers, which the relocations below fill.
        let fields = [WRAPPER_START, [0; 2], [0; 2]].as_flattened().iter().flat_map(|word| word.to_le_bytes());
        self.object.append_section_data(self.wrapper, &fields.collect::<Vec<_>>(), POINTER);
        let linked = self.inside(fatbin, 0);
        let unlinked = self.inside(self.state, self.fatbins_offset());
        self.relocate(self.wrapper, POINTER, self.machine.pointer, linked, 0)?;
        self.relocate(self.wrapper, 2 * POINTER, self.machine.pointer, unlinked, 0)
    }

    /// Appends a function, and gives its range. `find` gives the target of each place that it refers to.
    fn add_function(
        &mut self,
        name: &[u8],
        scope: SymbolScope,
        code: &[Instruction],
        mut find: impl FnMut(&mut Self, Place) -> Target,
    ) -> Written<Range<u64>> {
        let start = self.object.append_section_data(self.text, &[], self.machine.code_align);
        let mut end = start;
        for Instruction { bytes, operand } in code {
            end = self.object.append_section_data(self.text, bytes, 1) + bytes.len() as u64;
            if let Some(Operand { relocation, place }) = *operand {
                let target = find(self, place);
                self.relocate(self.text, end - 4, relocation, target, self.machine.operand_bias)?;
            }
        }
        self.add_symbol(name, SymbolKind::Text, scope, Some(Home { section: self.text, bytes: start..end }));
        Ok(start..end)
    }

    /// The target of a place that the code shared by all modules refers to.
    fn find_common(&mut self, place: Place) -> Target {
        match place {
            Place::Import(name) => self.import(name.as_bytes()),
            Place::Wrapper => self.inside(self.wrapper, 0),
            Place::Fatbins => self.inside(self.state, self.fatbins_offset()),
            Place::Unregister => self.inside(self.text, 0),
            _ => self.inside(self.state, 0),
        }
    }

    fn add_ids_section(&mut self) -> SectionId {
        self.object.add_section(Vec::new(), b"__nv_module_id".into(), SectionKind::ReadOnlyData)
    }

    /// Appends a module's id to the section of ids, and gives its offset.
    fn add_id(&mut self, section: SectionId, id: &[u8]) -> u64 {
        self.object.append_section_data(section, &[b"def ", id, b"\0"].concat(), 1)
    }

    /// Adds the ids, and the symbols by which another object finds them and the wrapper.
    fn add_symbols_for_table(&mut self, ids: &[Vec<u8>]) {
        let names = self.add_ids_section();
        for id in ids {
            self.add_id(names, id);
        }
        for (name, section) in [(WRAPPER_SYMBOL, self.wrapper), (IDS_SYMBOL, names)] {
            self.add_symbol(name.as_bytes(), SymbolKind::Data, SymbolScope::Linkage, Some(Home::start_of(section)));
        }
    }

    /// Adds the code that registers the modules, with their ids and its unwind table. If another object has the code,
    /// it adds only the ids and the symbols which that object needs.
    pub fn add_code(
        &mut self,
        &Registration { ids, hides_symbols, draws_in_members, is_registered_by_table, .. }: &Registration,
    ) -> Written {
        if is_registered_by_table {
            self.add_symbols_for_table(ids);
            return Ok(());
        }
        if ids.is_empty() {
            return Ok(());
        }
        let machine = self.machine;
        let local = SymbolScope::Compilation;
        let unregister = self.add_function(b"nvl_unregister_fatbin", local, machine.unregister, Self::find_common)?;
        let record = self.add_function(b"nvl_record_module", local, machine.record, Self::find_common)?;
        let names = self.add_ids_section();
        let scope = if hides_symbols { SymbolScope::Linkage } else { SymbolScope::Dynamic };
        let mut end = record.end;
        // A module passes its wrapper too, which serves even where the symbol has been made local.
        let names_wrapper = |instruction: &Instruction| {
            matches!(instruction.operand, Some(Operand { place: Place::ModuleWrapper, .. }))
        };
        let entry =
            Vec::from_iter(machine.entry.iter().copied().filter(|each| draws_in_members || !names_wrapper(each)));
        // Each module gets its `__cudaRegisterLinkedBinary<id>`, which jumps to `record`.
        for (id, index) in ids.iter().zip(0..) {
            let name = self.add_id(names, id);
            let mut wrapper = None;
            let find = |builder: &mut Self, place| match place {
                Place::ModuleWrapper => {
                    *wrapper.get_or_insert_with(|| builder.import(&[WRAPPER_PREFIX.as_bytes(), id].concat()))
                }
                Place::ModuleName => builder.inside(names, name),
                Place::ModuleSlot => builder.inside(builder.state, builder.slot_offset(index)),
                _ => builder.inside(builder.text, record.start),
            };
            end = self.add_function(&[REGISTER_PREFIX.as_bytes(), id].concat(), scope, &entry, find)?.end;
        }
        let entries = record.end..end;
        self.add_unwind_table(&[
            unwind::Function { code: unregister, frame: &[] },
            unwind::Function { code: record, frame: machine.record_frame },
            unwind::Function { code: entries, frame: &[] },
        ])
    }

    /// Adds `.eh_frame` for `functions`, with a relocation to the code of each.
    fn add_unwind_table(&mut self, functions: &[unwind::Function]) -> Written {
        let table = unwind::table(self.machine, functions);
        let frames = self.object.add_section(Vec::new(), b".eh_frame".into(), SectionKind::ReadOnlyData);
        self.object.append_section_data(frames, &table.bytes, POINTER);
        for (offset, function) in table.address_offsets.into_iter().zip(functions) {
            let start = self.inside(self.text, function.code.start);
            self.relocate(frames, offset, self.machine.relative_word, start, 0)?;
        }
        Ok(())
    }
}
