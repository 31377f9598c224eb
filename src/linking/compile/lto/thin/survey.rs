//! What each module defines and uses, and what a job's roots reach.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::variables::{self, Value, can_be_pinned, has_global_name};
use crate::formats::ptx::{Item, Linkage, Module};
use crate::linking::compile::lto::reason::Reason;

/// An item of a module.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub module: usize,
    pub index: usize,
}

/// A function or a variable of the program, however many modules have a copy of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Entity<'s> {
    Global(&'s str),
    Private(Place),
}

pub struct Survey<'s> {
    pub modules: Vec<Module<'s>>,
    /// For each global name, the strong definition or else the first weak one.
    pub definitions: HashMap<&'s str, Place>,
    /// Each module's own definitions of global names.
    copies: Vec<HashMap<&'s str, usize>>,
    /// The values of `__func__` and its like.
    function_names: HashSet<Value<'s>>,
}

pub struct Reach {
    /// The job's own modules, and then those that it calls into.
    pub inputs: Vec<usize>,
    pub places: BTreeSet<Place>,
    /// The definitions, in other modules, of variables that it uses.
    pub foreign: Vec<Place>,
}

impl<'s> Survey<'s> {
    /// Indexes the modules' global definitions. It fails if a name has two strong ones, or differs in kind or size.
    pub fn new(modules: Vec<Module<'s>>) -> Result<Self, Reason> {
        let mut survey = Survey {
            copies: vec![HashMap::default(); modules.len()],
            function_names: function_names(&modules),
            definitions: HashMap::default(),
            modules,
        };
        let global = Vec::from_iter(survey.places().filter(|&place| has_global_name(survey.at(place))));
        for &place in &global {
            survey.add_definition(place)?;
        }
        // Such errors are the optimiser's to report, and no job might see both sides.
        for item in global.into_iter().map(|place| survey.at(place)) {
            let chosen = survey.definition(item.name).unwrap_or(item);
            let has_other_size = item.size != 0 && item.size != chosen.size;
            if chosen.kind != item.kind || has_other_size {
                return Err(Reason::Conflict(item.name.into()));
            }
        }
        Ok(survey)
    }

    /// Records the item as its module's copy of a global name, and chooses it if it is the first or beats a weak one. A
    /// declaration is ignored, and a second strong definition is an error.
    fn add_definition(&mut self, place: Place) -> Result<(), Reason> {
        let Item { name, linkage, .. } = *self.at(place);
        if linkage == Linkage::External {
            return Ok(());
        }
        self.copies[place.module].insert(name, place.index);
        match self.definition(name).map(|chosen| chosen.linkage) {
            Some(_) if linkage == Linkage::Weak => {}
            None | Some(Linkage::Weak) => _ = self.definitions.insert(name, place),
            Some(_) => return Err(Reason::Conflict(name.into())),
        }
        Ok(())
    }

    pub fn at(&self, place: Place) -> &Item<'s> {
        &self.modules[place.module].items[place.index]
    }

    pub fn definition(&self, name: &str) -> Option<&Item<'s>> {
        self.definitions.get(name).map(|&place| self.at(place))
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        (0..self.modules.len()).flat_map(|module| self.places_of(module))
    }

    pub fn places_of(&self, module: usize) -> impl Iterator<Item = Place> {
        (0..self.modules[module].items.len()).map(move |index| Place { module, index })
    }

    /// The items that this one names.
    pub fn uses(&self, place: Place) -> impl Iterator<Item = Place> {
        self.at(place).uses.iter().map(move |&index| Place { index, ..place })
    }

    pub fn entity(&self, place: Place) -> Entity<'s> {
        let item = self.at(place);
        if has_global_name(item) { Entity::Global(item.name) } else { Entity::Private(place) }
    }

    /// The definitions of a global name in these modules.
    pub fn copies(&self, name: &str, modules: impl Iterator<Item = usize>) -> Vec<Place> {
        modules.filter_map(|module| Some(Place { module, index: *self.copies[module].get(name)? })).collect()
    }

    /// Whether a variable, of a survey or of a job's result, is a constant that may share its address with any equal
    /// one.
    pub fn is_literal(&self, item: &Item) -> bool {
        let is_function_name = variables::is_unnamed(item) && self.function_names.contains(&Value::of(item));
        is_function_name || variables::is_private_literal(item) || variables::is_weak_literal(item)
    }

    /// Whether it is a variable that a program might write, or tell from a copy.
    pub fn is_state(&self, item: &Item) -> bool {
        item.is_data() && !self.is_literal(item) && !variables::is_virtual_table(item)
    }

    /// What `roots` reach in a job of the modules `own`, and which other modules that takes. Of an inline function, the
    /// optimiser may take any copy that its inputs have, so all of those count.
    pub fn reach(&self, own: &[usize], roots: &[Place]) -> Reach {
        let mut inputs = own.to_vec();
        loop {
            let known = inputs.len();
            let reach = self.reach_within(inputs, roots);
            if reach.inputs.len() == known {
                return reach;
            }
            inputs = reach.inputs;
        }
    }

    /// Walks from `roots` through all that they use, as one round of [`Survey::reach`]. A module with a needed
    /// definition is added to the inputs, except that a variable which can be pinned is only noted as foreign. Copies
    /// of inline functions in a module that is added late may be missed until the next round.
    fn reach_within(&self, inputs: Vec<usize>, roots: &[Place]) -> Reach {
        let mut reach = Reach { inputs, places: BTreeSet::new(), foreign: Vec::new() };
        let mut resolved = HashSet::default();
        let mut waiting = roots.to_vec();
        while let Some(place) = waiting.pop() {
            if !reach.places.insert(place) {
                continue;
            }
            waiting.extend(self.uses(place));
            let item = self.at(place);
            // Each global name is resolved to its definitions once.
            if !has_global_name(item) || !resolved.insert(item.name) {
                continue;
            }
            let Some(&chosen) = self.definitions.get(item.name) else { continue };
            let copies = self.copies(item.name, reach.inputs.iter().copied());
            let any_copy_will_do = self.at(chosen).linkage == Linkage::Weak;
            // The job has a definition, or leaves a variable to another job, or else takes in the defining module.
            if copies.contains(&chosen) || (any_copy_will_do && !copies.is_empty()) {
                waiting.extend(copies);
            } else if can_be_pinned(self.at(chosen)) {
                reach.foreign.push(chosen);
            } else {
                reach.inputs.push(chosen.module);
                waiting.push(chosen);
            }
        }
        reach
    }
}

/// The values of `__func__` and its like. These are all the unnamed texts, less the temporaries. A temporary is an
/// unnamed variable that some variable's initial value names.
fn function_names<'s>(modules: &[Module<'s>]) -> HashSet<Value<'s>> {
    let items = modules.iter().flat_map(|module| &module.items);
    let mut values = HashSet::from_iter(items.filter(|item| variables::is_unnamed_text(item)).map(Value::of));
    for module in modules {
        let named = module.items.iter().filter(|item| item.is_data()).flat_map(|item| &item.uses);
        for item in named.map(|&index| &module.items[index]).filter(|item| variables::is_unnamed(item)) {
            values.remove(&Value::of(item));
        }
    }
    values
}
