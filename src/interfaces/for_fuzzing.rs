//! What the fuzz targets cannot reach through a link. It is no part of the API.

use std::collections::BTreeSet;

use crate::formats::ptx::{self, Form, Item, Module, Selected};
use crate::linking::input::{Storage, archive, coff, fatbin};

/// Panics unless PTX is refused, or is read alike after all its items have been written again.
pub fn ptx_round_trip(text: &[u8]) {
    // These two are called only to see that they do not panic.
    ptx::version(text);
    ptx::declarations(text);
    let Ok(module) = ptx::parse(text) else { return };
    let forms = module.items.iter().map(|item| Form { name: item.name, linkage: item.linkage });
    let written = ptx::write(&module, &Selected::from_iter(forms.enumerate()));
    let again = ptx::parse(written.as_bytes()).unwrap_or_else(|unknown| panic!("{unknown}:\n{written}"));
    // Two modules are alike if their items have the same texts and linkages, and use the same names.
    let described = |module: &Module| {
        let uses = |item: &Item| Vec::from_iter(item.uses.iter().map(|&at| module.items[at].name.to_string()));
        BTreeSet::from_iter(module.items.iter().map(|item| (item.text.to_string(), item.linkage, uses(item))))
    };
    assert_eq!(described(&module), described(&again));
    for item in &module.items {
        let _ = ptx::statements(item);
    }
}

/// Reads a COFF object or a `.lib` as a link on Windows does, on any system. Gives the count of its fatbins' entries,
/// or `None` if it is refused.
pub fn coff_entries(bytes: &[u8]) -> Option<usize> {
    let storage = Storage::reading();
    let mut objects = vec![bytes];
    if bytes.starts_with(&object::archive::MAGIC) {
        let members = archive::members("a.lib".as_ref(), bytes, &storage).ok()?;
        objects = members.iter().map(|member| member.bytes).collect();
    }
    let mut count = 0;
    for object in objects.into_iter().filter(|object| coff::is_coff(object)) {
        coff::remark(object, false);
        coff::names(object).ok()?;
        for section in coff::parse(object).ok()?.fatbins {
            count += fatbin::split(section).ok()?.iter().map(Vec::len).sum::<usize>();
        }
    }
    Some(count)
}

#[cfg(test)]
mod tests {
    const MODULE: &str = ".version 8.0 .target sm_90 .address_size 64 .extern .func g ( .param .b32 a ) ; \
        .func f ( ) ; .global .align 4 .u32 n [ 2 ] = { 1 , f } ; .func f ( ) { \
        .loc 1 2 3 , function_name s , inlined_at 1 2 3 { .reg .b32 t < 2 > ; l : @ %p call ( r ) , g , ( n ) ; } } \
        .file 1 \"a\" .section .debug_str { s : .b8 1 , 0 }";

    #[test]
    fn damaged_ptx_is_refused_or_read_alike() {
        let words = Vec::from_iter(MODULE.split(' '));
        assert!(crate::formats::ptx::parse(MODULE.as_bytes()).is_ok());
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5000 {
            let mut damaged = words.clone();
            // One or two words are each dropped, or replaced by another of the module.
            for _ in 0..random.usize(1..3) {
                damaged[random.usize(..words.len())] =
                    if random.bool() { "" } else { words[random.usize(..words.len())] };
            }
            super::ptx_round_trip(damaged.join(" ").as_bytes());
        }
    }
}
