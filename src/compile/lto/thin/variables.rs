//! What a variable's name and value tell of it. PTX does not say which variables are constant.

use crate::ptx::{Item, Kind, Linkage};

/// nvcc puts this, and the module's identifier, before the name of a static item that the host can address.
pub const STATIC: &str = "__nv_static_";
const STATIC_LOCAL: &str = "_ZZ";
/// Static locals, virtual tables and the like, and temporaries that a reference keeps alive.
const UNKNOWN_TO_HOST: [&str; 3] = [STATIC_LOCAL, "_ZT", "_ZG"];
/// Strings, tables of the maths library, and the values of local arrays.
const LITERALS: [&str; 5] = ["$str", "_$_str", "__cudart_", "__const_$_", "__PRETTY_FUNCTION___$_"];
/// Both `__func__` and a temporary, which can be written, go by this and a number.
const UNNAMED: &str = "__unnamed_";
/// Virtual tables, their lists, and those for use during construction. No program can write or compare one.
const VIRTUAL_TABLES: [&str; 3] = ["_ZTV", "_ZTT", "_ZTC"];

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

    /// It is the same in every job, so an edit of one job renames nothing in another.
    pub fn name(&self) -> String {
        let Value { is_in_constant_memory, element, size, contents } = self;
        let hash = blake3::hash(format!("{is_in_constant_memory} {element} {size} {contents}").as_bytes());
        format!("$constant${}", &hash.to_hex()[..32])
    }
}

/// Whether an item's name means the same in all modules.
pub fn has_global_name(item: &Item) -> bool {
    item.linkage != Linkage::Private || item.name.starts_with(STATIC)
}

pub fn is_private_literal(item: &Item) -> bool {
    item.linkage == Linkage::Private && LITERALS.iter().any(|start| item.name.starts_with(start))
}

/// A literal of an inline function goes by that function's name, a `$` and a number.
pub fn is_weak_literal(item: &Item) -> bool {
    let stem = item.name.trim_end_matches(|digit: char| digit.is_ascii_digit());
    item.linkage != Linkage::Private && stem.starts_with("_Z") && stem.ends_with('$')
}

/// Whether it looks like `__func__`: bytes, with a zero at the end that the initial value leaves out.
pub fn is_unnamed_text(item: &Item) -> bool {
    let given = item.contents().matches(',').count() as u64 + 1;
    item.name.starts_with(UNNAMED) && item.element == ".b8" && item.align == 1 && item.size == given + 1
}

pub fn is_unnamed(item: &Item) -> bool {
    item.name.starts_with(UNNAMED)
}

pub fn is_static_local(item: &Item) -> bool {
    item.name.starts_with(STATIC_LOCAL)
}

pub fn is_virtual_table(item: &Item) -> bool {
    VIRTUAL_TABLES.iter().any(|start| item.name.starts_with(start))
}

/// Whether it is a variable that the optimiser leaves alone if it is told that the host uses it.
pub fn can_be_pinned(item: &Item) -> bool {
    let is_known_to_host = !UNKNOWN_TO_HOST.iter().any(|start| item.name.starts_with(start));
    item.is_data() && has_global_name(item) && is_known_to_host && !is_weak_literal(item)
}
