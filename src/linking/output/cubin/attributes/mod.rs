//! Writes the `.nv.info` sections: the program's, and each function's.

mod inherited;
mod writer;

pub use writer::AttributeWriter;

use crate::formats::cubin::Plane;
use crate::formats::cubin::attribute::{self, Attribute, Form};
use crate::linking::link::Linked;
use crate::linking::link::ids::{ModuleId, NodeId};

impl AttributeWriter<'_, '_> {
    /// Writes a module's part of the program-wide `.nv.info`, from its last record to its first.
    pub fn write_module(&self, id: ModuleId, plane: Plane, out: &mut Vec<u8>) {
        for found in Vec::from_iter(self.module_records(id, plane)).into_iter().rev() {
            if self.is_executable {
                inherited::write_module_record(self, id, found, out)
            } else {
                self.copy(id, found, out)
            }
        }
    }

    /// The records of the program-wide `.nv.info` that give the kernels' stack sizes. Only a final link has them.
    pub fn stack_sizes(&self) -> Vec<u8> {
        if self.is_executable { inherited::stack_sizes(self) } else { Vec::new() }
    }

    /// Writes a function's own `.nv.info` section. Where the dialect asks for it, a kernel with texture slots also
    /// names their bank.
    pub fn write_function(&self, node: NodeId, plane: Plane, out: &mut Vec<u8>) {
        let body = self.body(node);
        let records = self.records(body, plane);
        if self.is_executable {
            inherited::write_function(self, node, plane, records, out);
        } else {
            for found in records.linked.into_iter().chain(records.regenerated) {
                self.copy(body.id, found, out);
            }
        }
        let Linked { dialect, live, layout, .. } = self.linked;
        let has_slots = live.kernel_index(node).is_some_and(|kernel| layout.banks.kernels[kernel].has_slots);
        if has_slots && dialect.describes_texture_slots && plane == Plane::Machine {
            for code in [attribute::BINDLESS_TEXTURE_BANK, attribute::BINDLESS_SURFACE_BANK] {
                Attribute::small(Form::Byte, code, 0).write(out);
            }
        }
    }
}
