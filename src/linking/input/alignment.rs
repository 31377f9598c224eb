//! Gives a dynamic shared array the alignment that it asks for. Before 13.1 only the PTX records it, and not the cubin.

use std::io::Read;

use foldhash::HashMap;

use super::fatbin::{CodeKind, Entry};
use crate::formats::cubin::elf::{SHT_MERCURY_SYMTAB, SHT_SYMTAB, SYMBOL_SIZE};
use crate::formats::cubin::{self, Compression, Flaw, Module, Unpacker};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::Result;
use crate::foundations::target::{Arch, Release};

/// What every array gets anyway.
const USUAL_ALIGNMENT: u64 = 16;
const LARGEST_ALIGNMENT: u64 = 1 << 20;
const FIRST_RECORDING_RELEASE: Release = Release(131);
/// How much compressed PTX is unpacked at a time.
const CHUNK: u64 = 16 << 10;
/// The offset of the value in an ELF symbol.
const VALUE_IN_SYMBOL: usize = 8;
/// The name of an array is among so many words at the start of its declaration.
const DECLARATION_WORDS: usize = 7;

/// Looks through PTX for the declarations of a module's arrays.
struct Search<'m> {
    /// The index of each symbol that has not been found yet.
    wanted: HashMap<&'m [u8], usize>,
    found: Vec<Alignment>,
}

struct Alignment {
    /// The index of the array's symbol.
    index: usize,
    align: u64,
}

impl<'m> Search<'m> {
    /// A search for the module's dynamic shared arrays. It wants none if the module's release records their alignments.
    fn new(module: &Module<'m>) -> Self {
        let mut wanted = HashMap::default();
        if module.release < FIRST_RECORDING_RELEASE {
            for &index in &module.summary.shared_variables {
                let symbol = &module.symbols[index as usize];
                if symbol.is_dynamic_shared() {
                    wanted.insert(symbol.name, index as usize);
                }
            }
        }
        Search { wanted, found: Vec::new() }
    }

    /// Notes the alignment of each wanted array that `text` declares. `text` is whole statements.
    fn read(&mut self, text: &[u8]) {
        for at in memchr::memmem::find_iter(text, ".extern") {
            if self.wanted.is_empty() {
                break;
            }
            let Some(SharedDeclaration { name, align }) = SharedDeclaration::parse(&text[at..]) else { continue };
            let Some(index) = self.wanted.remove(name) else { continue };
            if let Some(align) = align.filter(|&align| is_worth_recording(align)) {
                self.found.push(Alignment { index, align });
            }
        }
    }

    /// As [`Search::read`], for compressed text. nvcc declares the arrays near the start, so little of the text is
    /// unpacked.
    fn read_zstd(&mut self, packed: &[u8], size: usize, unpacker: &mut Unpacker) -> std::io::Result<()> {
        let mut stream = unpacker.zstd_stream(packed)?.take(size as u64);
        let mut text = Vec::new();
        while !self.wanted.is_empty() && stream.by_ref().take(CHUNK).read_to_end(&mut text)? > 0 {
            // Only whole statements are read. What follows the last `;` waits for the next chunk. The text that has
            // waited holds no `;`, so only the last chunk's worth is searched.
            let new = text.len().saturating_sub(CHUNK as usize);
            let end = memchr::memrchr(b';', &text[new..]).map_or(0, |at| new + at + 1);
            self.read(&text[..end]);
            text.drain(..end);
        }
        Ok(())
    }
}

/// A statement such as `.extern .shared .align 64 .b8 name[];`.
struct SharedDeclaration<'t> {
    name: &'t [u8],
    align: Option<u64>,
}

impl<'t> SharedDeclaration<'t> {
    /// Reads the `.extern` statement at the start of `text`, if it declares shared memory.
    fn parse(text: &'t [u8]) -> Option<Self> {
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"[;(".contains(byte);
        let words = Vec::from_iter(text.split(is_separator).filter(|word| !word.is_empty()).take(DECLARATION_WORDS));
        let [_, b".shared", rest @ ..] = &words[..] else { return None };
        // The name is the first word that is neither a directive nor a number.
        let name_at = rest.iter().position(|word| word[0] != b'.' && !word[0].is_ascii_digit())?;
        let after_align = rest[..name_at].iter().skip_while(|&&word| word != b".align").nth(1);
        let align = after_align.and_then(|word| parse_number(str::from_utf8(word).ok()?));
        Some(SharedDeclaration { name: rest[name_at], align })
    }
}

fn is_worth_recording(align: u64) -> bool {
    align.is_power_of_two() && (USUAL_ALIGNMENT + 1..=LARGEST_ALIGNMENT).contains(&align)
}

fn parse_number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

/// Gives a module's arrays the alignments that the PTX among its fatbin's `entries` declares. The PTX that is nearest
/// to `target` is read.
pub fn take_from_fatbin(module: &mut Module, entries: &[Entry], target: Arch, unpacker: &mut Unpacker) -> Result<()> {
    let mut search = Search::new(module);
    if search.wanted.is_empty() {
        return Ok(());
    }
    let blame = |flaw: Flaw| flaw.in_file(&module.name);
    let texts = entries.iter().filter(|entry| entry.code.kind == CodeKind::Ptx);
    let Some(entry) = texts.min_by_key(|entry| entry.code.arch.sm.abs_diff(target.sm)) else { return Ok(()) };
    let packed = entry.packed().map_err(blame)?;
    match packed.compression {
        Compression::None => search.read(packed.bytes),
        Compression::Zstd => search
            .read_zstd(packed.bytes, packed.size, unpacker)
            .map_err(|_| blame("its compressed PTX is damaged".into()))?,
        Compression::Lz4 => {
            let mut text = Vec::new();
            unpacker.unpack(packed, memory::room(&mut text, packed.size)?).map_err(blame)?;
            search.read(&text)
        }
    }
    for Alignment { index, align } in search.found {
        module.symbols[index].value = align;
        if let Some(twin) = module.mercury_symbols.get_mut(index) {
            twin.value = align;
        }
    }
    Ok(())
}

/// Writes the alignments into a relocatable cubin that ptxas has made of `ptx`, as a later ptxas does.
pub fn record(image: &mut [u8], ptx: &[u8]) {
    let Ok(module) = cubin::parse("", image) else { return };
    let mut search = Search::new(&module);
    search.read(ptx);
    let tables = module.sections.iter().filter(|section| matches!(section.kind, SHT_SYMTAB | SHT_MERCURY_SYMTAB));
    let ranges_in_image = Vec::from_iter(tables.map(|table| {
        let start = table.data.as_ptr().addr() - image.as_ptr().addr();
        start..start + table.data.len()
    }));
    for Alignment { index, align } in search.found {
        for table in &ranges_in_image {
            let symbol = table.start + index * SYMBOL_SIZE;
            if table.contains(&symbol) {
                image[symbol + VALUE_IN_SYMBOL..][..size_of::<u64>()].copy_from_slice(&align.to_le_bytes());
            }
        }
    }
}
