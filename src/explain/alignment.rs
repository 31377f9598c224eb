//! Finds the alignment that a dynamic shared array asks for. Before 13.1 only the PTX tells, and not the cubin.
//! This is advice, so an input that cannot be read again gives none.

use std::path::Path;

use crate::cubin::Unpacker;
use crate::input::fatbin::{self, Form};
use crate::input::{MemoryInput, Storage, archive, host};

const MAX_PTX_SIZE: usize = 32 << 20;

/// `unit` is the name of a file, or of an archive's member.
pub fn declared(memory: &[MemoryInput], unit: &str, array: &[u8]) -> Option<u64> {
    let storage = Storage::new(false);
    let read = |name: &str| match memory.iter().find(|input| input.name == Path::new(name)) {
        Some(input) => Some(input.bytes),
        None => Some(storage.read_and_keep(name.as_ref()).ok()?.1),
    };
    let as_member = |(at, _)| {
        let members = archive::members(unit[..at].as_ref(), read(&unit[..at])?, &storage).ok()?;
        Some(members.into_iter().find(|member| member.name == unit)?.bytes)
    };
    let bytes = unit.match_indices(':').find_map(as_member).or_else(|| read(unit))?;
    let sections = host::parse(bytes).map_or(vec![bytes], |object| object.fatbins);
    let mut fatbins = sections.into_iter().flat_map(|section| fatbin::split(section).unwrap_or_default());
    in_ptx(bytes, array).or_else(|| {
        fatbins.find_map(|entries| {
            let packed = entries.iter().find(|entry| entry.code.form == Form::Ptx)?.packed().ok()?;
            let mut text = (packed.size <= MAX_PTX_SIZE).then(|| vec![0; packed.size])?;
            Unpacker::default().unpack(packed, &mut text).ok()?;
            in_ptx(&text, array)
        })
    })
}

fn in_ptx(text: &[u8], array: &[u8]) -> Option<u64> {
    memchr::memmem::find_iter(text, ".extern .shared .align ").find_map(|at| {
        let mut words = text[at..].split(|&byte| byte == b' ' || byte == b'[').skip(3);
        let (align, name) = (words.next()?, words.nth(1)?);
        (name == array).then(|| str::from_utf8(align).ok()?.parse().ok()).flatten()
    })
}
