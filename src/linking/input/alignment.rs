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
const USUAL: u64 = 16;
const LARGEST: u64 = 1 << 20;
const FIRST_RECORDING_RELEASE: Release = Release(131);
const STEP: u64 = 16 << 10;
const VALUE_IN_SYMBOL: usize = 8;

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

    /// `text` is whole statements.
    fn read(&mut self, text: &[u8]) {
        for at in memchr::memmem::find_iter(text, ".extern") {
            if self.wanted.is_empty() {
                break;
            }
            let words = text[at..]
                .split(|byte| byte.is_ascii_whitespace() || b"[;(".contains(byte))
                .filter(|word| !word.is_empty());
            let words = Vec::from_iter(words.take(7));
            let [_, b".shared", rest @ ..] = &words[..] else { continue };
            let is_name = |word: &&&[u8]| word[0] != b'.' && !word[0].is_ascii_digit();
            let Some(index) = rest.iter().find(is_name).and_then(|&name| self.wanted.remove(name)) else { continue };
            let stated = rest.iter().take_while(|word| !is_name(word)).skip_while(|&&word| word != b".align").nth(1);
            let Some(align) = stated.and_then(|word| number(str::from_utf8(word).ok()?)) else { continue };
            if align > USUAL && align <= LARGEST && align.is_power_of_two() {
                self.found.push(Alignment { index, align });
            }
        }
    }

    /// nvcc declares the arrays near the start, so little of the text is unpacked.
    fn read_zstd(&mut self, packed: &[u8], size: usize, unpacker: &mut Unpacker) -> std::io::Result<()> {
        let mut stream = unpacker.zstd_stream(packed)?.take(size as u64);
        let mut text = Vec::new();
        while !self.wanted.is_empty() && stream.by_ref().take(STEP).read_to_end(&mut text)? > 0 {
            let new = text.len().saturating_sub(STEP as usize);
            let end = memchr::memrchr(b';', &text[new..]).map_or(0, |at| new + at + 1);
            self.read(&text[..end]);
            text.drain(..end);
        }
        Ok(())
    }
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

/// For a module that came out of a fatbin with these entries.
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
    let tables =
        Vec::from_iter(tables.map(|table| (table.data.as_ptr().addr() - image.as_ptr().addr(), table.data.len())));
    for Alignment { index, align } in search.found {
        for &(start, _) in tables.iter().filter(|&&(_, size)| index * SYMBOL_SIZE < size) {
            image[start + index * SYMBOL_SIZE + VALUE_IN_SYMBOL..][..8].copy_from_slice(&align.to_le_bytes());
        }
    }
}
