//! What each module defines and uses, as its unoptimised PTX shows.

use foldhash::{HashMap, HashSet};

use super::inlining;
use super::outline::{Item, Kind, Linkage, Outline};
use crate::cubin::is_system_call;

/// The most statements of unoptimised PTX that a small function has, with those of its callees.
const ALWAYS_INLINED: usize = 100;
/// In the names of static functions. What follows it may hold the compiler's process number.
pub const MODULE_NAMESPACE: &str = "_INTERNAL_";

/// A module, and an item's index in it.
pub type Place = (usize, usize);

pub struct Survey<'s> {
    pub modules: &'s [Outline<'s>],
    /// For each module, the `__forceinline__` functions that its PTX no longer shows.
    pub forced: Vec<Vec<String>>,
    pub definitions: HashMap<&'s str, Place>,
}

impl<'s> Survey<'s> {
    /// `None` unless the modules are a whole program.
    pub fn new(modules: &'s [Outline<'s>], forced: Vec<Vec<String>>) -> Option<Self> {
        let mut survey = Survey { modules, forced, definitions: HashMap::default() };
        let is_global_definition = |item: &Item| {
            item.linkage != Linkage::Private && !matches!(item.kind, Kind::External | Kind::DynamicShared)
        };
        for (place, item) in survey.items().filter(|(_, item)| is_global_definition(item)) {
            let earlier = survey.definitions.get(&*item.name).map(|&earlier| survey.at(earlier).linkage);
            if earlier < Some(item.linkage) {
                survey.definitions.insert(&item.name, place);
            }
        }
        let is_missing = |name: &str| !survey.definitions.contains_key(name) && !is_system_call(name.as_bytes());
        let is_whole = !survey.items().any(|(_, item)| item.kind == Kind::External && is_missing(&item.name));
        is_whole.then_some(survey)
    }

    pub fn items(&self) -> impl Iterator<Item = (Place, &'s Item<'s>)> + use<'s> {
        let of_module = |(module, outline): (usize, &'s Outline)| (0..).map(move |at| (module, at)).zip(&outline.items);
        self.modules.iter().enumerate().flat_map(of_module)
    }

    pub fn is_global(&self, name: &str) -> bool {
        self.definitions.contains_key(name)
    }

    pub fn at(&self, (module, index): Place) -> &'s Item<'s> {
        &self.modules[module].items[index]
    }

    /// The definition that the whole program takes for a weak item.
    pub fn first_copy(&self, place: Place) -> Place {
        self.definitions[&*self.at(place).name]
    }

    /// The definition that a partition takes for the item at `place`: that very copy, if all are weak.
    pub fn resolve(&self, place: Place) -> Place {
        let item = self.at(place);
        match self.definitions.get(&*item.name) {
            Some(&chosen)
                if item.linkage != Linkage::Private
                    && (item.kind == Kind::External || self.at(chosen).linkage == Linkage::Visible) =>
            {
                chosen
            }
            _ => place,
        }
    }

    /// All that a module outside a partition can pass on to it: the `names` that both have, the weak definitions of
    /// those with what they reach, and its variables if the optimiser keeps them all. The name of a static function that
    /// is inlined is no part of that.
    pub fn surface(&self, module: usize, names: &HashSet<&str>, keeps_variables: bool) -> String {
        let outline = &self.modules[module];
        let mut text = outline.head.to_string();
        for (at, item) in outline.items.iter().enumerate() {
            let is_common = names.contains(&*item.name);
            if is_common && item.linkage != Linkage::Private || keeps_variables && item.kind == Kind::Data {
                let reach: Vec<&Item> = outline.reach(at).into_iter().map(|at| &outline.items[at]).collect();
                let is_inlined = self.is_same_for_all_users((module, at));
                let vanishes = |item: &Item| is_inlined && item.is_code() && item.name.contains(MODULE_NAMESPACE);
                let vanishing: Vec<_> = reach.iter().enumerate().filter(|(_, item)| vanishes(item)).collect();
                let number = |token: &str| {
                    vanishing.iter().find_map(|(at, item)| Some(format!("#{at}{}", item.own_suffix(token)?).into()))
                };
                text.extend(reach.iter().map(|item| item.rewritten(number) + "\n"));
            } else if is_common {
                text.extend([&item.name, "\n"]);
            }
        }
        text
    }

    /// Whether it is a small function, which gets the same code wherever it is inlined and whoever else calls it.
    pub fn is_same_for_all_users(&self, place: Place) -> bool {
        // A callee counts once for each call, so a recursion uses up the budget.
        let (mut statements, mut stack, mut code) = (0, vec![place], Vec::new());
        while let Some(place) = stack.pop().map(|place| self.resolve(place)) {
            let item = self.at(place);
            if item.is_code() {
                statements += memchr::memchr_iter(b';', item.text.as_bytes()).count();
                if statements > ALWAYS_INLINED || inlining::constants_could_change(item) {
                    return false;
                }
                stack.extend(item.uses.iter().map(|&used| (place.0, used)));
                code.push(item);
            } else if item.linkage == Linkage::Private && !item.is_literal() {
                return false;
            }
        }
        self.at(place).kind == Kind::Function && !inlining::may_keep_a_frame(&code)
    }
}
