//! What each module defines and uses, and what a job's roots reach.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::compile::lto::reason::Reason;
use crate::ptx::{Item, Linkage, Module};

/// nvcc puts this, and the module's identifier, before the name of a static item that the host can address.
const STATIC: &str = "__nv_static_";
/// Static locals, virtual tables and the like, and temporaries that a reference keeps alive.
const UNKNOWN_TO_HOST: [&str; 3] = ["_ZZ", "_ZT", "_ZG"];
/// Strings, tables of the maths library, and the values of local arrays.
const LITERALS: [&str; 6] = ["$str", "_$_str", "__unnamed_", "__cudart_", "__const_$_", "__PRETTY_FUNCTION___$_"];

/// A module, and an item's index in it.
pub type Place = (usize, usize);

/// Whether an item's name means the same in all modules.
pub fn has_global_name(item: &Item) -> bool {
    item.linkage != Linkage::Private || item.name.starts_with(STATIC)
}

/// Whether it is a variable that a program could write, or tell from a copy.
pub fn is_state(item: &Item) -> bool {
    let name = item.written_name;
    let is_literal = match item.linkage {
        Linkage::Private => LITERALS.iter().any(|start| name.starts_with(start)),
        // A constant of an inline function goes by that function's name, a `$` and a number.
        _ => name.starts_with("_Z") && name.trim_end_matches(|digit: char| digit.is_ascii_digit()).ends_with('$'),
    };
    item.is_data() && !is_literal
}

/// Whether it is a variable that the optimiser leaves alone if it is told that the host uses it.
pub fn can_be_pinned(item: &Item) -> bool {
    is_state(item) && has_global_name(item) && !UNKNOWN_TO_HOST.iter().any(|start| item.name.starts_with(start))
}

pub struct Survey<'s> {
    pub modules: Vec<Module<'s>>,
    /// For each global name, the strong definition or else the first weak one.
    pub definitions: HashMap<&'s str, Place>,
    /// Each module's own definitions of global names.
    copies: HashMap<(usize, &'s str), usize>,
}

pub struct Reach {
    /// The job's own modules, and then those that it calls into.
    pub inputs: Vec<usize>,
    pub places: BTreeSet<Place>,
    /// The definitions, in other modules, of variables that it uses.
    pub foreign: Vec<Place>,
}

impl<'s> Survey<'s> {
    pub fn new(modules: Vec<Module<'s>>) -> Result<Self, Reason> {
        let (mut definitions, mut copies) = (HashMap::<_, Place>::default(), HashMap::default());
        let places = (0..modules.len()).flat_map(|module| (0..modules[module].items.len()).map(move |at| (module, at)));
        let global =
            places.map(|place| (place, &modules[place.0].items[place.1])).filter(|(_, item)| has_global_name(item));
        for (place, item) in global.clone().filter(|(_, item)| item.linkage != Linkage::External) {
            copies.insert((place.0, item.written_name), place.1);
            let chosen = definitions.entry(item.written_name).or_insert(place);
            match (modules[chosen.0].items[chosen.1].linkage, item.linkage) {
                _ if *chosen == place => {}
                (_, Linkage::Weak) => {}
                (Linkage::Weak, _) => *chosen = place,
                _ => return Err(Reason::Conflict(item.name.to_string())),
            }
        }
        // Such errors are the optimiser's to report, and no job might see both sides.
        for (_, item) in global {
            let chosen = definitions.get(item.written_name).map_or(item, |&(module, at)| &modules[module].items[at]);
            if chosen.kind != item.kind || chosen.size != item.size && item.size != 0 {
                return Err(Reason::Conflict(item.name.to_string()));
            }
        }
        Ok(Survey { modules, definitions, copies })
    }

    pub fn at(&self, (module, index): Place) -> &Item<'s> {
        &self.modules[module].items[index]
    }

    /// Of an inline function, the optimiser may take any copy that its inputs have, so all of those count.
    pub fn reach(&self, own: &[usize], roots: &[Place]) -> Reach {
        let mut inputs = own.to_vec();
        loop {
            let (known, mut foreign) = (inputs.len(), Vec::new());
            let (mut places, mut stack) = (BTreeSet::new(), roots.to_vec());
            while let Some(place @ (module, _)) = stack.pop() {
                if !places.insert(place) {
                    continue;
                }
                let item = self.at(place);
                stack.extend(item.uses.iter().map(|&used| (module, used)));
                let name = item.written_name;
                let Some(&chosen) = self.definitions.get(name).filter(|_| has_global_name(item)) else { continue };
                let copies = inputs.iter().filter_map(|&input| Some((input, *self.copies.get(&(input, name))?)));
                let (copies, is_weak) = (Vec::from_iter(copies), self.at(chosen).linkage == Linkage::Weak);
                if copies.contains(&chosen) || is_weak && !copies.is_empty() {
                    stack.extend(copies);
                } else if can_be_pinned(self.at(chosen)) {
                    foreign.push(chosen);
                } else {
                    inputs.push(chosen.0);
                    stack.push(chosen);
                }
            }
            if inputs.len() == known {
                return Reach { inputs, places, foreign };
            }
        }
    }
}
