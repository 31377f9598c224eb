//! What the parts of the parser share.

use object::LittleEndian as LE;
use object::elf::SectionHeader64;

use crate::formats::cubin::{Checked, Module, slice_at, string_at};

pub const MAX_ALIGNMENT: u64 = 1 << 20;
/// Far above any GPU's memory, yet low enough that sums of sizes cannot overflow.
pub const MAX_SIZE: u64 = 1 << 40;

pub fn contents<'a>(bytes: &'a [u8], header: &SectionHeader64<LE>) -> Checked<&'a [u8]> {
    Ok(slice_at(bytes, header.sh_offset.get(LE), header.sh_size.get(LE))
        .ok_or("a section runs past the end of the cubin")?)
}

/// A cubin, and as much of its module as has been read.
pub struct Reader<'a> {
    pub bytes: &'a [u8],
    pub headers: &'a [SectionHeader64<LE>],
    pub names: &'a [u8],
    pub strings: &'a [u8],
    pub module: Module<'a>,
}

impl<'a> Reader<'a> {
    pub fn name_of(&self, header: &SectionHeader64<LE>) -> Checked<&'a [u8]> {
        Ok(string_at(self.names, header.sh_name.get(LE)).ok_or("a section's name is out of range")?)
    }
}
