//! Finds the images of a file, without unpacking any.

use object::{Object, ObjectSection, SectionKind};

use super::sizes::Amount;
use crate::formats::cubin::{self, Compression, Flaw, Identity, Packed, Unpacker};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::{Result, lossy};
use crate::linking::input::fatbin::{self, Code, CodeKind, Entry};
use crate::tools::host_files::file::{File, Kind, source_name};

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Role {
    Linked,
    Unlinked,
    /// Its library loads it in a way of its own, so `--slim` cannot know which images that needs.
    Unregistered,
}

pub struct Image<'a> {
    pub code: Code,
    pub packed: Packed<'a>,
    pub disk: u64,
    pub role: Role,
    /// `None` for a bare cubin.
    pub entry: Option<Entry<'a>>,
    /// Its fatbin's place among all.
    pub fatbin: usize,
}

/// What a thread reuses from one image to the next.
#[derive(Default)]
pub struct Scratch {
    unpacker: Unpacker,
    buffer: Vec<u8>,
}

impl Image<'_> {
    /// The image's bytes, decompressed into `scratch` if they are compressed. An error blames `file`.
    pub fn unpack<'b>(&'b self, scratch: &'b mut Scratch, file: &str) -> Result<&'b [u8]> {
        if self.packed.compression == Compression::None {
            return Ok(self.packed.bytes);
        }
        let room = memory::room(&mut scratch.buffer, self.packed.size)?;
        scratch.unpacker.unpack(self.packed, room).map_err(|flaw| flaw.in_file(file))?;
        Ok(room)
    }

    /// Its size with the header of its entry, as it is stored and unpacked.
    pub fn amount(&self) -> Amount {
        Amount { disk: self.disk, unpacked: self.disk - self.packed.bytes.len() as u64 + self.packed.size as u64 }
    }

    /// The amount of a part that has `unpacked` bytes. On disk it gets its share of the stored bytes.
    pub fn share(&self, unpacked: u64) -> Amount {
        let disk = u128::from(unpacked) * self.packed.bytes.len() as u128 / self.packed.size.max(1) as u128;
        Amount { disk: disk as u64, unpacked }
    }

    /// The name of its row in the table of kinds.
    pub fn kind(&self) -> &'static str {
        match self.code.kind {
            _ if self.role == Role::Unregistered => "fatbins that no module registers",
            CodeKind::Cubin if self.role == Role::Unlinked => "unlinked code",
            CodeKind::Cubin => "linked code",
            CodeKind::Ptx => "PTX",
            CodeKind::Lto => "LTO IR",
        }
    }
}

/// The images of a file, and for each fatbin its source file, if that is known before unpacking.
#[derive(Default)]
pub struct Listing<'a> {
    pub images: Vec<Image<'a>>,
    pub sources: Vec<Option<String>>,
}

impl<'a> Listing<'a> {
    /// Adds the images of one fatbin. Without a `source`, it takes the name that an entry records.
    fn add_fatbin(&mut self, entries: &[Entry<'a>], role: Role, source: Option<String>) -> cubin::Checked<()> {
        for entry in entries {
            let is_stored_its_own_way = || role == Role::Unregistered && !entry.can_be_packed();
            let packed = if entry.code.kind == CodeKind::Lto || is_stored_its_own_way() {
                entry.opaque()
            } else {
                entry.packed()?
            };
            let disk = entry.stored_size() as u64;
            let fatbin = self.sources.len();
            self.images.push(Image { code: entry.code, packed, disk, role, entry: Some(*entry), fatbin });
        }
        let recorded = || {
            entries.iter().map(Entry::identifier).find(|name| !name.is_empty()).map(|name| lossy(name).trim().into())
        };
        self.sources.push(source.or_else(recorded));
        Ok(())
    }

    /// Adds all fatbins of a host file.
    pub fn add_file(&mut self, file: &File<'a>) -> cubin::Checked<()> {
        for entries in &file.links {
            self.add_fatbin(entries, Role::Linked, Some("(device link)".into()))?;
        }
        let is_alone = file.kind == Kind::Object && file.modules.len() == 1;
        let own_name = if is_alone { file.origin.member.clone() } else { None };
        let source = |id: Option<&[u8]>| id.map(source_name).or(own_name.clone());
        for module in &file.modules {
            let role = match module.id {
                Some(_) => Role::Unlinked,
                None if module.is_registered => Role::Linked,
                None => Role::Unregistered,
            };
            self.add_fatbin(&module.entries, role, source(module.id))?;
        }
        for entries in fatbins_among_data(file) {
            self.add_fatbin(&entries, Role::Unregistered, None)?;
        }
        Ok(())
    }

    /// Adds a bare cubin, or a file of fatbins.
    pub fn add_device_file(&mut self, bytes: &'a [u8]) -> cubin::Checked<()> {
        match cubin::identify(bytes) {
            Identity::Device { relocatable } => {
                let code = Code { kind: CodeKind::Cubin, arch: cubin::provenance(bytes)?.target };
                let packed = Packed { compression: Compression::None, bytes, size: bytes.len() };
                self.images.push(Image {
                    code,
                    packed,
                    disk: bytes.len() as u64,
                    role: if relocatable { Role::Unlinked } else { Role::Linked },
                    entry: None,
                    fatbin: 0,
                });
                self.sources.push(None);
                Ok(())
            }
            _ if bytes.starts_with(&fatbin::MAGIC) => {
                for entries in fatbin::split(bytes)? {
                    self.add_fatbin(&entries, Role::Linked, None)?;
                }
                Ok(())
            }
            _ => Err(Flaw::Unsupported("it is no object, archive, library, program, fatbin or cubin".into())),
        }
    }
}

/// The fatbins that lie in sections of ordinary data, as those of cuFFT do.
fn fatbins_among_data<'a>(file: &File<'a>) -> Vec<Vec<Entry<'a>>> {
    let Some(elf) = file.elf() else { return Vec::new() };
    let mut found = Vec::new();
    for section in elf.sections() {
        let is_data = matches!(section.kind(), SectionKind::Data | SectionKind::ReadOnlyData);
        if is_data && !matches!(section.name(), Ok(".nv_fatbin" | "__nv_relfatbin")) {
            found.extend(fatbin::search(section.data().unwrap_or_default()));
        }
    }
    found
}
