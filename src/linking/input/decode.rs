//! Takes from one object, cubin, fatbin or PTX file what the link needs for its target.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::arena::{Arena, Bump};
use super::digest::ImageDigest;
use super::fatbin::{self, Code, CodeKind, Entry};
use super::memory::Held;
use super::storage::Contents;
use super::{Absence, Image, InputKind, ModuleDigest, Source, Unit, alignment, coff, host, prelinked};
use crate::formats::cubin::{self, Compression, Flaw, Identity, Module, Packed, Unpacker};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::sys::{self, conventions};
use crate::foundations::target::Arch;
use crate::linking::config::Config;

/// A larger image is unpacked into the arena, whose allocation can fail without ending the process.
const MAX_REUSED_BUFFER: usize = 64 << 20;
/// So is one of this size without debug information: it is mostly code, and copying that would save nothing.
const MOSTLY_CODE: usize = 1 << 20;

/// nvlink refuses a shorter file, and passes over a longer one that it does not know.
const SHORTEST_OBJECT: usize = 56;
const NOT_RELOCATABLE: &str = "its device code is not relocatable; compile it with -rdc=true";
const HOST_LTO: &str = "the host compiler's -flto has hidden its device code; compile it with -Xcompiler -fno-lto";

/// One thread's reusable state.
#[derive(Default)]
pub struct Scratch<'a> {
    bump: Bump<'a>,
    unpacker: Unpacker,
    unpacked: Vec<u8>,
    /// To ask the system for each module would cost a large link 2% of its time.
    is_memory_limited: Option<bool>,
}

pub struct Decoder<'a, 's> {
    pub config: &'s Config,
    pub arena: &'s Arena<'a>,
    pub scratch: &'s mut Scratch<'a>,
}

impl<'a> Decoder<'a, '_> {
    /// Decodes an input file that is no archive. As in nvlink, the extension decides for device files and the contents
    /// decide for the rest.
    pub fn file(&mut self, path: &Path, bytes: &[u8]) -> Result<Unit<'a>> {
        let mut unit = Unit { name: path.to_string_lossy().into_owned(), ..Unit::default() };
        let identity = cubin::identify(bytes);
        let extension = path.extension().map_or(&b""[..], OsStr::as_encoded_bytes);
        let unreadable = |unit: Unit, why| Err(Problem::UnreadableInput(unit.name).with_note(why));
        match (InputKind::of_name(path), extension, identity) {
            (_, _, Identity::Device { .. }) => self.add_bare_code(&mut unit, InputKind::Cubin, bytes)?,
            (Some(kind), ..) => self.add_bare_code(&mut unit, kind, bytes)?,
            (_, b"bc", _) => {
                let note = format!("'{}' is LLVM bitcode; compile it to PTX or to a cubin first", unit.name);
                return Err(Problem::WrongFormat("should never see bc files").with_note(note));
            }
            (_, conventions::SHARED_LIBRARY_EXTENSION, _) => unit.absence = Some(Absence::SharedLibrary),
            (_, b"cu" | b"c" | b"cc" | b"cpp" | b"cxx", Identity::NotElf) => {
                return unreadable(unit, "it is source code; compile it with nvcc -dc");
            }
            _ => {
                let is_too_short = identity == Identity::NotElf && (1..SHORTEST_OBJECT).contains(&bytes.len());
                if !is_too_short {
                    return self.host_object(unit, bytes);
                }
                // A more specific refusal goes first, unless it would only be about COFF that is cut short.
                if !coff::is_read(bytes) {
                    unit = self.host_object(unit, bytes)?;
                }
                return unreadable(unit, "it is too short to be an object");
            }
        }
        self.with_id_from_path(unit, || conventions::registered_path(path).into())
    }

    /// Decodes an input in memory that is no archive. Bare device code is registered under its path, with a number if
    /// an earlier input has that name.
    pub fn held(&mut self, path: &Path, kind: InputKind, held: Held) -> Result<Unit<'a>> {
        let mut unit = Unit { name: path.to_string_lossy().into_owned(), ..Unit::default() };
        if kind == InputKind::Object {
            let mut unit = self.host_object(unit, held.input.bytes)?;
            unit.remark = unit.remark.or(match unit.absence {
                Some(Absence::NotRelocatable) => Some(NOT_RELOCATABLE),
                Some(Absence::SharedLibrary) => Some("it is a shared library"),
                _ => None,
            });
            return Ok(unit);
        }
        self.add_bare_code(&mut unit, kind, held.input.bytes)?;
        let suffix = if held.namesakes > 0 { format!("_{}", held.namesakes + 1) } else { String::new() };
        self.with_id_from_path(unit, || [path.as_os_str(), suffix.as_ref()].into_iter().collect())
    }

    /// Adds a cubin, a fatbin, PTX or LTO IR that is in no host object to the unit, or notes there why it gives no
    /// code. It fails if `bytes` are not of this `kind`.
    fn add_bare_code(&mut self, unit: &mut Unit<'a>, kind: InputKind, bytes: &[u8]) -> Result<()> {
        let wrong =
            |text| Err(Problem::WrongFormat(text).with_note(format!("'{}' is not what its extension says", unit.name)));
        match (kind, cubin::identify(bytes)) {
            (InputKind::Fatbin, _) if !bytes.starts_with(&fatbin::MAGIC) => return wrong("fatbin wrong format?"),
            (InputKind::Fatbin, _) => _ = self.add_fatbins(unit, &[bytes])?,
            (InputKind::Ptx, _) => unit.images.push(Image::Ptx(Source { bytes: self.copy(bytes)?, options: &[] })),
            (InputKind::LtoIr, _) if self.config.compile.lto => {
                unit.images.push(Image::Lto(Source { bytes: self.copy(bytes)?, options: &[] }))
            }
            (InputKind::LtoIr, _) => return Err(Flaw::Unsupported("LTO IR needs -dlto".into()).in_file(&unit.name)),
            (_, Identity::NotElf) => return wrong("cubin not an elf?"),
            (_, Identity::Host { .. }) => return wrong("cubin not a device elf?"),
            (_, Identity::Device { relocatable: false }) => unit.absence = Some(Absence::NotRelocatable),
            (_, Identity::Device { relocatable: true }) => self.add_bare_cubin(unit, bytes)?,
        }
        unit.remark = matches!(unit.absence, Some(Absence::NotRelocatable)).then_some(NOT_RELOCATABLE);
        Ok(())
    }

    /// Gives device code without a host object the id under which it is registered: its path, with `_` for each byte
    /// that is no letter or digit. It also notes that the host may use any kernel. A unit with no image stays as it is,
    /// as does one with only LTO IR unless the target is virtual.
    fn with_id_from_path(&mut self, mut unit: Unit<'a>, path: impl FnOnce() -> OsString) -> Result<Unit<'a>> {
        let is_registered = |image: &Image| self.config.virtual_target || image.lto().is_none();
        if unit.images.iter().any(is_registered) {
            let spell = |&byte: &u8| if byte.is_ascii_alphanumeric() { byte } else { b'_' };
            unit.hides_host_references = true;
            let id = Vec::from_iter(sys::text::for_nvidia(path().as_encoded_bytes()).iter().map(spell));
            unit.module_ids.push(self.copy(&id)?);
        }
        Ok(unit)
    }

    /// Decodes a member of an archive.
    pub fn member(&mut self, name: &str, bytes: &[u8]) -> Result<Unit<'a>> {
        let mut unit = Unit { name: name.to_string(), in_archive: true, ..Unit::default() };
        match cubin::identify(bytes) {
            Identity::Device { relocatable: true } => {
                let module = self.parse_and_copy(name, bytes, None)?;
                if self.config.arch.accepts_machine_code(module.arch) {
                    unit.on_demand = true;
                    unit.images.push(Image::Cubin(module));
                } else {
                    unit.absence = Some(Absence::OtherTargets(vec![Code { kind: CodeKind::Cubin, arch: module.arch }]));
                }
            }
            Identity::Device { relocatable: false } => {
                unit.absence = Some(Absence::NotRelocatable);
                unit.remark = Some(NOT_RELOCATABLE);
            }
            _ => return self.host_object(unit, bytes),
        }
        Ok(unit)
    }

    fn copy(&mut self, bytes: &[u8]) -> Result<&'a [u8]> {
        self.scratch.bump.copy(self.arena, bytes)
    }

    fn copy_all(&mut self, texts: &[&[u8]]) -> Result<Vec<&'a [u8]>> {
        texts.iter().map(|text| self.copy(text)).collect()
    }

    /// Parses a cubin, and copies what the module needs of it to the arena. So `image` need not last.
    fn parse_and_copy(&mut self, name: &str, image: &[u8], packed: Option<Packed>) -> Result<Box<Module<'a>>> {
        if *self.scratch.is_memory_limited.get_or_insert_with(memory::is_limited) {
            memory::check_room(cubin::table_bytes(image))?;
        }
        let (bump, arena) = (&mut self.scratch.bump, self.arena);
        let keep = |bytes: &[u8], common| if common { bump.copy_once(arena, bytes) } else { bump.copy(arena, bytes) };
        cubin::parse(name, image).map_err(|flaw| flaw.in_file(name))?.compacted(image, packed, keep).map(Box::new)
    }

    /// Parses a relocatable cubin and adds it to the unit. It fails if the cubin does not suit the target, unless that
    /// is virtual.
    fn add_bare_cubin(&mut self, unit: &mut Unit<'a>, bytes: &[u8]) -> Result<()> {
        let module = self.parse_and_copy(&unit.name, bytes, None)?;
        let target = self.config.arch;
        if !target.accepts_machine_code(module.arch) && !self.config.virtual_target {
            let advice = format!("it holds code for {0}; link with -arch={0}, or compile it for {target}", module.arch);
            return Err(Problem::ArchMismatch(unit.name.clone(), target.to_string()).with_note(advice));
        }
        unit.images.push(Image::Cubin(module));
        Ok(())
    }

    /// Decodes a file that is expected to be a host object. If it is something else, the unit says why it has no code.
    fn host_object(&mut self, mut unit: Unit<'a>, bytes: &[u8]) -> Result<Unit<'a>> {
        if coff::is_read(bytes) {
            unit.remark = coff::remark(bytes, unit.in_archive);
            return self.host_sections(unit, bytes);
        }
        if coff::is_coff(bytes) {
            return Err(
                Flaw::Unsupported("it is a Windows COFF object, and only ELF is read".into()).in_file(&unit.name)
            );
        }
        if conventions::READS_COFF && coff::is_program(bytes) {
            unit.absence = Some(Absence::SharedLibrary);
            return Ok(unit);
        }
        if !bytes.starts_with(&cubin::elf::MAGIC) {
            unit.absence = Some(Absence::NoDeviceCode);
            unit.remark = remark_on_other_file(bytes, unit.in_archive);
            return Ok(unit);
        }
        let Identity::Host { is_shared, .. } = cubin::identify(bytes) else {
            return Err(Flaw::from("its ELF header is cut short").in_file(&unit.name));
        };
        if is_shared {
            unit.absence = Some(Absence::SharedLibrary);
            return Ok(unit);
        }
        self.host_sections(unit, bytes)
    }

    /// Fills the unit from nvcc's sections in a host object: the host's references, the modules' ids, and an image from
    /// each fatbin. If there is no relocatable code, it notes why. Images that `nvcc -r` has merged are left out.
    fn host_sections(&mut self, mut unit: Unit<'a>, bytes: &[u8]) -> Result<Unit<'a>> {
        let object = host::parse(bytes).map_err(|flaw| flaw.in_file(&unit.name))?;
        unit.hides_host_references = !object.has_references;
        unit.looks_kernels_up = object.has_references && host::looks_kernels_up(bytes).unwrap_or_default();
        unit.host_kernels = self.copy_all(&object.kernels)?;
        unit.host_variables = self.copy_all(&object.variables)?;
        unit.covered_ids = self.copy_all(&object.covered_ids)?;
        if object.fatbins.is_empty() {
            unit.remark = unit.remark.or(object.is_hidden_by_lto().then_some(HOST_LTO));
            unit.absence = Some(if !object.whole_program_fatbins.is_empty() {
                Absence::NotRelocatable
            } else if object.has_wrapper {
                Absence::Stripped
            } else {
                Absence::NoDeviceCode
            });
            return Ok(unit);
        }
        unit.module_ids = self.copy_all(&object.module_ids)?;
        let fatbin_of_image = self.add_fatbins(&mut unit, &object.fatbins)?;
        // The nth fatbin belongs to the nth id.
        unit.image_ids = fatbin_of_image.into_iter().map_while(|fatbin| unit.module_ids.get(fatbin).copied()).collect();
        if unit.images.len() > 1 && host::is_prelinked(bytes).map_err(|flaw| flaw.in_file(&unit.name))? {
            prelinked::drop_merged_images(&mut unit);
        }
        // nvlink registers the first module first, and then the others from the last to the second.
        if let [_, later @ ..] = &mut unit.module_ids[..] {
            later.reverse();
        }
        Ok(unit)
    }

    /// Decodes the machine code or PTX of the modules in a finished program or library, so that a link can borrow them.
    /// The file's copy of libcudadevrt has state, so that stays out.
    pub fn lender(&mut self, name: &str, bytes: &[u8]) -> Result<Unit<'a>> {
        let mut unit = Unit { name: name.into(), ..Unit::default() };
        let blame = |flaw: Flaw| flaw.in_file(name);
        let object = host::parse(bytes).map_err(blame)?;
        // Each relocatable fatbin has the next of these ids.
        let mut ids = object.module_ids.iter().filter(|&&id| id != host::NO_ID);
        for section in object.fatbins {
            for entries in fatbin::split(section).map_err(blame)? {
                let is_runtime = ids.next().is_some_and(|id| host::is_device_runtime(id));
                if !is_runtime && let Some(entry) = fatbin::choose(&entries, self.config.arch, false) {
                    self.arena.storage.admit(entry.packed().map_err(blame)?).map_err(blame)?;
                    self.add_image(&mut unit, entry, &entries)?;
                }
            }
        }
        Ok(unit)
    }

    /// Adds to the unit the best image for the target from each fatbin in `sections`, with its digest if the link
    /// records those. Returns, for each image, the number of its fatbin. A fatbin for other targets is noted as an
    /// absence, and one that needs `-dlto` is an error.
    fn add_fatbins<'b>(&mut self, unit: &mut Unit<'a>, sections: &[&'b [u8]]) -> Result<Vec<usize>> {
        let config = self.config;
        let choose = |entries: &[Entry<'b>]| fatbin::choose(entries, config.arch, config.compile.lto);
        let mut fatbin_of_image = Vec::new();
        let mut number = 0;
        for section in sections {
            let fatbins = fatbin::split(section).map_err(|flaw| flaw.in_file(&unit.name))?;
            // The limit on expansion is checked before any image of the section is unpacked.
            for packed in fatbins.iter().filter_map(|entries| choose(entries)?.packed().ok()) {
                self.arena.storage.admit(packed).map_err(|flaw| flaw.in_file(&unit.name))?;
            }
            for entries in fatbins {
                if let Some(entry) = choose(&entries) {
                    if config.inputs.records_digests
                        && let Some(&id) = unit.module_ids.get(number)
                    {
                        unit.digests.push(ModuleDigest { id, digest: ImageDigest::of(&entry) });
                    }
                    self.add_image(unit, entry, &entries)?;
                } else if entries.iter().any(|entry| entry.code.suits(config.arch)) {
                    // The only code that suits the target and is not chosen is LTO IR in a link without LTO.
                    let advice = format!(
                        "'{}' holds only LTO IR for this target; add -dlto to the link, or compile it without",
                        unit.name
                    );
                    return Err(Problem::LtoObjects.with_note(advice));
                } else {
                    unit.absence = Some(Absence::OtherTargets(entries.iter().map(|entry| entry.code).collect()));
                }
                // This notes the fatbin's number only if it gave an image.
                fatbin_of_image.resize(unit.images.len(), number);
                number += 1;
            }
        }
        Ok(fatbin_of_image)
    }

    /// Adds the image of a fatbin's `entry` to the unit. LTO IR, and any code that the driver will link, is kept as a
    /// fatbin of its own. PTX is unpacked, and a cubin is unpacked and parsed. A cubin that is not relocatable is only
    /// noted as an absence. `siblings` are all the entries of that fatbin.
    fn add_image(&mut self, unit: &mut Unit<'a>, entry: Entry, siblings: &[Entry]) -> Result<()> {
        let options = self.copy(entry.options())?;
        if entry.code.kind == CodeKind::Lto || self.config.is_linked_at_run_time() {
            // The driver compiles a virtual target's code, so there it only has to exist.
            let bytes = entry.alone(self.arena)?;
            unit.images.push(Image::Lto(Source { bytes, options }));
            return Ok(());
        }
        let target = self.config.arch;
        let packed = entry.packed().map_err(|flaw| flaw.in_file(&unit.name))?;
        let mut buffer = std::mem::take(&mut self.scratch.unpacked);
        let image = self.unpack(&unit.name, entry, packed, &mut buffer)?;
        if entry.code.kind == CodeKind::Ptx {
            unit.has_ptx_in_place_of_code |= nvlink_prefers_a_cubin(entry.code, siblings, target);
            unit.images.push(Image::Ptx(Source { bytes: self.make_lasting(image)?, options }));
        } else if cubin::identify(image.bytes()) == (Identity::Device { relocatable: false }) {
            unit.absence = Some(Absence::NotRelocatable);
        } else {
            let mut module = self.parse_unpacked(&unit.name, image, packed)?;
            cubin::require(entry.code.arch.is_same_gpu(module.arch), "a cubin is not for its fatbin entry's target")
                .map_err(|flaw| flaw.in_file(&unit.name))?;
            alignment::take_from_fatbin(&mut module, siblings, target, &mut self.scratch.unpacker)?;
            unit.images.push(Image::Cubin(module));
        }
        self.scratch.unpacked = buffer;
        Ok(())
    }

    /// Unpacks an entry's image into `buffer`, or if it is large into the arena. One that is not compressed stays put.
    fn unpack<'b>(
        &mut self,
        name: &str,
        entry: Entry,
        packed: Packed<'b>,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Contents<'a, 'b>> {
        if packed.compression == Compression::None {
            return Ok(Contents::Buffered(packed.bytes));
        }
        let largest_in_buffer = if entry.is_debug() { MAX_REUSED_BUFFER } else { MOSTLY_CODE };
        if packed.size > largest_in_buffer {
            let bytes = self.arena.take(packed.size)?;
            self.scratch.unpacker.unpack(packed, bytes).map_err(|flaw| flaw.in_file(name))?;
            return Ok(Contents::Stored(bytes));
        }
        let bytes = memory::room(buffer, packed.size)?;
        self.scratch.unpacker.unpack(packed, bytes).map_err(|flaw| flaw.in_file(name))?;
        Ok(Contents::Buffered(bytes))
    }

    /// The image's bytes for as long as the link lasts. They are copied to the arena unless they are stored already.
    fn make_lasting(&mut self, image: Contents<'a, '_>) -> Result<&'a [u8]> {
        match image {
            Contents::Stored(bytes) => Ok(bytes),
            Contents::Buffered(bytes) => self.copy(bytes),
        }
    }

    /// Parses the cubin that was unpacked from `packed`. The module borrows from it if it lasts.
    fn parse_unpacked(&mut self, name: &str, image: Contents<'a, '_>, packed: Packed) -> Result<Box<Module<'a>>> {
        match image {
            Contents::Stored(bytes) => {
                memory::check_room(cubin::table_bytes(bytes))?;
                Ok(Box::new(cubin::parse(name, bytes).map_err(|flaw| flaw.in_file(name))?))
            }
            Contents::Buffered(bytes) => self.parse_and_copy(name, bytes, Some(packed)),
        }
    }
}

/// Whether nvlink would take a cubin among `entries`, and not the `ptx` that we have chosen.
fn nvlink_prefers_a_cubin(ptx: Code, entries: &[Entry], target: Arch) -> bool {
    let mut cubins = entries.iter().map(|entry| entry.code).filter(|code| code.kind == CodeKind::Cubin);
    cubins.any(|cubin| cubin.suits(target) && cubin.arch.sm >= ptx.arch.sm)
}

/// Why a file that is no object gives no code, where its user will have expected some.
fn remark_on_other_file(bytes: &[u8], is_in_archive: bool) -> Option<&'static str> {
    match InputKind::of_contents(bytes) {
        Some(_) if is_in_archive => Some("fatbins, PTX and LTO IR are not taken from archives"),
        Some(_) => Some("device code is known by its extension; name it .fatbin, .ptx or .ltoir"),
        None if host::is_bitcode(bytes) => host::bitcode_has_device_code(bytes).then_some(HOST_LTO),
        None if is_in_archive => None,
        None if bytes.is_empty() => Some("it is empty"),
        None => Some("it is no object, archive or device code"),
    }
}
