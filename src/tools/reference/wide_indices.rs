//! Where a cubin has a table of wide section indices, nvlink fills it in a way that ELF does not provide for.

use object::elf::{FileHeader64, SHN_XINDEX, Sym64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, bytes_of};

use crate::formats::cubin::elf::{SHT_SYMTAB_SHNDX, SYMBOL_SIZE};
use crate::formats::cubin::{HasHeader, file_layout, u32_at};

/// nvlink's cubin with each symbol's section written as we write it, or `None` if that changes nothing.
pub fn standardized(cubin: &[u8]) -> Option<Vec<u8>> {
    let headers = FileHeader64::<LE>::parse(cubin).ok()?.section_headers(LE, cubin).ok()?;
    let wide_tables = Vec::from_iter(headers.iter().filter(|header| header.kind() == SHT_SYMTAB_SHNDX));
    if wide_tables.is_empty() {
        return None;
    }
    let mut out = cubin.to_vec();
    for wide in wide_tables {
        let table = headers.get(wide.sh_link(LE) as usize)?;
        let symbols = table.data_as_array::<Sym64<LE>, _>(LE, cubin).ok()?;
        let indices = wide.data(LE, cubin).ok()?;
        for (at, &(mut symbol)) in symbols.iter().enumerate() {
            let in_symbol = symbol.st_shndx.get(LE);
            let in_table = u32_at(indices, 4 * at)?;
            let section = if in_symbol == SHN_XINDEX { in_table } else { in_symbol.0.into() };
            let file_layout::Stored { short, wide: long } = file_layout::section_index(section);
            symbol.st_shndx.set(LE, short);
            out[table.sh_offset(LE) as usize + SYMBOL_SIZE * at..][..SYMBOL_SIZE].copy_from_slice(bytes_of(&symbol));
            out[wide.sh_offset(LE) as usize + 4 * at..][..4].copy_from_slice(&long.to_le_bytes());
        }
    }
    if out == cubin { None } else { Some(out) }
}
