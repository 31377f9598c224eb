//! What one object, shared library or program holds.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use object::elf::{self, ET_EXEC, ET_REL, SHT_DYNSYM, SHT_SYMTAB, STB_GLOBAL, STV_DEFAULT};
use object::read::elf::{Dyn, ElfFile64, FileHeader, Sym};
use object::{LittleEndian as LE, Object, ObjectSection};

pub use super::ids::{source_in_id, source_key, source_name, source_of};
use super::record::{Apart, Record};
use super::wrappers;
use crate::formats::cubin::note::{TOOL_NAME, TOOL_NOTE_NAME};
use crate::formats::cubin::{self, Checked, Identity, string_at};
use crate::foundations::diagnostics::lossy;
use crate::linking::input::digest::{self, ImageDigest};
use crate::linking::input::fatbin::{self, Code, CodeKind, Entry};
use crate::linking::input::host::{self, HostObject, NO_ID, REGISTER_PREFIX};
use crate::linking::input::origin;

pub use crate::linking::input::host::is_device_runtime;

/// It has a line for each module that `--slim` has cut: its id, the names of the code that went, and the digests of
/// those images that a device link was made from.
pub const SLIM_RECORD: &str = ".nvlink_rs.slimmed";
pub const DEVICE_RUNTIME: &str = "libcudadevrt.a";
/// nvcc's label for the fatbin of a source file.
const FATBIN_LABEL: &[u8] = b"fatbinData";
const DF_1_PIE: u64 = 0x0800_0000;
pub const MAX_LINKED_CUBIN: usize = 1 << 30;

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Object,
    Shared,
    Program,
}

/// The device code of one source file.
#[derive(Default)]
pub struct EmbeddedModule<'a> {
    /// `None` if it was compiled without `-rdc`.
    pub id: Option<&'a [u8]>,
    pub fatbin: &'a [u8],
    pub entries: Vec<Entry<'a>>,
    /// A device link has copied it from a library, without its host code.
    pub is_copy: bool,
    /// A wrapper hands it to the CUDA runtime. Libraries load other fatbins in ways of their own.
    pub is_registered: bool,
    /// What `--slim` took out.
    pub dropped: Vec<Code>,
    pub dropped_digests: Vec<ImageDigest>,
}

/// Where a linker finds a file.
#[derive(Default, Clone, PartialEq, Eq, Hash)]
pub struct FilePlace {
    /// Of the file itself, or of its archive.
    pub path: PathBuf,
    pub member: Option<String>,
    /// Where its bytes start in that file. A thin archive does not hold them.
    pub offset: Option<usize>,
}

impl FilePlace {
    pub fn whole(path: &Path) -> Self {
        FilePlace { path: path.into(), member: None, offset: Some(0) }
    }
}

/// What a program or a shared library tells the loader.
#[derive(Default)]
pub struct Dynamic<'a> {
    pub soname: Option<&'a [u8]>,
    pub needed: Vec<&'a [u8]>,
    pub run_path: Option<&'a [u8]>,
    pub rpath: &'a [u8],
    is_program: bool,
}

#[derive(Default)]
pub struct File<'a> {
    pub name: String,
    pub kind: Kind,
    pub origin: FilePlace,
    pub bytes: &'a [u8],
    pub machine: u16,
    pub modules: Vec<EmbeddedModule<'a>>,
    /// The modules that its device links register, and the fatbins of those links.
    pub covered: Vec<&'a [u8]>,
    pub links: Vec<Vec<Entry<'a>>>,
    /// What those of our device links were made from, by module.
    pub linked_images: HashMap<&'a [u8], Vec<ImageDigest>>,
    /// Of a finished file, if `--host-link` has left one.
    pub record: Option<Record>,
    /// What `--keep-apart` has said in its link.
    pub apart: Apart,
    /// It has more or fewer fatbins than ids.
    pub has_unpaired_fatbins: bool,
    pub is_hidden_by_lto: bool,
    /// It holds the host compiler's own IR, for `-flto`.
    pub has_host_ir: bool,
    pub has_our_mark: bool,
    pub defines: Vec<&'a [u8]>,
    pub needs: Vec<&'a [u8]>,
    pub weak_needs: Vec<&'a [u8]>,
    /// The kernels and variables that nvcc has seen its host code use.
    pub recorded_uses: Vec<&'a [u8]>,
    /// The covered modules whose registration a shared library can be bound to.
    pub exported: HashSet<&'a [u8]>,
    pub dynamic: Dynamic<'a>,
}

impl EmbeddedModule<'_> {
    /// The kinds and targets of its images as it was compiled, before any `--slim`.
    pub fn codes(&self) -> Vec<Code> {
        self.entries.iter().map(|entry| entry.code).chain(self.dropped.iter().copied()).collect()
    }

    /// Whether `--slim` has taken what another link would need.
    pub fn is_slimmed(&self) -> bool {
        !self.dropped.is_empty() && self.entries.iter().all(|entry| entry.code.kind != CodeKind::Lto)
    }

    /// The digests of all its images, and of those that `--slim` has dropped.
    fn digests(&self) -> Vec<ImageDigest> {
        self.entries.iter().map(ImageDigest::of).chain(self.dropped_digests.iter().copied()).collect()
    }

    /// Whether there is a kind and target of which both have images, but no image in common.
    pub fn differs_from(&self, other: &EmbeddedModule) -> bool {
        if self.fatbin == other.fatbin {
            return false;
        }
        let (own, others) = (self.digests(), other.digests());
        let has_in_common = |code| own.iter().any(|digest| digest.code == code && others.contains(digest));
        own.iter().any(|digest| others.iter().any(|other| other.code == digest.code) && !has_in_common(digest.code))
    }
}

/// Whether it is an ELF file for the host, or clang's bitcode.
pub fn is_host_file(bytes: &[u8]) -> bool {
    matches!(cubin::identify(bytes), Identity::Host { .. }) || host::is_bitcode(bytes)
}

impl<'a> File<'a> {
    /// Reads what a host file says of its symbols and of its device code.
    pub fn read(name: &str, bytes: &'a [u8], origin: FilePlace) -> Checked<Self> {
        let mut file = File { name: name.into(), bytes, origin, ..File::default() };
        // Bytes 4 and 5 are the class and the byte order.
        if bytes.starts_with(b"\x7fELF") && bytes.get(4..6).is_some_and(|form| form != [2, 1]) {
            return Ok(file); // CUDA has only 64-bit little-endian hosts
        }
        if host::is_bitcode(bytes) {
            return Ok(File { is_hidden_by_lto: host::bitcode_has_device_code(bytes), has_host_ir: true, ..file });
        }
        let (elf, object) = (ElfFile64::<LE>::parse(bytes)?, host::parse(bytes)?);
        file.read_dynamic(&elf, bytes)?;
        file.machine = elf.elf_header().e_machine(LE).0;
        file.kind = file.kind_of(&elf);
        file.read_symbols(&elf, bytes)?;
        file.add_lto_symbols(&object);
        file.recorded_uses = [&object.kernels[..], &object.variables].concat();
        file.read_records(&elf);
        file.read_relocatable_modules(&elf, &object)?;
        file.read_finished_fatbins(&elf, &object)?;
        file.has_our_mark = memchr::memmem::find(section_data(&elf, ".comment"), TOOL_NAME.as_bytes()).is_some();
        Ok(file)
    }

    /// Tells objects, programs and libraries apart. A position-independent program has the type of a library.
    fn kind_of(&self, elf: &ElfFile64<LE>) -> Kind {
        let has_interpreter = elf.section_by_name(".interp").is_some();
        match elf.elf_header().e_type(LE) {
            ET_REL => Kind::Object,
            ET_EXEC => Kind::Program,
            _ if self.dynamic.is_program || has_interpreter && self.dynamic.soname.is_none() => Kind::Program,
            _ => Kind::Shared,
        }
    }

    /// Adds the symbols from gcc's own table, which an object has if it was compiled with `-flto`.
    fn add_lto_symbols(&mut self, object: &HostObject<'a>) {
        for host::LtoSymbol { name, is_defined } in host::lto_names(object.lto_symbols) {
            self.has_host_ir = true;
            if is_defined {
                self.defines.push(name);
            } else {
                self.needs.push(name);
            }
        }
    }

    /// Reads what our own device links have recorded in the file.
    fn read_records(&mut self, elf: &ElfFile64<'a, LE>) {
        self.linked_images = values_by_id(section_data(elf, digest::SECTION), ImageDigest::parse);
        if self.kind != Kind::Object
            && let Some(record) = Record::read(elf)
        {
            self.apart = record.apart.clone();
            if !record.modules.is_empty() {
                self.record = Some(record);
            }
        }
    }

    /// Reads the modules that need a device link, and which ones the file's own device links cover.
    fn read_relocatable_modules(&mut self, elf: &ElfFile64<'a, LE>, object: &HostObject<'a>) -> Checked<()> {
        self.covered =
            if object.covered_ids.is_empty() { registered_ids(&self.defines) } else { object.covered_ids.clone() };
        let mut ids = object.module_ids.clone();
        ids.retain(|&id| id != NO_ID);
        if object.is_hidden_by_lto() {
            ids = registered_ids(&self.needs);
            self.is_hidden_by_lto = !ids.is_empty();
        }
        for section in &object.fatbins {
            for (fatbin, entries) in fatbin::each(section)?.into_iter().zip(fatbin::split(section)?) {
                self.modules.push(EmbeddedModule { fatbin, entries, ..EmbeddedModule::default() });
            }
        }
        self.name_modules(&ids, section_data(elf, SLIM_RECORD));
        Ok(())
    }

    /// Reads the fatbins of its device links, and of the modules that were compiled without `-rdc`.
    fn read_finished_fatbins(&mut self, elf: &ElfFile64<'a, LE>, object: &HostObject<'a>) -> Checked<()> {
        let kinds = wrappers::kinds(elf).unwrap_or_default();
        for section in &object.whole_program_fatbins {
            for (fatbin, entries) in fatbin::each(section)?.into_iter().zip(fatbin::split(section)?) {
                if entries.is_empty() {
                    continue;
                }
                let wrapper = kinds.get(&fatbin.as_ptr().addr());
                if wrapper == Some(&wrappers::LINKED) {
                    self.links.push(entries);
                } else {
                    let is_registered = wrapper.is_some();
                    self.modules.push(EmbeddedModule { fatbin, entries, is_registered, ..EmbeddedModule::default() });
                }
            }
        }
        Ok(())
    }

    /// Gives the relocatable fatbins their ids, and what the records say of them. It leaves one module for each id, and
    /// takes the copied modules out of `covered`.
    fn name_modules(&mut self, ids: &[&'a [u8]], slim_record: &'a [u8]) {
        pass_over_nameless(&mut self.modules, ids, &self.linked_images);
        self.has_unpaired_fatbins = self.modules.len() != ids.len();
        self.modules.resize_with(ids.len(), EmbeddedModule::default);
        let (dropped, digests) =
            (values_by_id(slim_record, Code::parse), values_by_id(slim_record, ImageDigest::parse));
        // A module that makes no call is a copy without host code.
        let is_copy = |id| self.record.as_ref().and_then(|record| record.module(id)).is_some_and(|own| own.calls == 0);
        for (module, &id) in self.modules.iter_mut().zip(ids) {
            module.id = Some(id);
            module.is_registered = true;
            module.is_copy = is_copy(id);
            module.dropped = dropped.get(id).cloned().unwrap_or_default();
            module.dropped_digests = digests.get(id).cloned().unwrap_or_default();
        }
        self.covered.retain(|id| !is_copy(id));
    }

    /// How often a module must call the file's device link.
    pub fn expected_calls(&self, id: &[u8]) -> usize {
        self.record.as_ref().and_then(|record| record.module(id)).map_or(1, |module| module.calls)
    }

    /// The file, parsed. `None` for the bitcode of a host compiler.
    pub fn elf(&self) -> Option<ElfFile64<'a, LE>> {
        ElfFile64::parse(self.bytes).ok()
    }

    /// The entries of each fatbin of its modules and its device links.
    pub fn fatbins(&self) -> impl Iterator<Item = &[Entry<'a>]> {
        self.modules.iter().map(|module| &module.entries[..]).chain(self.links.iter().map(Vec::as_slice))
    }

    /// As [`File::fatbins`], without those that no wrapper hands to the CUDA runtime.
    pub fn registered_fatbins(&self) -> impl Iterator<Item = &[Entry<'a>]> {
        let registered = self.modules.iter().filter(|module| module.is_registered);
        registered.map(|module| &module.entries[..]).chain(self.links.iter().map(Vec::as_slice))
    }

    /// The ids of the modules that it holds, and of those that it covers.
    pub fn ids(&self) -> impl Iterator<Item = &'a [u8]> + '_ {
        self.modules.iter().filter_map(|module| module.id).chain(self.covered.iter().copied())
    }

    /// As [`File::ids`], without the modules that it has copied.
    pub fn whole_ids(&self) -> impl Iterator<Item = &'a [u8]> + '_ {
        let whole = self.modules.iter().filter(|module| !module.is_copy);
        whole.filter_map(|module| module.id).chain(self.covered.iter().copied())
    }

    /// Whether it holds relocatable device code that a device link can read.
    pub fn is_linkable(&self) -> bool {
        !self.is_hidden_by_lto && self.modules.iter().any(|module| module.id.is_some())
    }

    /// Whether the host compiler's LTO has parted its code from its fatbin, or has yet to.
    pub fn lacks_fatbin(&self) -> bool {
        !self.is_hidden_by_lto && self.needs.contains(&FATBIN_LABEL)
    }

    /// Sorts its global symbols into those that it defines, needs and weakly needs, and notes the ids that it exports.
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
                if symbol.st_visibility() == STV_DEFAULT {
                    self.exported.extend(name.strip_prefix(REGISTER_PREFIX.as_bytes()));
                }
            } else if symbol.st_bind() == STB_GLOBAL {
                self.needs.push(name);
            } else {
                self.weak_needs.push(name);
            }
        }
        Ok(())
    }

    /// Fills `self.dynamic` from the dynamic section, if there is one.
    fn read_dynamic(&mut self, elf: &ElfFile64<'a, LE>, bytes: &'a [u8]) -> Checked<()> {
        let Some((entries, strings)) = elf.elf_section_table().dynamic(LE, bytes)? else { return Ok(()) };
        let strings = elf.section_by_index(strings)?.data()?;
        for entry in entries {
            let text =
                || string_at(strings, entry.d_val(LE) as u32).ok_or("a name in its dynamic section is out of range");
            match entry.d_tag(LE) {
                elf::DT_NEEDED => self.dynamic.needed.push(text()?),
                elf::DT_SONAME => self.dynamic.soname = Some(text()?),
                elf::DT_RUNPATH => self.dynamic.run_path = Some(text()?),
                elf::DT_RPATH => self.dynamic.rpath = text()?,
                elf::DT_FLAGS_1 => self.dynamic.is_program = entry.d_val(LE) & DF_1_PIE != 0,
                _ => {}
            }
        }
        Ok(())
    }

    /// The names of the linkers that made its device links, from the cubins' tool notes and from our mark in the file.
    pub fn linkers(&self) -> Vec<String> {
        let named = |entries: &Vec<Entry>| {
            let cubin = origin::first_cubin(entries, MAX_LINKED_CUBIN)?;
            let note = ElfFile64::<LE>::parse(&*cubin).ok()?.section_by_name(TOOL_NOTE_NAME)?.data().ok()?;
            let is_linker = |word: &&[u8]| word.starts_with(b"nvlink");
            note.split(|&byte| byte == 0).find(is_linker).map(lossy)
        };
        let mut linkers = Vec::new();
        if !self.covered.is_empty() {
            linkers.extend(self.links.iter().filter_map(named));
        }
        if self.has_our_mark {
            linkers.push(TOOL_NAME.into());
        }
        linkers
    }
}

/// The ids in those of the `symbols` that name a `__cudaRegisterLinkedBinary` function.
fn registered_ids<'a>(symbols: &[&'a [u8]]) -> Vec<&'a [u8]> {
    symbols.iter().filter_map(|name| name.strip_prefix(REGISTER_PREFIX.as_bytes())).collect()
}

/// Removes the fatbins that have no id. Ids and fatbins pair up in their order. But `--gc-sections` can drop the id of
/// a device-only copy and keep its fatbin. The digests of our device link then tell which fatbin is a module's.
fn pass_over_nameless(fatbins: &mut Vec<EmbeddedModule>, ids: &[&[u8]], linked: &HashMap<&[u8], Vec<ImageDigest>>) {
    for (at, id) in ids.iter().enumerate() {
        let surplus = fatbins.len().saturating_sub(ids.len());
        if surplus == 0 {
            return;
        }
        let Some(digests) = linked.get(id) else { continue };
        let was_linked = |entry: &Entry| digests.iter().any(|digest| digest.hash == ImageDigest::of(entry).hash);
        // This id's fatbin is at most `surplus` places on, and those before it have no id.
        if let Some(nameless) = fatbins[at..=at + surplus].iter().position(|each| each.entries.iter().any(was_linked)) {
            fatbins.drain(at..at + nameless);
        }
    }
}

pub fn section_data<'a>(elf: &ElfFile64<'a, LE>, name: &str) -> &'a [u8] {
    elf.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default()
}

/// For each id in a record, those of its words that `parse` knows.
fn values_by_id<T>(text: &[u8], parse: fn(&str) -> Option<T>) -> HashMap<&[u8], Vec<T>> {
    let mut values = HashMap::<_, Vec<T>>::default();
    for (id, words) in digest::lines(text) {
        values.entry(id).or_default().extend(words.filter_map(parse));
    }
    values
}
