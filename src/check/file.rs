//! What one object, shared library or program holds.

use std::path::Path;

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, ET_REL, SHT_DYNSYM, SHT_SYMTAB, STB_GLOBAL, STV_DEFAULT};
use object::read::elf::{Dyn, ElfFile64, FileHeader, Sym};
use object::{LittleEndian as LE, Object, ObjectSection};

use crate::cubin::note::{TOOL_NAME, TOOL_NOTE_NAME};
use crate::cubin::{Checked, string_at, u32_at, u64_at};
use crate::diagnostics::lossy;
use crate::input::fatbin::{self, Code, Entry};
use crate::input::host::{self, REGISTER_PREFIX};
use crate::input::origin;

const WRAPPER_SIZE: usize = 24;
const LINKED_WRAPPER: u32 = 2;
/// Code that needs no device link has this in place of an id.
const NO_ID: &[u8] = b"__NV_MODULE_ID";
const MAX_LINKED_CUBIN: usize = 1 << 30;

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Object,
    Shared,
    Program,
}

/// The device code of one source file.
pub struct Module<'a> {
    /// `None` if it was compiled without `-rdc`.
    pub id: Option<&'a [u8]>,
    pub entries: Vec<Entry<'a>>,
}

#[derive(Default)]
pub struct File<'a> {
    pub name: String,
    pub kind: Kind,
    pub modules: Vec<Module<'a>>,
    /// The modules that its device links register, and the fatbins of those links.
    pub covered: Vec<&'a [u8]>,
    pub links: Vec<Vec<Entry<'a>>>,
    pub is_hidden_by_lto: bool,
    pub has_our_mark: bool,
    pub defines: Vec<&'a [u8]>,
    pub needs: Vec<&'a [u8]>,
    /// The covered modules whose registration a shared library can be bound to.
    pub exported: Vec<&'a [u8]>,
    pub needed_libraries: Vec<&'a [u8]>,
    pub run_path: &'a [u8],
}

impl Module<'_> {
    pub fn codes(&self) -> Vec<Code> {
        self.entries.iter().map(|entry| entry.code).collect()
    }
}

/// nvcc's ids read `_HASH_LENGTH_NAME_…`, with an underscore for each dot in the name.
pub fn source_of(id: &[u8]) -> Option<String> {
    let (_, rest) = str::from_utf8(id).ok()?.strip_prefix('_')?.split_once('_')?;
    let (length, rest) = rest.split_once('_')?;
    let (stem, extension) = rest.get(..length.parse().ok()?)?.rsplit_once('_')?;
    Some(format!("{stem}.{extension}"))
}

impl<'a> File<'a> {
    pub fn read(name: &str, bytes: &'a [u8]) -> Checked<Self> {
        let mut file = File { name: name.into(), ..File::default() };
        if host::is_bitcode(bytes) {
            return Ok(File { is_hidden_by_lto: host::bitcode_has_device_code(bytes), ..file });
        }
        let (elf, object) = (ElfFile64::<LE>::parse(bytes)?, host::parse(bytes)?);
        file.read_dynamic(&elf, bytes)?;
        file.kind = match elf.elf_header().e_type(LE) {
            ET_REL => Kind::Object,
            _ if elf.section_by_name(".interp").is_none() && elf.section_by_name(".dynamic").is_some() => Kind::Shared,
            _ if Path::new(name).file_name().is_some_and(|name| name.to_string_lossy().contains(".so")) => Kind::Shared,
            _ => Kind::Program,
        };
        file.read_symbols(&elf, bytes)?;
        for (name, is_defined) in host::lto_names(object.lto_symbols) {
            if is_defined { &mut file.defines } else { &mut file.needs }.push(name);
        }
        let registers = |names: &[&'a [u8]]| {
            names.iter().filter_map(|name| name.strip_prefix(REGISTER_PREFIX.as_bytes())).collect::<Vec<_>>()
        };
        let (mut ids, mut fatbins) = (object.module_ids.clone(), Vec::new());
        ids.retain(|&id| id != NO_ID);
        file.covered =
            if object.covered_ids.is_empty() { registers(&file.defines) } else { object.covered_ids.clone() };
        if object.is_hidden_by_lto() {
            ids = registers(&file.needs);
            file.is_hidden_by_lto = !ids.is_empty();
        }
        for section in &object.fatbins {
            fatbins.extend(fatbin::split(section)?);
        }
        fatbins.resize(ids.len(), Vec::new());
        file.modules = ids.into_iter().zip(fatbins).map(|(id, entries)| Module { id: Some(id), entries }).collect();
        let is_linked = linked_places(&elf, file.kind);
        for section in &object.whole_program_fatbins {
            for entries in fatbin::split(section)? {
                let Some(first) = entries.first() else { continue };
                match is_linked(first.address_in_memory()) {
                    true => file.links.push(entries),
                    false => file.modules.push(Module { id: None, entries }),
                }
            }
        }
        let comment = elf.section_by_name(".comment").and_then(|section| section.data().ok()).unwrap_or_default();
        file.has_our_mark = memchr::memmem::find(comment, TOOL_NAME.as_bytes()).is_some();
        Ok(file)
    }

    fn read_symbols(&mut self, elf: &ElfFile64<'a, LE>, bytes: &'a [u8]) -> Checked<()> {
        let table = elf.elf_section_table().symbols(
            LE,
            bytes,
            if self.kind == Kind::Object { SHT_SYMTAB } else { SHT_DYNSYM },
        )?;
        for symbol in table.iter().filter(|symbol| !symbol.is_local()) {
            let name = table.symbol_name(LE, symbol)?;
            if !symbol.is_undefined(LE) {
                self.defines.push(name);
                self.exported.extend(
                    name.strip_prefix(REGISTER_PREFIX.as_bytes()).filter(|_| symbol.st_visibility() == STV_DEFAULT),
                );
            } else if symbol.st_bind() == STB_GLOBAL {
                self.needs.push(name);
            }
        }
        Ok(())
    }

    fn read_dynamic(&mut self, elf: &ElfFile64<'a, LE>, bytes: &'a [u8]) -> Checked<()> {
        let Some((entries, strings)) = elf.elf_section_table().dynamic(LE, bytes)? else { return Ok(()) };
        let strings = elf.section_by_index(strings)?.data()?;
        for entry in entries {
            let text =
                || string_at(strings, entry.d_val(LE) as u32).ok_or("a name in its dynamic section is out of range");
            match entry.d_tag(LE) {
                DT_NEEDED => self.needed_libraries.push(text()?),
                DT_RUNPATH | DT_RPATH => self.run_path = text()?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Which linkers made its device links, as far as they say.
    pub fn linkers(&self) -> Vec<String> {
        let named = |entries: &Vec<Entry>| {
            let cubin = origin::first_cubin(entries, MAX_LINKED_CUBIN)?;
            let note = ElfFile64::<LE>::parse(&*cubin).ok()?.section_by_name(TOOL_NOTE_NAME)?.data().ok()?;
            let is_linker = |word: &&[u8]| word.starts_with(b"nvlink");
            note.split(|&byte| byte == 0).find(is_linker).map(lossy)
        };
        let links = self.links.iter().filter(|_| !self.covered.is_empty());
        links.filter_map(named).chain(self.has_our_mark.then(|| TOOL_NAME.into())).collect()
    }
}

/// Tells whether the fatbin whose first entry lies at an address in our memory is that of a device link.
fn linked_places(elf: &ElfFile64<LE>, kind: Kind) -> impl Fn(usize) -> bool + use<> {
    let find = || {
        let (wrappers, fatbins) = (elf.section_by_name(".nvFatBinSegment")?, elf.section_by_name(".nv_fatbin")?);
        let addends: foldhash::HashMap<u64, u64> = match kind {
            Kind::Object => wrappers.relocations().map(|(at, relocation)| (at, relocation.addend() as u64)).collect(),
            _ => elf
                .dynamic_relocations()
                .into_iter()
                .flatten()
                .filter(|(at, _)| at.wrapping_sub(wrappers.address()) < wrappers.size())
                .map(|(at, relocation)| (at, relocation.addend() as u64))
                .collect(),
        };
        let (start, data) = (fatbins.data().ok()?.as_ptr().addr() + size_of::<fatbin::Header>(), wrappers.data().ok()?);
        let place = |at: usize| {
            let pointer =
                addends.get(&wrappers.address().wrapping_add(at as u64 + 8)).copied().or(u64_at(data, at + 8))?;
            (u32_at(data, at + 4)? == LINKED_WRAPPER)
                .then(|| start.wrapping_add(pointer.wrapping_sub(fatbins.address()) as usize))
        };
        Some((0..data.len()).step_by(WRAPPER_SIZE).filter_map(place).collect::<foldhash::HashSet<_>>())
    };
    let places = find().unwrap_or_default();
    move |address| places.contains(&address)
}
