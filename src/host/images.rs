//! Looks into the cubins of a host file. What cannot be read gives no answer: a link of it will say why.

use super::file::HostModule;
use crate::cubin::{self, elf};
use crate::input::origin;

pub struct DeviceSymbol {
    pub name: Vec<u8>,
    pub is_defined: bool,
    pub is_weak: bool,
    /// It is a kernel or a variable, which host code can use through its twin.
    pub serves_host: bool,
}

/// The global names of a relocatable module's first cubin, if it has one.
pub fn symbols(module: &HostModule) -> Option<Vec<DeviceSymbol>> {
    let image = module.id.and_then(|_| origin::first_cubin(&module.entries, origin::MAX_UNPACKED))?;
    let symbols = cubin::parse("", &image).ok()?.symbols;
    let named = symbols
        .iter()
        .filter(|symbol| !symbol.is_local() && symbol.kind() != elf::STT_SECTION && !symbol.is_dynamic_shared());
    let describe = |symbol: &cubin::Symbol| DeviceSymbol {
        name: symbol.name.into(),
        is_defined: symbol.is_defined(),
        is_weak: symbol.is_weak(),
        serves_host: symbol.is_kernel() || symbol.kind() != elf::STT_FUNC,
    };
    Some(named.map(describe).collect())
}
