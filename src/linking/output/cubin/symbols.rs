//! The output's symbols: their indices, and the sections in which they lie.

use enum_map::EnumMap;
use foldhash::HashMap;

use super::sections::Sections;
use crate::formats::cubin::elf::STT_SECTION;
use crate::formats::cubin::{Part, Plane, Role, Space};
use crate::linking::link::Linked;
use crate::linking::link::ids::{NodeId, SectionId, SymbolId, Table};
use crate::linking::link::layout::SharedHome;

pub const DYNAMIC_INSTANCE: &[u8] = b"externsharedinstance";

#[derive(Clone, Copy)]
pub enum Entry {
    Null,
    /// See [`Dialect::marks_declaring_modules`](crate::linking::dialect::Dialect::marks_declaring_modules).
    Nameless,
    Named(SymbolId),
    /// In a relocatable output, one kernel's dynamic shared memory.
    DynamicInstance(NodeId),
    /// A section, in each plane.
    Section {
        machine: SectionId,
        mercury: SectionId,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub all: usize,
    /// The table's `sh_info`.
    pub locals: u32,
}

pub struct Symbols<'l, 'a> {
    pub(super) linked: &'l Linked<'a>,
    pub entries: Vec<Entry>,
    /// 0 for a symbol that is left out.
    pub(super) indices: Table<SymbolId, u32>,
    /// Each kernel's [`Entry::DynamicInstance`].
    pub(super) instances: HashMap<NodeId, u32>,
    /// How many symbols each plane's table has.
    pub counts: EnumMap<Plane, Count>,
}

impl Symbols<'_, '_> {
    /// A symbol's index in the output; 0 if it is left out.
    pub fn index(&self, id: SymbolId) -> u32 {
        self.indices[id]
    }

    /// The index of a symbol that `function` refers to. For a dynamic array, that is the function's own instance if it
    /// has one.
    #[inline]
    pub fn index_from(&self, function: Option<NodeId>, id: SymbolId) -> u32 {
        match function.and_then(|function| self.instances.get(&function)) {
            Some(&instance) if self.linked.program.symbol(id).is_dynamic_shared() => instance,
            _ => self.indices[id],
        }
    }

    /// The index of a function's symbol in the output; 0 if it is left out.
    pub fn function_index(&self, node: NodeId) -> u32 {
        self.indices[self.linked.program.nodes[node].symbol]
    }

    /// The output section in which a symbol lies.
    pub fn home(&self, sections: &Sections, id: SymbolId, plane: Plane) -> Option<SectionId> {
        let Linked { program, layout, .. } = self.linked;
        let symbol = program.symbol_in(plane, id);
        if symbol.is_common() {
            return layout.pools.common_pool.map(|pool| sections.pools[pool]);
        }
        if symbol.space() == Space::Shared
            && let Some(place) = layout.shared.place(id)
        {
            return match place.home {
                SharedHome::Kernel(kernel) => sections.part(kernel, plane, Part::Shared),
                SharedHome::Overlay => sections.overlay,
            };
        }
        match symbol.role {
            Role::Pool(_) => {
                let contribution = layout.pools.contribution(program.symbols[id].site.module, symbol.section);
                contribution.map(|contribution| sections.pools[contribution.pool])
            }
            Role::Part(part) => {
                let owner = program.owner(id)?;
                let outlasts_its_copy = part == Part::Literals || part == Part::Parameters && symbol.is_internal();
                if owner.is_chosen || outlasts_its_copy { sections.part(owner.function, plane, part) } else { None }
            }
            Role::SharedVariables if symbol.kind() == STT_SECTION => sections.overlay,
            Role::SharedVariables | Role::Table => None,
        }
    }
}
