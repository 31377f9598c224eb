//! The object that tells `runtime.c` of its device link: the table, the note that points to it, and the functions
//! that modules call. Each field of the table has eight bytes, in the order of the structs there.

use object::elf::{SHF_ALLOC, SHT_NOTE};
use object::write::{Object, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{BinaryFormat, Endianness, RelocationFlags, SectionFlags, SectionKind};
use object::{SymbolFlags, SymbolKind, SymbolScope};

use super::description::{Description, Entry};
use super::inputs::{COPIED_FATBIN, COPIED_ID};
use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::linking::input::host::REGISTER_PREFIX;
use crate::linking::output::host_object::{self, IDS_SYMBOL, Machine, WRAPPER_SYMBOL};
use crate::tools::host_files::record::{NOTE_OWNER, NOTE_SECTION, NOTE_TYPE, POINTER_SIZE, Record};

/// `runtime.c`, compiled for the CPU of this program.
pub const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.o"));
const RUNTIME_CALLS: [&str; 3] = ["__cudaRegisterFatBinary", "__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary"];
const WORD: u64 = 8;

/// Whether [`RUNTIME`] can go into a link for this ELF machine.
pub fn is_for_this_cpu(machine: u16) -> bool {
    match (host_object::machine(Some(machine)), host_object::machine(None)) {
        (Ok(wanted), Ok(own)) => wanted.architecture == own.architecture,
        _ => false,
    }
}

#[derive(Clone, Copy)]
enum Field {
    Number(u64),
    Pointer { symbol: SymbolId, offset: u64 },
}

fn number(value: usize) -> Field {
    Field::Number(value as u64)
}

fn flag(value: bool) -> Field {
    Field::Number(value.into())
}

struct Writer<'m> {
    object: Object<'static>,
    machine: &'m Machine,
    data: SectionId,
    strings: SectionId,
    zeros: SectionId,
}

type Written<T = ()> = object::write::Result<T>;

/// An object with the note alone, for an output without a table.
pub fn record_object(record: &Record, machine: &Machine) -> Result<Vec<u8>> {
    Writer::new(machine).finish(record, None)
}

impl Description {
    /// The object with the table, the note and the entries.
    pub fn object(&self, machine: &Machine) -> Result<Vec<u8>> {
        let mut writer = Writer::new(machine);
        let link = writer.link(self).map_err(internal)?;
        writer.define("__nvlink_rs_link", SymbolKind::Data, SymbolScope::Linkage, writer.data, link);
        writer.entries(self).map_err(internal)?;
        writer.finish(&self.record, Some(link))
    }

    /// The symbols that libraries must find in the output.
    pub fn exports(&self) -> impl Iterator<Item = String> {
        let exported = self.entries.iter().filter(|(_, entry)| **entry == Entry::Exported);
        exported.map(|(id, _)| format!("{REGISTER_PREFIX}{id}"))
    }
}

fn internal(error: impl ToString) -> Stop {
    Problem::Internal(error.to_string()).into()
}

impl<'m> Writer<'m> {
    fn new(machine: &'m Machine) -> Self {
        let mut object = Object::new(BinaryFormat::Elf, machine.architecture, Endianness::Little);
        let data = object.add_section(Vec::new(), b".data".into(), SectionKind::Data);
        let strings = object.add_section(Vec::new(), b".rodata".into(), SectionKind::ReadOnlyData);
        let zeros = object.add_section(Vec::new(), b".bss".into(), SectionKind::UninitializedData);
        object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
        machine.declare_protection(&mut object);
        Writer { object, machine, data, strings, zeros }
    }

    /// Adds the note, and gives the object's bytes. `link` is the place of the table in the data.
    fn finish(mut self, record: &Record, link: Option<u64>) -> Result<Vec<u8>> {
        self.note(link, &serde_json::to_vec(record).map_err(internal)?).map_err(internal)?;
        self.object.write().map_err(internal)
    }

    /// Writes the struct that describes the whole link, and gives its place in the data.
    fn link(&mut self, description: &Description) -> Written<u64> {
        let record = &description.record;
        let mut fields =
            vec![self.text(&description.name), Field::Number(record.identity), self.import("__nvlink_rs_take")];
        for call in RUNTIME_CALLS {
            fields.push(if record.has_runtime { self.import(call) } else { number(0) });
        }
        fields.extend([self.import(WRAPPER_SYMBOL), self.import(IDS_SYMBOL)]);
        fields.extend([self.modules(description)?, number(record.modules.len())]);
        fields.extend([self.libraries(description)?, number(record.libraries.len())]);
        fields.extend([number(record.calls()), number(description.own_calls)]);
        // The last fields are the state that `runtime.c` fills in at load time.
        let (arrivals, unlinked) = (self.zeros(2 * record.calls()), self.zeros(record.modules.len() + 1));
        fields.extend([arrivals, unlinked, flag(false)]);
        self.fields(&fields)
    }

    /// Writes the array of modules, and gives a pointer to it.
    fn modules(&mut self, description: &Description) -> Written<Field> {
        let mut fields = Vec::new();
        for module in &description.record.modules {
            // These references also keep a copy's id and fatbin under --gc-sections.
            // A module that makes no call is a copy, whose id and fatbin lie in an object of their own.
            let [id, fatbin] = if module.calls == 0 {
                [COPIED_ID, COPIED_FATBIN].map(|prefix| self.import(&format!("{prefix}{}", module.id)))
            } else {
                [self.text(&module.id), number(0)]
            };
            fields.extend([id, number(module.calls), fatbin, number(0)]);
        }
        self.array(&fields)
    }

    /// Writes the array of libraries, and gives a pointer to it.
    fn libraries(&mut self, description: &Description) -> Written<Field> {
        let (modules, mut fields) = (&description.record.modules, Vec::new());
        for (library, at_load) in description.record.libraries.iter().zip(&description.libraries) {
            let mut fatbins = Vec::new();
            for (fatbin, place) in library.fatbins.iter().zip(&at_load.places) {
                // The number of its module, from 1; or 0 if the link lacks it.
                let module = modules.binary_search_by(|module| module.id.cmp(&place.id)).map_or(0, |at| at + 1);
                fatbins.extend([fatbin.size, fatbin.hash, place.address, module as u64].map(Field::Number));
            }
            fields.extend([self.text(&library.name), self.text(&library.source), Field::Number(library.identity)]);
            fields.extend([library.is_joined, library.is_needed].map(flag));
            fields.extend([library.circle, at_load.calls, at_load.entry_count].map(number));
            fields.extend([
                flag(at_load.may_come_later),
                self.array(&fatbins)?,
                number(library.fatbins.len()),
                flag(false),
            ]);
        }
        self.array(&fields)
    }

    /// Writes the note: the distance to the table at `link`, and then the record.
    fn note(&mut self, link: Option<u64>, record: &[u8]) -> Written {
        let section = self.object.add_section(Vec::new(), NOTE_SECTION.into(), SectionKind::Note);
        self.object.section_mut(section).flags = SectionFlags::Elf { sh_type: SHT_NOTE, sh_flags: SHF_ALLOC };
        let header = [NOTE_OWNER.len() as u32 + 1, (POINTER_SIZE + record.len()) as u32, NOTE_TYPE];
        self.object.append_section_data(section, header.map(u32::to_le_bytes).as_flattened(), 4);
        self.object.append_section_data(section, &[NOTE_OWNER.as_bytes(), b"\0"].concat(), 1);
        let offset = self.object.append_section_data(section, &[&[0; POINTER_SIZE], record].concat(), 4);
        // This pads the note to a multiple of four bytes.
        self.object.append_section_data(section, &[], 4);
        let Some(link) = link else { return Ok(()) };
        let (symbol, flags) =
            (self.object.section_symbol(self.data), RelocationFlags::Elf { r_type: self.machine.relative_word });
        self.object.add_relocation(section, Relocation { offset, symbol, addend: link as i64, flags })
    }

    /// Writes the `__cudaRegisterLinkedBinary` functions. A module passes its id, so they are all one jump.
    fn entries(&mut self, description: &Description) -> Written {
        let text = self.object.add_section(Vec::new(), b".text".into(), SectionKind::Text);
        self.object.append_section_data(text, self.machine.jump, self.machine.code_align);
        let relocation = Relocation {
            // The relocation applies to the last four bytes of the jump.
            offset: self.machine.jump.len() as u64 - 4,
            symbol: self.undefined("__nvlink_rs_arrive"),
            addend: self.machine.operand_bias,
            flags: RelocationFlags::Elf { r_type: self.machine.jump_relocation },
        };
        for (id, entry) in &description.entries {
            let scope = if *entry == Entry::Exported { SymbolScope::Dynamic } else { SymbolScope::Linkage };
            self.define(&format!("{REGISTER_PREFIX}{id}"), SymbolKind::Text, scope, text, 0);
        }
        self.object.add_relocation(text, relocation)
    }

    fn define(&mut self, name: &str, kind: SymbolKind, scope: SymbolScope, section: SectionId, value: u64) {
        let size = if kind == SymbolKind::Text { self.machine.jump.len() as u64 } else { 0 };
        let (section, flags) = (SymbolSection::Section(section), SymbolFlags::None);
        self.object.add_symbol(Symbol { name: name.into(), value, size, kind, scope, weak: false, section, flags });
    }

    fn undefined(&mut self, name: &str) -> SymbolId {
        self.object.add_symbol(Symbol {
            name: name.into(),
            value: 0,
            size: 0,
            kind: SymbolKind::Unknown,
            scope: SymbolScope::Dynamic,
            weak: false,
            section: SymbolSection::Undefined,
            flags: SymbolFlags::None,
        })
    }

    /// A pointer to a symbol of another object.
    fn import(&mut self, name: &str) -> Field {
        Field::Pointer { symbol: self.undefined(name), offset: 0 }
    }

    /// A pointer into one of this object's sections.
    fn inside(&mut self, section: SectionId, offset: u64) -> Field {
        Field::Pointer { symbol: self.object.section_symbol(section), offset }
    }

    /// Writes a string, and gives a pointer to it.
    fn text(&mut self, text: &str) -> Field {
        let offset = self.object.append_section_data(self.strings, &[text.as_bytes(), b"\0"].concat(), 1);
        self.inside(self.strings, offset)
    }

    /// Sets zeroed words aside, and gives a pointer to them.
    fn zeros(&mut self, words: usize) -> Field {
        let offset = self.object.append_section_bss(self.zeros, words as u64 * WORD, WORD);
        self.inside(self.zeros, offset)
    }

    /// Writes the fields, and gives a pointer to them.
    fn array(&mut self, fields: &[Field]) -> Written<Field> {
        let offset = self.fields(fields)?;
        Ok(self.inside(self.data, offset))
    }

    /// Writes the fields with their relocations, and gives their place in the data.
    fn fields(&mut self, fields: &[Field]) -> Written<u64> {
        let start = self.object.append_section_data(self.data, &[], WORD);
        for &field in fields {
            let value = if let Field::Number(value) = field { value } else { 0 };
            let offset = self.object.append_section_data(self.data, &value.to_le_bytes(), WORD);
            if let Field::Pointer { symbol, offset: addend } = field {
                let flags = RelocationFlags::Elf { r_type: self.machine.pointer };
                self.object.add_relocation(self.data, Relocation { offset, symbol, addend: addend as i64, flags })?;
            }
        }
        Ok(start)
    }
}
