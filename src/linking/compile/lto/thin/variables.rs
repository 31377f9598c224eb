//! What a variable's name and value tell of it. PTX does not say which variables are constant.

use crate::formats::ptx::{Item, Kind, Linkage};
use crate::foundations::diagnostics::StaticName;
use crate::linking::uses::names;

/// All that tells two constants apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'t> {
    is_in_constant_memory: bool,
    element: &'t str,
    size: u64,
    contents: &'t str,
}

impl<'t> Value<'t> {
    pub fn of(item: &Item<'t>) -> Self {
        let is_in_constant_memory = item.kind == Kind::Constant;
        Value { is_in_constant_memory, element: item.element, size: item.size, contents: item.contents() }
    }

    /// A name that is made of the value. It is the same in every job, so an edit of one job renames nothing in another.
    pub fn name(&self) -> String {
        let Value { is_in_constant_memory, element, size, contents } = self;
        let hash = blake3::hash(format!("{is_in_constant_memory} {element} {size} {contents}").as_bytes());
        format!("$constant${}", &hash.to_hex()[..32])
    }
}

/// Whether an item's name means the same in all modules.
pub fn has_global_name(item: &Item) -> bool {
    item.linkage != Linkage::Private || item.name.starts_with(StaticName::PREFIX)
}

pub fn is_private_literal(item: &Item) -> bool {
    item.linkage == Linkage::Private && names::is_private_literal(item.name.as_bytes())
}

pub fn is_weak_literal(item: &Item) -> bool {
    item.linkage != Linkage::Private && names::is_weak_literal(item.name.as_bytes())
}

/// Whether it looks like `__func__`: bytes, with a zero at the end that the initial value leaves out.
pub fn is_unnamed_text(item: &Item) -> bool {
    // This is the number of elements in the initial value.
    let given = item.contents().matches(',').count() as u64 + 1;
    is_unnamed(item) && item.element == ".b8" && item.align == 1 && item.size == given + 1
}

/// Whether the compiler has made its name up, as for `__func__` or a temporary.
pub fn is_unnamed(item: &Item) -> bool {
    names::is_unnamed(item.name.as_bytes())
}

pub fn is_static_local(item: &Item) -> bool {
    names::is_static_local(item.name.as_bytes())
}

pub fn is_virtual_table(item: &Item) -> bool {
    names::is_virtual_table(item.name.as_bytes())
}

/// Whether it is a variable that the optimiser leaves alone if it is told that the host uses it.
pub fn can_be_pinned(item: &Item) -> bool {
    let is_known_to_host = !names::is_unknown_to_host(item.name.as_bytes());
    item.is_data() && has_global_name(item) && is_known_to_host && !is_weak_literal(item)
}
