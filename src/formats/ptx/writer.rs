//! Writes some of a module's items as a module of their own. Only the items' names and linkage can change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::item::{Item, Kind, Linkage, Module};

/// How an item is to be written.
pub struct Form<'n> {
    pub name: &'n str,
    /// `External` leaves out its body or its initial value.
    pub linkage: Linkage,
}

/// The items to write, by their indices. An item that they name and that is not among them keeps its name.
pub type Selected<'n> = BTreeMap<usize, Form<'n>>;

/// The text of a module that has only the `selected` items. After the head come the prototypes, the items, all `.file`
/// directives, and the strings that the items' line information names.
pub fn write(module: &Module, selected: &Selected) -> String {
    let mut text = format!("{}\n", module.head);
    for (&at, form) in selected {
        if module.items[at].has_prototype {
            declare(&mut text, &module.items[at], form.linkage, selected);
        }
    }
    let mut strings = BTreeSet::<usize>::new();
    for at in order(module, selected) {
        let item = &module.items[at];
        let form = &selected[&at];
        // A definition that is to become external loses its body or its value.
        if form.linkage == Linkage::External && item.linkage != Linkage::External {
            declare(&mut text, item, form.linkage, selected);
        } else {
            copy(&mut text, item, form.linkage, item.text.len(), selected);
            text += "\n";
            strings.extend(&item.strings);
        }
    }
    for file in &module.files {
        text.extend([file, "\n"]);
    }
    if !strings.is_empty() {
        text += ".section .debug_str {\n";
        for at in strings {
            text.extend([module.strings[at], "\n"]);
        }
        text += "}\n";
    }
    text
}

/// The selected items in the order of writing: undefined functions, variables, and then defined code. A variable comes
/// after those that its value names. Otherwise variables go by name, since the optimiser's order varies from run to
/// run. Of neighbouring variables that get one name, only the first is kept.
fn order(module: &Module, selected: &Selected) -> Vec<usize> {
    let (code, mut variables): (Vec<usize>, Vec<usize>) = selected.keys().partition(|&&at| module.items[at].is_code());
    let (declared, defined): (Vec<usize>, Vec<usize>) = code.iter().partition(|&&at| module.items[at].is_undefined());
    let depths = depths_of(module, &variables);
    variables.sort_by_key(|at| {
        let Form { name, linkage } = &selected[at];
        let align = module.items[*at].align;
        // Among namesakes the strongest linkage and then the widest alignment comes first, and so is kept.
        (depths[at], name, Reverse((linkage, align)))
    });
    variables.dedup_by_key(|at| selected[at].name);
    [declared, variables, defined].concat()
}

/// The depth of each variable. It is 0 if its value names no earlier variable, and else one more than the greatest
/// depth among those that it names.
fn depths_of(module: &Module, variables: &[usize]) -> BTreeMap<usize, usize> {
    let mut depths = BTreeMap::<usize, usize>::new();
    for &at in variables {
        let deepest = module.items[at].uses.iter().filter_map(|used| depths.get(used)).max();
        depths.insert(at, deepest.map_or(0, |depth| depth + 1));
    }
    depths
}

/// Writes an item without its body or its initial value.
fn declare(text: &mut String, item: &Item, linkage: Linkage, selected: &Selected) {
    // ptxas takes a kernel's launch bounds and the like only before its body.
    let end = if item.kind == Kind::Kernel { item.parameters_end } else { item.declaration_end };
    copy(text, item, linkage, end, selected);
    text.push_str(";\n");
}

/// Writes the linkage, and then the item's text up to `end`, with the names that `selected` gives.
fn copy(text: &mut String, item: &Item, linkage: Linkage, end: usize, selected: &Selected) {
    text.push_str(match linkage {
        Linkage::External => ".extern ",
        Linkage::Private => "",
        Linkage::Weak => ".weak ",
        Linkage::Visible => ".visible ",
    });
    let mut copied = 0;
    for naming in item.namings.iter().take_while(|naming| naming.range.start < end) {
        if let Some(form) = selected.get(&naming.item) {
            text.extend([&item.text[copied..naming.range.start], form.name]);
            copied = naming.range.end;
        }
    }
    text.push_str(&item.text[copied..end]);
}
