//! Reads and checks relocations, attributes, the call graph and the notes.

use super::reader::Reader;
use crate::formats::cubin::attribute::{self, Agreement, Attribute, Merge, Refers, Row};
use crate::formats::cubin::compat;
use crate::formats::cubin::elf::*;
use crate::formats::cubin::module::{Mention, Signed};
use crate::formats::cubin::{Checked, Flaw, Heritable, Module, NONE, Part, Plane, Role, Section, Symbol, TableKind};
use crate::formats::cubin::{note, relocation, require, string_at, words};
use crate::foundations::diagnostics::lossy;
use crate::foundations::target::Variant;

impl<'a> Reader<'a> {
    /// Reads the section at `index`, if it is one of these tables.
    pub(super) fn read_table(&mut self, index: usize) -> Checked<()> {
        let section = self.module.sections[index];
        match section.kind {
            SHT_REL | SHT_RELA | SHT_MERCURY_RELA => self.attach_relocations(index, &section),
            SHT_INFO | SHT_MERCURY_INFO => self.read_attributes(index, &section),
            SHT_CALLGRAPH => self.read_call_graph(section.data),
            SHT_PROTOTYPE => self.read_prototypes(section.data),
            SHT_COMPAT => self.read_compat(section.data),
            SHT_NOTE => self.read_note(&section),
            _ => Ok(()),
        }
    }

    /// Keeps `.nv.compat`, refuses an unknown attribute in it, and notes if the code is for one GPU only.
    fn read_compat(&mut self, bytes: &'a [u8]) -> Checked<()> {
        self.module.compat = Some(bytes);
        attribute::visit(bytes, |attribute| {
            if !compat::is_known(attribute.code) {
                return Err(Flaw::Unsupported(format!("compatibility attribute {:#x} is unknown", attribute.code)));
            }
            if attribute.code == compat::SPECIFIC && attribute.short != 0 {
                self.module.arch.variant = Variant::Specific;
            }
            Ok(())
        })
    }

    /// Takes the release and the virtual architecture from a note. A tool note is kept, and tells whether nvlink or an
    /// early nvlink-rs has worked on the module. An unknown note is refused.
    fn read_note(&mut self, section: &Section<'a>) -> Checked<()> {
        let module = &mut self.module;
        match str::from_utf8(section.name) {
            Ok(note::TOOL_NOTE_NAME) => {
                module.tool_notes = section.data;
                module.release = module.release.max(note::read_tool_release(section.data).unwrap_or_default());
                note::check_tool_note(section.data)?;
                for note::Tool { name, build } in note::tools(section.data) {
                    let is_early_own =
                        build.starts_with(b"Build nvlink-rs_0.1.") || build.starts_with(b"Build nvlink-rs_0.2.");
                    module.summary.is_nvlinks |= name == b"nvlink";
                    module.summary.has_fixed_addresses |= name == b"nvlink" || is_early_own;
                }
            }
            Ok(note::INFO_NOTE_NAME) => {
                module.virtual_sm = note::read_virtual_sm(section.data)?;
                module.release = note::read_release(section.data)?;
            }
            Ok(note::VERSION_NOTE_NAME) => module.virtual_sm = note::read_virtual_sm(section.data)?,
            _ => return Err(Flaw::Unsupported(format!("the note '{}' is unknown", lossy(section.name)))),
        }
        Ok(())
    }

    fn symbol_count(&self, plane: Plane) -> u32 {
        (if plane == Plane::Machine { self.module.symbols.len() } else { self.module.mercury_symbols.len() }) as u32
    }

    /// Checks the table of relocations at `index`, and gives it to the section that it applies to. For machine code it
    /// also notes the uses of shared variables and textures.
    fn attach_relocations(&mut self, index: usize, table: &Section) -> Checked<()> {
        let target = self.module.sections.get(table.info as usize).filter(|target| target.role != Role::Table);
        let target = *target.ok_or("a relocation section has no target")?;
        require(
            (table.kind == SHT_MERCURY_RELA) == (target.plane() == Plane::Mercury),
            "relocations are for the wrong plane",
        )?;
        require(table.data.len().is_multiple_of(relocation::entry_size(table.kind)), "a relocation is cut short")?;
        require(target.role != Role::Part(Part::Attributes), "attributes have relocations")?;
        let count = self.symbol_count(target.plane());
        let is_code = target.role == Role::Part(Part::Code) && target.plane() == Plane::Machine;
        let user = if is_code { Some(self.module.functions[target.owner as usize].symbol) } else { None };
        for entry in relocation::entries(table) {
            let Some(kind) = relocation::kind(entry.kind) else {
                return Err(Flaw::Unsupported(format!("relocation type {:#x} is unknown", entry.kind)));
            };
            require(entry.symbol < count, "a relocation's symbol does not exist")?;
            // A capsule's offsets are those of the instructions before they were packed.
            let room = if target.kind == SHT_CAPSULE { u32::MAX.into() } else { target.data.len() as u64 };
            require(
                kind.field.within(room.saturating_sub(entry.offset)).is_some(),
                "a relocation is outside its section",
            )?;
            if let Some(user) = user {
                self.note_if_placed_by_use(user, entry.symbol);
            }
        }
        let kind = if table.kind == SHT_REL { TableKind::Rel } else { TableKind::Rela };
        let slot = &mut self.module.sections[table.info as usize].relocations[kind];
        require(std::mem::replace(slot, index as u32) == NONE, "a section has two relocation tables of one kind")
    }

    /// Notes that the function `user` refers to `symbol`, if that decides the symbol's place. A use that repeats the
    /// last one is left out.
    fn note_if_placed_by_use(&mut self, user: u32, symbol: u32) {
        let uses = &mut self.module.summary.placed_uses;
        if self.module.symbols[symbol as usize].is_placed_by_use()
            && uses.last() != Some(&Mention { user, used: symbol })
        {
            uses.push(Mention { user, used: symbol });
        }
    }

    /// Checks the attributes in the section at `index`, and notes what those of machine code mean. A section without an
    /// owner becomes the module-wide one of its plane.
    fn read_attributes(&mut self, index: usize, section: &Section<'a>) -> Checked<()> {
        if section.owner == NONE {
            let earlier = std::mem::replace(&mut self.module.attributes[section.plane()], index as u32);
            require(earlier == NONE, "it has two module-wide attribute sections")?;
        }
        let count = self.symbol_count(section.plane());
        attribute::visit(section.data, |attribute| {
            let Some(row) = attribute::row(attribute.code) else {
                return Err(Flaw::Unsupported(format!("attribute {:#x} is unknown", attribute.code)));
            };
            // The bytes of the payload that are indices of symbols.
            let symbols = match row.refers {
                Refers::Nothing => &[],
                Refers::FirstWord => attribute
                    .payload
                    .get(..4)
                    .ok_or_else(|| Flaw::Malformed(format!("the attribute {} lacks its symbol", row.name)))?,
                Refers::EveryWord => attribute.payload,
            };
            require(words(symbols).all(|symbol| symbol < count), "an attribute's symbol does not exist")?;
            if section.plane() == Plane::Machine {
                self.note_attribute(section.owner, attribute, row);
            }
            Ok(())
        })
    }

    /// Notes what the link needs from an attribute of the function `owner`, or of the whole module: registers and their
    /// limit, the frame, externs, what kernels inherit, and whether it binds the module to its release.
    fn note_attribute(&mut self, owner: u32, attribute: Attribute, row: &Row) {
        if row.refers == Refers::FirstWord {
            self.note_registers_or_frame(attribute);
        }
        let Module { functions, summary, .. } = &mut self.module;
        summary.is_release_bound |= row.agreement == Agreement::SameRelease;
        // The rest applies only to a function's attribute, and a module-wide one has no owner.
        let Some(function) = functions.get_mut(owner as usize) else { return };
        let heritable = |word| Heritable { function: function.symbol, code: attribute.code, word };
        match (row.inheritance.map(|inheritance| inheritance.merge), attribute.code) {
            // An inherited list is noted word by word, and an inherited number only if it is not 0.
            (Some(Merge::Union | Merge::Move), _) => summary.heritable.extend(words(attribute.payload).map(heritable)),
            (Some(_), _) if attribute.value() != 0 => summary.heritable.push(heritable(attribute.value())),
            (_, attribute::EXTERNS) => summary.heritable.extend(words(attribute.payload).map(heritable)),
            // Of several limits, the first counts.
            (_, attribute::MAXREG_COUNT) => _ = function.max_registers.get_or_insert(attribute.value()),
            _ => {}
        }
    }

    /// Notes a count of registers or the size of a frame for the function that the attribute's first word names.
    fn note_registers_or_frame(&mut self, attribute: Attribute) {
        let Module { sections, symbols, functions, .. } = &mut self.module;
        let subject = attribute.word(0);
        let section = sections.get(symbols[subject as usize].section as usize);
        let function = section.and_then(|section| functions.get_mut(section.owner as usize));
        // A symbol that only lies in a function's section, such as a subroutine's, is passed over.
        let Some(function) = function.filter(|function| function.symbol == subject) else { return };
        match attribute.code {
            attribute::REGCOUNT => function.registers = attribute.word(1),
            attribute::FRAME_SIZE => function.frame = attribute.word(1),
            _ => {}
        }
    }

    /// Notes the barrier counts in the flags of code as if they were attributes.
    pub(super) fn note_flagged_barriers(&mut self) {
        for function in &self.module.functions {
            if let count @ 1.. = self.module.flagged_barriers(function) {
                let barriers = Heritable { function: function.symbol, code: attribute::NUM_BARRIERS, word: count };
                self.module.summary.heritable.push(barriers);
            }
        }
    }

    /// Gives back `index`, once it is known to be a function's symbol.
    fn function_symbol(&self, index: u32) -> Checked<u32> {
        let is_function = self.module.symbols.get(index as usize).is_some_and(Symbol::is_function);
        require(is_function, "the call graph names something that is not a function")?;
        Ok(index)
    }

    fn signature(&self, offset: u32) -> Checked<&'a [u8]> {
        Ok(string_at(self.strings, offset).ok_or("a signature is out of range")?)
    }

    fn read_prototypes(&mut self, bytes: &[u8]) -> Checked<()> {
        self.module.calls.prototypes.reserve_exact(pairs(bytes)?.len());
        for (function, signature) in pairs(bytes)? {
            let prototype = Signed { function: self.function_symbol(function)?, signature: self.signature(signature)? };
            self.module.calls.prototypes.push(prototype);
        }
        Ok(())
    }

    /// Reads the four lists of the call graph. An entry `(0, -n)` opens the list `-n`.
    fn read_call_graph(&mut self, bytes: &[u8]) -> Checked<()> {
        let mut calls = std::mem::take(&mut self.module.calls);
        calls.direct.reserve_exact(pairs(bytes)?.len());
        let mut list = LIST_OF_DIRECT_CALLS;
        for (source, target) in pairs(bytes)? {
            if source == 0 {
                list = target as i32;
                continue;
            }
            let source = self.function_symbol(source)?;
            match list {
                LIST_OF_DIRECT_CALLS => {
                    calls.direct.push(Mention { user: source, used: self.function_symbol(target)? })
                }
                LIST_OF_ADDRESSES_TAKEN => {
                    calls.address_taken.push(Signed { function: source, signature: self.signature(target)? })
                }
                LIST_OF_INDIRECT_CALLS => {
                    calls.indirect.push(Signed { function: source, signature: self.signature(target)? })
                }
                LIST_OF_ADDRESS_USES => {
                    calls.address_uses.push(Mention { user: source, used: self.function_symbol(target)? })
                }
                _ => return Err(Flaw::Unsupported(format!("list {list} of the call graph is unknown"))),
            }
        }
        self.module.calls = calls;
        Ok(())
    }
}

/// The entries of a call graph or a table of prototypes, which have two words each.
fn pairs(bytes: &[u8]) -> Checked<impl ExactSizeIterator<Item = (u32, u32)>> {
    let (pairs, []) = bytes.as_chunks::<8>() else { return Err("the call graph is cut short".into()) };
    Ok(pairs.iter().map(|&pair| u64::from_le_bytes(pair)).map(|pair| (pair as u32, (pair >> 32) as u32)))
}
