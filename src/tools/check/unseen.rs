//! Signs of device code that is not in one of nvcc's fatbins, and of which a verdict therefore says nothing.

use memchr::memmem;
use object::{Object, ObjectSection};

use crate::formats::cubin::{self, Identity, elf};
use crate::linking::input::fatbin;
use crate::tools::host::file::{File, Kind};
use crate::tools::host::{HostFiles, offloading};

const OFFLOADING_SECTIONS: [&str; 3] = [".llvm.offloading", ".omp_offloading", ".gnu.offload_"];

fn holds_device_code(data: &[u8]) -> bool {
    let is_cubin = |at: usize| matches!(cubin::identify(&data[at..]), Identity::Device { .. });
    let fatbin = [&fatbin::MAGIC[..], b"\x01\0\x10\0"].concat();
    let is_ptx = |at: usize| data.get(at + 12).is_some_and(u8::is_ascii_digit);
    memmem::find_iter(data, &elf::MAGIC).any(is_cubin)
        || memmem::find(data, &fatbin).is_some()
        || memmem::find_iter(data, b"\n.target sm_").any(is_ptx)
}

/// NVIDIA's own libraries carry code that they load by themselves, and only where it fits.
fn is_nvidias(file: &File) -> bool {
    let name = file.origin.path.file_name().unwrap_or_default().to_string_lossy();
    ["libcudart", "libcuda.", "libnvrtc", "libnvJitLink", "libnvptxcompiler"]
        .iter()
        .any(|start| name.starts_with(start))
}

pub fn device_code(host: &HostFiles) -> Vec<String> {
    let is_suspect = |file: &&File| {
        let is_hidden = file.kind == Kind::Object && file.lacks_fatbin();
        let holds = |section: object::read::elf::ElfSection64<object::LittleEndian>| {
            let name = section.name().unwrap_or_default();
            offloading::is_table_of_entries(name.as_bytes())
                || OFFLOADING_SECTIONS.iter().any(|start| name.starts_with(start))
                || [".rodata", ".data", ".lrodata"].iter().any(|start| name.starts_with(start))
                    && section.data().is_ok_and(holds_device_code)
        };
        is_hidden || !is_nvidias(file) && file.elf().is_some_and(|elf| elf.sections().any(holds))
    };
    host.files.iter().filter(is_suspect).map(|file| format!("other device code in '{}'", file.name)).collect()
}
