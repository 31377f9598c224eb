//! The objects of clang's new offload driver. Their device code lies in a section that the host linker drops, and only
//! clang-linker-wrapper can link and register it.

use memchr::memmem;

use super::file::{File, section_data};

/// Whether a section lists the kernels and variables of such an object. The name depends on clang's release and on the
/// language.
pub fn is_table_of_entries(section: &[u8]) -> bool {
    section.ends_with(b"_offload_entries") || section.ends_with(b"_offloading_entries")
}

/// Those of `objects` whose code for NVIDIA's GPUs is lost, since the wrapper's own object is not among them.
pub fn lost<'l, 'a>(objects: impl Iterator<Item = &'l File<'a>> + Clone) -> Vec<&'l File<'a>> {
    // The wrapper's object is known by the `__start` symbol with which it finds the table of entries.
    let walks_entries = |name: &&[u8]| name.strip_prefix(b"__start").is_some_and(is_table_of_entries);
    let is_wrappers =
        |file: &File| [&file.needs, &file.weak_needs, &file.defines].into_iter().flatten().any(walks_entries);
    if objects.clone().any(is_wrappers) {
        return Vec::new();
    }
    let has_code = |file: &&File| {
        file.elf().is_some_and(|elf| memmem::find(section_data(&elf, ".llvm.offloading"), b"nvptx").is_some())
    };
    objects.filter(has_code).collect()
}
