//! Signs of device code that is not in one of nvcc's fatbins, and of which a verdict therefore says nothing.

use memchr::memmem;
use object::read::elf::ElfSection64;
use object::{LittleEndian as LE, Object, ObjectSection};

use crate::formats::cubin::{self, Identity, elf};
use crate::linking::input::fatbin;
use crate::tools::host_files::file::{File, Kind};
use crate::tools::host_files::{HostFiles, offloading};

const OFFLOADING_SECTIONS: [&str; 3] = [".llvm.offloading", ".omp_offloading", ".gnu.offload_"];
const DATA_SECTIONS: [&str; 3] = [".rodata", ".data", ".lrodata"];

/// Whether a cubin, a fatbin or PTX starts anywhere in the bytes.
pub fn holds_device_code(data: &[u8]) -> bool {
    let is_cubin = |at: usize| matches!(cubin::identify(&data[at..]), Identity::Device { .. });
    // A fatbin's magic number is followed by its version, 1, and the size of its header, 16.
    let fatbin = [&fatbin::MAGIC[..], b"\x01\0\x10\0"].concat();
    // A digit must follow the 12 bytes that are sought below.
    let is_ptx = |at: usize| data.get(at + 12).is_some_and(u8::is_ascii_digit);
    memmem::find_iter(data, &elf::MAGIC).any(is_cubin)
        || memmem::find(data, &fatbin).is_some()
        || memmem::find_iter(data, b"\n.target sm_").any(is_ptx)
}

/// Whether it is one of NVIDIA's own libraries. They carry code that they load by themselves, and only where it fits.
fn is_nvidias(file: &File) -> bool {
    let name = file.origin.path.file_name().unwrap_or_default().to_string_lossy();
    ["libcudart", "libcuda.", "libnvrtc", "libnvJitLink", "libnvptxcompiler"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// Whether the section belongs to a compiler's offloading, or is one of data that holds device code.
fn is_suspect_section(section: ElfSection64<LE>) -> bool {
    let name = section.name().unwrap_or_default();
    let is_one_of = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    offloading::is_table_of_entries(name.as_bytes())
        || is_one_of(&OFFLOADING_SECTIONS)
        || is_one_of(&DATA_SECTIONS) && section.data().is_ok_and(holds_device_code)
}

/// Whether the file is an object parted from its fatbin, or has a suspect section and is not NVIDIA's own.
fn is_suspect(file: &File) -> bool {
    let is_hidden = file.kind == Kind::Object && file.lacks_fatbin();
    is_hidden || !is_nvidias(file) && file.elf().is_some_and(|elf| elf.sections().any(is_suspect_section))
}

/// Whether the file hands fatbins to the runtime that are not in nvcc's sections, as after a linker script or objcopy.
fn has_displaced_fatbins(file: &File) -> bool {
    let has_wrappers = file.elf().is_some_and(|elf| elf.section_by_name(".nvFatBinSegment").is_some());
    let lacks_link = file.kind != Kind::Object && !file.covered.is_empty();
    // It has wrappers, yet we found no fatbin at all, or none for the device link that it has.
    has_wrappers && !file.is_hidden_by_lto && file.links.is_empty() && (file.modules.is_empty() || lacks_link)
}

/// A phrase for each used file that may have device code outside nvcc's fatbins.
pub fn device_code(host_files: &HostFiles) -> Vec<String> {
    let suspects = host_files.used.iter().filter(|file| is_suspect(file) || has_displaced_fatbins(file));
    suspects.map(|file| format!("other device code in '{}'", file.name)).collect()
}
