//! Where the file of a final link differs from that of `-r`.

use super::attributes::AttributeWriter;
use super::placement::{Segment, Spans};
use crate::cubin::{Plane, Symbol};
use crate::link::Linked;
use crate::link::ids::{ModuleId, NodeId, SymbolId};
use crate::link::layout::Extent;
use crate::link::relocate::Deferral;
use crate::link::resources::Needs;

pub trait Form: Deferral + Sync {
    fn file_type(&self) -> u16;

    /// The type of a section whose inputs had `input_kind`, and which the driver would load as `loaded_kind`.
    fn section_kind(&self, input_kind: u32, loaded_kind: u32) -> u32;

    /// The program headers, which will stand at `table_offset`.
    fn segments(&self, linked: &Linked, spans: &Spans, table_offset: u64) -> Vec<Segment>;

    fn has_relocation_actions(&self, linked: &Linked) -> bool;

    /// Whether the inputs' entries follow ours in the tool note.
    fn passes_on_tool_notes(&self) -> bool;

    /// Whether the call graph lists a call again that a replaced weak copy left behind.
    fn repeats_calls(&self) -> bool;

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

    /// Whether a shared variable becomes local, whatever it was.
    fn localizes(&self, linked: &Linked, id: SymbolId) -> bool;

    /// A symbol as the output has it.
    fn symbol<'a>(&self, linked: &Linked<'a>, id: SymbolId, plane: Plane) -> Symbol<'a>;

    /// What a kernel is said to need because of its callees; `None` if it keeps its own figures.
    fn needs<'l>(&self, linked: &'l Linked, kernel: usize) -> Option<&'l Needs>;

    /// A module's part of the program-wide `.nv.info`.
    fn module_attributes(&self, writer: &AttributeWriter, id: ModuleId, plane: Plane, out: &mut Vec<u8>);

    fn function_attributes(&self, writer: &AttributeWriter, node: NodeId, plane: Plane, out: &mut Vec<u8>);
}
