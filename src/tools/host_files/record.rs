//! What a device link of `--host-link` says of itself to later links and to `--check`. It is JSON in a loaded note,
//! which neither `strip` nor a version script can take away. docs/libraries.md has the format.

use object::LittleEndian as LE;
use object::read::elf::{ElfFile64, SectionHeader};
use serde::{Deserialize, Serialize};

pub const NOTE_SECTION: &str = ".note.nvlink_rs";
pub const NOTE_OWNER: &str = "nvlink-rs";
/// It changes with the layout of the table in `joining/runtime.c`, or where an old reader would misread the record.
pub const NOTE_TYPE: u32 = 1;
/// The note starts with the distance to that table, or with 0 if the file has none.
pub const POINTER_SIZE: usize = 4;

#[derive(Serialize, Deserialize, Default)]
pub struct Record {
    /// It differs between links of different device code.
    pub identity: u64,
    pub modules: Vec<RecordedModule>,
    pub libraries: Vec<RecordedLibrary>,
    /// It calls a CUDA runtime itself. A link without modules of its own uses that of a library.
    pub has_runtime: bool,
    #[serde(flatten)]
    pub apart: Apart,
}

/// What `--keep-apart` has named. A file without a device link of ours can have a record with this alone.
#[derive(Serialize, Deserialize, Default, Clone)]
pub struct Apart {
    /// The file itself.
    pub stays_apart: bool,
    pub kept_apart: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RecordedModule {
    pub id: String,
    /// How many copies of its host code call the link at start-up. With 0, only its device code was copied.
    pub calls: usize,
    /// Hashes of the names by which other files can reach the host code of a module of the file itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_symbols: Vec<u32>,
}

/// A library whose modules went into the link.
#[derive(Serialize, Deserialize, Clone)]
pub struct RecordedLibrary {
    pub name: String,
    /// That of its own record, or 0.
    pub identity: u64,
    /// Otherwise code was copied from it.
    pub is_joined: bool,
    /// Libraries of one circle certainly share state. The file's own modules are in circle 0.
    pub circle: usize,
    /// Only this link brings it together with the rest of its circle.
    pub is_needed: bool,
    /// The part of its first module's id that names the source file.
    pub source: String,
    pub fatbins: Vec<Fingerprint>,
}

/// Of a fatbin. `runtime.c` computes the same at load time.
#[derive(Serialize, Deserialize, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    pub size: u64,
    pub hash: u64,
}

impl Fingerprint {
    /// Hashes a fatbin, eight bytes at a time.
    pub fn of(fatbin: &[u8]) -> Self {
        let mut hash = 0u64;
        for &word in fatbin.as_chunks::<8>().0 {
            hash = (hash ^ u64::from_le_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        }
        Fingerprint { size: fatbin.len() as u64, hash }
    }
}

pub fn hash_of_symbol(name: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(name) as u32
}

impl Record {
    /// Finds the record among the notes of a program or a shared library.
    pub fn read(elf: &ElfFile64<LE>) -> Option<Self> {
        for section in elf.elf_section_table().iter() {
            let Ok(Some(mut notes)) = section.notes(LE, elf.data()) else { continue };
            while let Ok(Some(note)) = notes.next() {
                if note.name() == NOTE_OWNER.as_bytes() && note.n_type(LE).0 == NOTE_TYPE {
                    let mut record: Record = serde_json::from_slice(note.desc().get(POINTER_SIZE..)?).ok()?;
                    record.modules.sort_by(|one, other| one.id.cmp(&other.id));
                    return Some(record);
                }
            }
        }
        None
    }

    pub fn module(&self, id: &[u8]) -> Option<&RecordedModule> {
        let at = self.modules.binary_search_by(|module| module.id.as_bytes().cmp(id)).ok()?;
        Some(&self.modules[at])
    }

    /// How many calls the link waits for at start-up.
    pub fn calls(&self) -> usize {
        self.modules.iter().map(|module| module.calls).sum()
    }
}
