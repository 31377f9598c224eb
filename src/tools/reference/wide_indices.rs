//! Where a cubin has a table of wide section indices, nvlink fills it in a way that ELF does not provide for.

use object::elf::{FileHeader64, SHN_XINDEX, Sym64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, bytes_of};

use crate::formats::cubin::elf::{SHT_SYMTAB_SHNDX, SYMBOL_SIZE};
use crate::formats::cubin::{HasHeader, file_layout, u32_at};

/// nvlink's cubin with each symbol's section written as we write it, or `None` if that changes nothing.
pub fn standardized(cubin: &[u8]) -> Option<Vec<u8>> {
    let headers = FileHeader64::<LE>::parse(cubin).ok()?.section_headers(LE, cubin).ok()?;
    let mut wide_tables = headers.iter().filter(|header| header.kind() == SHT_SYMTAB_SHNDX).peekable();
    wide_tables.peek()?;
    let mut out = cubin.to_vec();
    for wide in wide_tables {
        let table = headers.get(wide.sh_link(LE) as usize)?;
        let (symbols, indices) = (table.data_as_array::<Sym64<LE>, _>(LE, cubin).ok()?, wide.data(LE, cubin).ok()?);
        for (at, &(mut symbol)) in symbols.iter().enumerate() {
            let (short, long) = (symbol.st_shndx.get(LE), u32_at(indices, 4 * at)?);
            let (short, long) = file_layout::section_index(if short == SHN_XINDEX { long } else { short.0.into() });
            symbol.st_shndx.set(LE, short);
            out[table.sh_offset(LE) as usize + SYMBOL_SIZE * at..][..SYMBOL_SIZE].copy_from_slice(bytes_of(&symbol));
            out[wide.sh_offset(LE) as usize + 4 * at..][..4].copy_from_slice(&long.to_le_bytes());
        }
    }
    (out != cubin).then_some(out)
}
