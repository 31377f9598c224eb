//! Two device links of one program or library that each have a copy of an inline or template variable.

use indexmap::IndexMap;

use super::examined::Examined;
use super::finding::{Cure, Explanation, Finding};
use crate::foundations::diagnostics::{Problem, demangle};
use crate::linking::input::origin;
use crate::linking::link::patterns::Patterns;
use crate::linking::uses::{Binding, ItemKind, Outline};
use crate::tools::host_files::coverage::side;
use crate::tools::host_files::file::{File, MAX_LINKED_CUBIN};

/// A device link's copy of a weak variable that may be written.
struct VariableCopy<'l> {
    link: &'l str,
    is_named_by_host: bool,
    is_used_by_code: bool,
}

/// For each program or library, finds the first weak variable that has copies in two of its device links, if the host
/// names it or the code of both uses it.
pub fn findings(examined: &Examined) -> Vec<Finding> {
    let mut sides = IndexMap::<&str, Vec<&File>>::new();
    for file in examined.host_files.used.iter().filter(|file| !file.apart.stays_apart) {
        sides.entry(side(file)).or_default().push(file);
    }
    sides.retain(|_, files| files.iter().map(|file| file.links.len()).sum::<usize>() > 1);
    sides.values().filter_map(|files| of_side(files)).collect()
}

/// As [`findings`], for the files of one side.
fn of_side(files: &[&File]) -> Option<Finding> {
    for (name, copies) in written_copies(files) {
        // If the host names the variable, which all copies say alike, any two are wrong, since it reaches only one.
        let is_named = copies[0].is_named_by_host;
        let mut used = copies.iter().filter(|copy| is_named || copy.is_used_by_code);
        if let (Some(one), Some(other)) = (used.next(), used.next()) {
            return Some(finding(&name, one.link, other.link));
        }
    }
    None
}

/// For each weak variable that may be written, its copies in the device links of the files. It may be if the host names
/// it, or if it is of no use unless it is written.
fn written_copies<'l>(files: &[&'l File]) -> IndexMap<Vec<u8>, Vec<VariableCopy<'l>>> {
    let named_by_host = Patterns::from_iter(files.iter().flat_map(|file| &file.recorded_uses).copied());
    let mut copies = IndexMap::<_, Vec<_>>::new();
    for file in files {
        for cubin in file.links.iter().filter_map(|link| origin::first_cubin(link, MAX_LINKED_CUBIN)) {
            let mut outline = Outline::default();
            outline.add_linked(&cubin);
            let used = outline.used_items();
            for (at, (name, item)) in outline.items.into_iter().enumerate() {
                let is_named_by_host = named_by_host.matches(&name);
                let is_weak_variable = item.kind == ItemKind::Variable && item.binding == Binding::Weak;
                if is_weak_variable && (is_named_by_host || item.must_be_written()) {
                    let copy = VariableCopy { link: &file.name, is_named_by_host, is_used_by_code: used.contains(&at) };
                    copies.entry(name).or_default().push(copy);
                }
            }
        }
    }
    copies
}

fn finding(variable: &[u8], one: &str, other: &str) -> Finding {
    let links = if one == other { format!("'{one}'") } else { format!("'{one}' and '{other}'") };
    let explanation = Explanation {
        cause: "kernels see only the copy of their own device link, and the host sees one of the two",
        nvcc: "make one device link of all objects",
        cmake: "leave CUDA_RESOLVE_DEVICE_SYMBOLS OFF for the static libraries, and ON for the program",
    };
    let problem = |_| Problem::CopyInEachLink(links, demangle(variable));
    Finding::new(Vec::new(), problem, explanation).with_cure(Cure::ReplaceBothLinks)
}
