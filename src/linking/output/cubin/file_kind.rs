//! Where the file of a final link differs from that of `-r`.

use crate::formats::cubin::elf::{STB_GLOBAL, STT_CUDA_OBJECT, STT_OBJECT};
use crate::formats::cubin::{Plane, Symbol};
use crate::linking::link::Linked;
use crate::linking::link::ids::SymbolId;
use crate::linking::link::layout::Extent;
use crate::linking::link::relocate::Deferral;
use crate::linking::link::resources::Needs;

pub trait FileKind: Deferral + Sync {
    /// Whether the driver can load it. It then has segments, and its kernels have the attributes of their callees.
    fn is_executable(&self) -> bool;

    /// The type of a section whose inputs had `input_kind`, and which the driver would load as `loaded_kind`.
    fn section_kind(&self, input_kind: u32, loaded_kind: u32) -> u32;

    /// Whether the file has `.nv.rel.action`, the section that describes a newer type of relocation to older drivers.
    fn has_relocation_actions(&self, linked: &Linked) -> bool;

    /// The size of a section of shared memory that holds no variable.
    fn empty_shared_size(&self, linked: &Linked, extent: Extent) -> u64;

    fn keeps_shared_symbols(&self) -> bool;

    /// Whether a shared variable has a symbol even if no kernel gives it a place.
    fn keeps_unplaced_symbols(&self) -> bool;

    /// Whether the compiler's own labels in a function's banks have symbols.
    fn keeps_internal_symbols(&self) -> bool;

    /// Whether there are symbols that only a link can give a value: the bounds of the unified tables, the size of the
    /// constant bank, and each kernel's dynamic shared memory.
    fn keeps_link_symbols(&self) -> bool;

    /// A symbol as the output has it.
    fn symbol<'a>(&self, linked: &Linked<'a>, id: SymbolId, plane: Plane) -> Symbol<'a>;

    /// What a kernel is said to need because of its callees; `None` if it keeps its own figures.
    fn needs<'l>(&self, linked: &'l Linked, kernel: usize) -> Option<&'l Needs>;
}

/// A symbol with its offset in the output as its value, or 0 if it has no place. The bank's size, the unified tables
/// and the supplied symbols also get their output type. Both kinds of file start from this.
pub fn placed<'a>(linked: &Linked<'a>, id: SymbolId, plane: Plane) -> Symbol<'a> {
    let Linked { dialect, program, layout, .. } = linked;
    let value = layout.offset(program, id, plane).unwrap_or(0);
    let info = program.symbol(id).info;
    let mut symbol = Symbol { value, info, ..*program.symbol_in(plane, id) };
    if symbol.is_bank_size() {
        symbol.value = layout.bank_size();
        symbol.info = STT_CUDA_OBJECT;
    } else if symbol.is_supplied() || symbol.is_unified_table() {
        symbol.info = STB_GLOBAL << 4 | if dialect.reserved_symbols_are_typed { STT_CUDA_OBJECT } else { STT_OBJECT };
    }
    symbol
}
