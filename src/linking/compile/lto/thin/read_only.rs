//! Finds the variables that code only reads, and whose addresses go nowhere else. Each job may have a copy of those.
//!
//! The address is followed through the survey's registers, arguments and results, without regard to the order of
//! the statements. Arithmetic, comparisons and loads may use it. Anything else, such as a store, lets it *escape*.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};

use super::survey::{Entity, Place, Survey};
use crate::formats::ptx::{self, Linkage, Statement};

/// Their result is an address if one of their operands is.
const ARITHMETIC: [&str; 7] = ["mov", "cvta", "cvt", "add", "sub", "mad", "selp"];
/// An address that passes through more calls than this counts as escaped.
const DEEPEST_CALL: usize = 12;

/// What a function does with the address, from the most harmless to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Read,
    Returned,
    Escaped,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Call<'s> {
    callee: Entity<'s>,
    /// The positions of the arguments that hold the address.
    holding: Vec<usize>,
}

pub struct ReadOnly<'r, 's> {
    survey: &'r Survey<'s>,
    users: OnceCell<HashMap<Entity<'s>, Vec<Place>>>,
    verdicts: HashMap<Entity<'s>, bool>,
    calls: HashMap<Call<'s>, Fate>,
    depth: usize,
}

/// Where one function has the address.
#[derive(Default)]
struct Holders<'s> {
    /// Registers, and the variable's own name.
    values: HashSet<&'s str>,
    /// The function's parameters, and the arguments and results of the call that is being read.
    parameters: HashSet<&'s str>,
    /// A function that returns it.
    source: Option<&'s str>,
}

impl<'r, 's> ReadOnly<'r, 's> {
    pub fn new(survey: &'r Survey<'s>) -> Self {
        ReadOnly { survey, users: OnceCell::new(), verdicts: HashMap::default(), calls: HashMap::default(), depth: 0 }
    }

    pub fn is_only_read(&mut self, variable: Place) -> bool {
        let entity = self.survey.entity(variable);
        if let Some(&known) = self.verdicts.get(&entity) {
            return known;
        }
        let verdict = !self.escapes(variable);
        self.verdicts.insert(entity, verdict);
        verdict
    }

    /// Whether the variable's address escapes anywhere. It comes from the variable's name, and then from each function
    /// that is found to return it.
    fn escapes(&mut self, variable: Place) -> bool {
        let survey = self.survey;
        let mut seen = HashSet::default();
        let mut sources = vec![variable];
        while let Some(source) = sources.pop() {
            if !seen.insert(survey.entity(source)) {
                continue;
            }
            for user in self.users_of(source) {
                let mut holders = Holders { source: Some(survey.at(source).name), ..Holders::default() };
                // The name of a function stands for its own address, through which unknown code could call it.
                holders.values.insert(survey.at(source).name);
                match self.follow(user, holders) {
                    Fate::Read => {}
                    Fate::Returned => sources.push(user),
                    Fate::Escaped => return true,
                }
            }
        }
        false
    }

    /// The items, in all modules, that name this function or variable. The first call builds an index of all uses.
    fn users_of(&self, used: Place) -> Vec<Place> {
        let survey = self.survey;
        let users = self.users.get_or_init(|| {
            let mut users = HashMap::<_, Vec<_>>::default();
            for user in survey.places() {
                for used in survey.uses(user) {
                    users.entry(survey.entity(used)).or_default().push(user);
                }
            }
            users
        });
        users.get(&survey.entity(used)).cloned().unwrap_or_default()
    }

    /// What a function does with the address. Its statements are read until no more registers are found to hold it. If
    /// the item is a variable or a declaration, or cannot be read, the address escapes.
    fn follow(&mut self, function: Place, mut holders: Holders<'s>) -> Fate {
        let item = self.survey.at(function);
        if !item.is_code() || item.linkage == Linkage::External {
            return Fate::Escaped;
        }
        let Ok(statements) = ptx::statements(item) else { return Fate::Escaped };
        let given = holders.parameters.clone();
        loop {
            let known = holders.values.len();
            holders.parameters.clone_from(&given);
            let mut fate = Fate::Read;
            for statement in &statements {
                fate = fate.max(self.follow_statement(function, statement, &mut holders));
            }
            if fate == Fate::Escaped || holders.values.len() == known {
                return fate;
            }
        }
    }

    /// What one statement does with the address. Wherever it puts the address is added to `holders`.
    fn follow_statement(&mut self, function: Place, statement: &Statement<'s>, holders: &mut Holders<'s>) -> Fate {
        // The first operand is the destination, and the rest are the inputs.
        let Some((first, rest)) = statement.operands.split_first() else { return Fate::Read };
        let mut all = statement.operands.iter().flat_map(|operand| &operand.words);
        let inputs = || rest.iter().flat_map(|operand| &operand.words);
        let reads_value = inputs().any(|word| holders.values.contains(word));
        let reads_parameter = inputs().any(|word| holders.parameters.contains(word));
        let is_parameter = statement.modifiers.first().is_some_and(|space| space.starts_with(".param"));
        match statement.opcode {
            "call" => return self.follow_call(function, statement, holders),
            // Each call declares its arguments anew, under the names that the last one used.
            ".param" => {
                for name in all {
                    holders.parameters.remove(name);
                }
            }
            ".reg" => {}
            // The address moves from a parameter into a register, or in the next arm the other way.
            "ld" if is_parameter && reads_parameter => holders.values.extend(&first.words),
            "st" if is_parameter && reads_value => {
                holders.parameters.extend(&first.words);
                if first.words.iter().any(|word| self.survey.at(function).results.contains(word)) {
                    return Fate::Returned;
                }
            }
            "ld" | "st" if is_parameter => {}
            // Any other use of a parameter that holds the address cannot be followed.
            _ if all.clone().any(|word| holders.parameters.contains(word)) => return Fate::Escaped,
            // Loads through the address, and comparisons of it, do no harm.
            "ld" | "ldu" | "setp" => {}
            opcode if ARITHMETIC.contains(&opcode) && reads_value => holders.values.extend(&first.words),
            opcode if ARITHMETIC.contains(&opcode) => {}
            _ if all.any(|word| holders.values.contains(word)) => return Fate::Escaped,
            _ => {}
        }
        Fate::Read
    }

    /// Whether a call lets the address escape, or only reads it. If the callee returns the address, the call's results
    /// are added to `holders`. A call is `(RESULTS), CALLEE, (ARGUMENTS)`, and either list can be missing.
    fn follow_call(&mut self, function: Place, call: &Statement<'s>, holders: &mut Holders<'s>) -> Fate {
        let Some(middle) = call.operands.iter().position(|operand| !operand.is_list) else { return Fate::Escaped };
        let Some(&name) = call.operands[middle].words.first() else { return Fate::Escaped };
        let results = call.operands[..middle].iter().flat_map(|list| &list.words);
        let arguments = call.operands[middle + 1..].iter().filter(|list| list.is_list).flat_map(|list| &list.words);
        // These are the positions of the arguments that hold the address.
        let mut holding = Vec::new();
        for (position, argument) in arguments.enumerate() {
            // Only an argument that is passed as a parameter can be followed, not a bare register or name.
            if holders.values.contains(argument) {
                return Fate::Escaped;
            }
            if holders.parameters.contains(argument) {
                holding.push(position);
            }
        }
        let mut fate = Fate::Read;
        // The callee may be known to return the address, or be reached through a value that holds it.
        if holders.source == Some(name) {
            fate = Fate::Returned;
        } else if holders.values.contains(name) {
            return Fate::Escaped;
        }
        if !holding.is_empty() {
            let callee = self.survey.uses(function).find(|&used| self.survey.at(used).name == name);
            fate = fate.max(callee.map_or(Fate::Escaped, |callee| self.fate_of_arguments(callee, holding)));
        }
        // What the callee returns is only held by the call's results, and does not yet leave this function.
        if fate == Fate::Returned {
            holders.parameters.extend(results);
            return Fate::Read;
        }
        fate
    }

    /// The worst that any copy of the callee does with the address in the arguments at the positions `holding`. The
    /// answer is remembered. A recursion, too deep a call or a callee without a definition counts as an escape.
    fn fate_of_arguments(&mut self, callee: Place, holding: Vec<usize>) -> Fate {
        let survey = self.survey;
        let call = Call { callee: survey.entity(callee), holding: holding.clone() };
        if let Some(&known) = self.calls.get(&call) {
            return known;
        }
        if self.depth == DEEPEST_CALL {
            return Fate::Escaped;
        }
        let copies = match call.callee {
            Entity::Global(name) => survey.copies(name, 0..survey.modules.len()),
            Entity::Private(place) => vec![place],
        };
        // A recursive call finds this entry, and so counts as an escape.
        self.calls.insert(call.clone(), Fate::Escaped);
        self.depth += 1;
        let fates = copies.into_iter().map(|copy| {
            let parameters = holding.iter().map(|&position| survey.at(copy).parameters.get(position).copied());
            match parameters.collect() {
                Some(parameters) => self.follow(copy, Holders { parameters, ..Holders::default() }),
                None => Fate::Escaped,
            }
        });
        let fate = fates.max().unwrap_or(Fate::Escaped);
        self.depth -= 1;
        self.calls.insert(call, fate);
        fate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTIONS: &str = ".extern .func unknown(.param .b64 p);
        .func (.param .b64 r) at(.param .b64 p) { ld.param.u64 %a, [p]; add.s64 %b, %a, 4; st.param.b64 [r], %b; }
        .func (.param .b64 r) table() { mov.u64 %a, t; st.param.b64 [r+0], %a; }";

    fn is_read_only(body: &str) -> bool {
        let head = ".version 8.0 .target sm_90 .address_size 64 .global .align 4 .b8 t[8];";
        let text = format!("{head} {FUNCTIONS} .entry k() {{ mov.u64 %t, t; {body} }}");
        let survey = Survey::new(vec![ptx::parse(text.as_bytes()).unwrap()]).unwrap();
        ReadOnly::new(&survey).is_only_read(Place { module: 0, index: 0 })
    }

    #[test]
    fn an_address_is_followed_through_registers_and_calls() {
        let through_at =
            "{ .param .b64 p; st.param.b64 [p], %t; .param .b64 r; call (r), at, (p); ld.param.b64 %e, [r]; }";
        let from_table = "{ .param .b64 r; call (r), table, (); ld.param.b64 %e, [r]; }";
        // Each `making` puts an address within the variable `t` into `%e`, which is then only read.
        for making in ["add.s64 %e, %t, 4;", through_at, from_table] {
            assert!(is_read_only(&format!("{making} ld.u32 %v, [%e]; setp.eq.s64 %p, %e, %t; st.u32 [%o], %v;")));
            // Each `using` writes through `%e` or stores it. That counts after the `making`, and in a loop before it.
            for using in ["st.u32 [%e], 1;", "st.u64 [%o], %e;", "atom.inc.u32 %v, [%e], 9;"] {
                assert!(!is_read_only(&format!("{making} {using}")), "{making} {using}");
                assert!(!is_read_only(&format!("again: {using} {making} bra again;")), "{making} {using}");
            }
        }
        // The address also escapes into an undefined function, and by a pointer to a function that returns it.
        assert!(!is_read_only("{ .param .b64 p; st.param.b64 [p], %t; call unknown, (p); }"));
        assert!(!is_read_only("mov.u64 %f, table; call (r), %f, (), prototype;"));
    }
}
