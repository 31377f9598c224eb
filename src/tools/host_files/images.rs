//! Looks into the cubins of a host file. What cannot be read gives no answer: a link of it will say why.

use super::file::EmbeddedModule;
use crate::formats::cubin::{self, elf};
use crate::formats::ptx::{self, Linkage};
use crate::linking::input::fatbin::{Code, CodeKind};
use crate::linking::input::origin;

pub struct DeviceSymbol {
    pub name: Vec<u8>,
    pub is_defined: bool,
    pub is_weak: bool,
    /// A cubin defines it as a kernel or a variable, of which host code tells the CUDA runtime.
    pub is_registered: bool,
}

/// The global names of a relocatable module's first cubin and of its PTX, if it has a cubin.
pub fn symbols(module: &EmbeddedModule) -> Option<Vec<DeviceSymbol>> {
    let image = module.id.and_then(|_| origin::first_cubin(&module.entries, origin::MAX_UNPACKED))?;
    let symbols = cubin::parse("", &image).ok()?.symbols;
    let named = symbols
        .iter()
        .filter(|symbol| !symbol.is_local() && symbol.kind() != elf::STT_SECTION && !symbol.is_dynamic_shared());
    let describe = |symbol: &cubin::Symbol| DeviceSymbol {
        name: symbol.name.into(),
        is_defined: symbol.is_defined(),
        is_weak: symbol.is_weak(),
        is_registered: symbol.is_defined() && (symbol.is_kernel() || !symbol.is_function()),
    };
    Some(named.map(describe).chain(symbols_of_other_ptx(module)).collect())
}

/// The global names in the PTX of targets for which the module has no cubin. Code can differ by `__CUDA_ARCH__`. No
/// link of ours shows what PTX without a cubin of its target needs, but the driver's link of it does.
fn symbols_of_other_ptx(module: &EmbeddedModule) -> Vec<DeviceSymbol> {
    let has_cubin = |arch| module.entries.iter().any(|entry| entry.code == Code { kind: CodeKind::Cubin, arch });
    let mut symbols = Vec::new();
    for entry in module.entries.iter().filter(|entry| entry.code.kind == CodeKind::Ptx && !has_cubin(entry.code.arch)) {
        let Some(text) = origin::unpacked(entry, origin::MAX_UNPACKED) else { continue };
        let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
        let items = ptx::parse(text).map_or_else(|_| ptx::declarations(text), |module| module.items);
        for item in items.iter().filter(|item| item.linkage != Linkage::Private && !item.is_dynamic_shared()) {
            symbols.push(DeviceSymbol {
                name: item.name.into(),
                is_defined: !item.is_undefined(),
                is_weak: item.linkage == Linkage::Weak,
                is_registered: false,
            });
        }
    }
    symbols
}
