//! Divides a whole program's kernels among several runs of ptxas, each of which compiles them as one run would.
//!
//! In a whole program every kernel gets its own copy of the functions that it calls, and its own layout of shared
//! memory. Four things still depend on the other kernels:
//!
//! - The address of a global variable or of a driver's function is read from a slot. The slots go to the functions
//!   that the last kernel calls, then to the variables, then to the other functions.
//! - A constant's offset follows from the constants before it. Variables of both kinds take their turns as they are
//!   declared, the private ones last.
//! - Every kernel's shared memory is aligned for all dynamic arrays.
//! - ptxas's routines for divisions and roots are numbered by their first uses, and that order can sway its choices.
//!
//! So a batch has padding in place of the variables that it does not use, and anchors: small kernels that use the
//! functions and arrays, and a first function that uses the routines. One more batch, the trunk, has the real
//! variables. The join drops padding and anchors, and checks each batch's slots and offsets against the trunk's.

use std::collections::{BTreeMap, BTreeSet};

use super::reason::Reason;
use crate::ptx::{Aliases, Item, Kind, Linkage, Module, Numbering, Writer};

/// Starts the names of anchors and of padding.
pub const ANCHOR: &str = "__nvlink_rs_anchor";
/// In bytes of PTX. With less, ptxas would spend much of its time starting.
const WORTH_DIVIDING: usize = 64 << 10;
/// For kernels of up to so many bytes, how many make a batch on average. A larger kernel is a batch of its own.
const CLASSES: [(usize, u8); 3] = [(8 << 10, 32), (24 << 10, 8), (64 << 10, 4)];

#[derive(Default)]
pub struct Batch {
    /// Its kernels, with all that they reach.
    items: BTreeSet<usize>,
    pub weight: usize,
}

pub struct Batches<'m> {
    pub program: &'m Module<'m>,
    /// The driver's functions, grouped by the kernel that is the first to call them. The first group may be empty.
    externals: Vec<Vec<usize>>,
    dynamic_arrays: Vec<usize>,
    expanded: Numbering<&'m str>,
    /// In the order in which ptxas takes them.
    pub kernels: Vec<usize>,
    /// The trunk is the first.
    pub list: Vec<Batch>,
}

impl<'m> Batches<'m> {
    /// With `jobs`, which tells for each item the thin job that it came from, the cubin need not be that of one run.
    pub fn new(program: &'m Module<'m>, jobs: Option<&[usize]>) -> Result<Self, Reason> {
        let items = &program.items;
        let refuse = |has: fn(&Item) -> bool, reason: fn(String) -> Reason| {
            items.iter().find(|item| has(item)).map_or(Ok(()), |item| Err(reason(item.name.to_string())))
        };
        refuse(|item| item.has_own_variables, Reason::OwnVariables)?;
        if jobs.is_none() {
            refuse(|item| item.uses_function_pointers(), Reason::FunctionPointers)?;
            program.files.is_empty().then_some(()).ok_or(Reason::Lines)?;
        }
        let having = |has: fn(&Item) -> bool| (0..items.len()).filter(move |&at| has(&items[at]));
        let pointed_to = items.iter().flat_map(|item| &item.addresses).copied();
        let pointers: BTreeSet<usize> = having(|item| item.uses_function_pointers()).chain(pointed_to).collect();
        let roots = having(|item| item.is_data() || item.is_undefined()).chain(pointers.iter().copied());
        let mut trunk = Batch { items: program.reach(roots).into_iter().collect(), weight: 0 };

        let (mut kernels, mut others, mut externals) = (Vec::new(), Vec::new(), Vec::<Vec<usize>>::new());
        let (mut grouped, mut runs, mut called) = (BTreeMap::new(), [0; CLASSES.len()], BTreeSet::new());
        for kernel in having(|item| item.kind == Kind::Kernel).rev() {
            let reach = program.reach([kernel]);
            let group =
                Vec::from_iter(reach.iter().copied().filter(|&at| items[at].is_undefined() && called.insert(at)));
            externals.extend((externals.is_empty() || !group.is_empty()).then_some(group));
            let weight: usize = reach.iter().filter(|&&at| items[at].is_code()).map(|&at| items[at].text.len()).sum();
            // Names alone say where a run of kernels ends, so an edit of a kernel changes no batch but its own.
            let run = match CLASSES.iter().position(|&(most, _)| weight <= most) {
                Some(class) => (class, runs[class]),
                None => (CLASSES.len(), kernel),
            };
            let draw = draw(&items[kernel].name);
            runs.iter_mut().zip(CLASSES).for_each(|(run, (_, count))| *run += usize::from(draw.is_multiple_of(count)));
            // A function's address is an index into a table that ptxas numbers through the module.
            let batch = if reach.iter().any(|at| pointers.contains(at)) {
                kernels.push(kernel);
                &mut trunk
            } else {
                others.push(kernel);
                let has_slots = reach.iter().any(|&at| items[at].is_data() || items[at].is_undefined());
                grouped.entry((jobs.map(|jobs| jobs[kernel]), has_slots, run)).or_insert_with(Batch::default)
            };
            batch.items.extend(reach);
            batch.weight += weight;
        }
        kernels.extend(others);
        if jobs.is_some() {
            externals = vec![having(|item| item.is_undefined()).collect()];
        }
        let list = Vec::from_iter([trunk].into_iter().chain(grouped.into_values()));
        let busy = list.iter().map(|batch| batch.weight).filter(|&weight| weight > 0);
        if busy.clone().count() < 2 || busy.sum::<usize>() < WORTH_DIVIDING {
            return Err(Reason::Small);
        }
        let dynamic_arrays = having(|item| item.is_dynamic_shared()).collect();
        let expanded = items.iter().flat_map(|item| item.expanded.iter().copied()).collect();
        Ok(Batches { program, externals, dynamic_arrays, expanded, kernels, list })
    }

    /// What ptxas is to compile.
    pub fn text(&self, batch: &Batch) -> (String, Aliases<'m>) {
        let (items, trunk) = (&self.program.items, &self.list[0].items);
        let turn = |at: usize| (items[at].linkage == Linkage::Private, at);
        let last = |kind| batch.items.iter().filter(|&&at| items[at].kind == kind).map(|&at| turn(at)).max();
        let called = || batch.items.iter().filter(|&&at| items[at].is_undefined());
        let (last_slot, groups) = match last(Kind::Global) {
            _ if called().any(|at| !self.externals[0].contains(at)) => (Some((true, usize::MAX)), &self.externals[..]),
            None if called().next().is_none() => (None, &[][..]),
            last => (last, &self.externals[..1]),
        };
        let limits = [(Kind::Global, last_slot), (Kind::Constant, last(Kind::Constant))];
        let padding = trunk
            .iter()
            .filter(|&&at| limits.iter().any(|&(kind, last)| items[at].kind == kind && Some(turn(at)) < last));
        let own: BTreeSet<usize> =
            batch.items.iter().chain(&self.dynamic_arrays).chain(groups.iter().flatten()).copied().collect();
        let mut writer = Writer::new(self.program, &Vec::from_iter(own.iter().copied()), Some(Aliases::default()));
        let used = BTreeSet::from_iter(batch.items.iter().flat_map(|&at| &items[at].expanded));
        let uses: String = self.expanded.iter().filter(|one| used.contains(one)).map(|one| sample(one)).collect();
        writer.text += &format!(".func {ANCHOR}_routines() {{\n{uses}}}\n");
        for (number, &at) in BTreeSet::from_iter(own.iter().chain(padding)).into_iter().enumerate() {
            let Item { kind, linkage, align, size, .. } = items[at];
            let visible = if linkage == Linkage::Private { "" } else { ".visible " };
            match kind {
                _ if own.contains(&at) => writer.item(at),
                Kind::Global => writer.text += &format!("{visible}.global .b8 {ANCHOR}_{number};\n"),
                _ => writer.text += &format!("{visible}.const .align {align} .b8 {ANCHOR}_{number}[{size}];\n"),
            }
        }
        // ptxas treats a lone kernel in another way, so there are always two.
        writer.text += &format!(".entry {ANCHOR}() {{\n");
        for &array in &self.dynamic_arrays {
            writer.text += "st.volatile.shared.u8 [";
            writer.name(array);
            writer.text += "], 0;\n";
        }
        for (number, group) in groups.iter().enumerate().rev() {
            writer.text += &format!("}}\n.entry {ANCHOR}{number}() {{\n");
            writer.text.extend(group.iter().map(|&at| call(&items[at])));
            // The kernels that use function pointers are taken first, and this one must come before them.
            if let Some(&function) = batch.items.iter().flat_map(|&at| &items[at].addresses).next() {
                writer.text += ".reg .b64 address;\nmov.u64 address, ";
                writer.name(function);
                writer.text += ";\nst.volatile.u64 [address], address;\n";
            }
        }
        writer.text += "}\n";
        writer.finish()
    }
}

/// A number that follows from a kernel's name. nvcc puts `__nv_static_LENGTH_` and an identifier of that length before
/// a static one's, and the identifier can change with each compile.
fn draw(name: &str) -> u8 {
    let identifier = name.strip_prefix("__nv_static_").and_then(|rest| {
        let (length, rest) = rest.split_once('_')?;
        rest.split_at_checked(length.parse().ok()?)
    });
    let lasting = identifier.map_or(name.into(), |(identifier, rest)| rest.replace(identifier, ""));
    blake3::hash(lasting.as_bytes()).as_bytes()[0]
}

/// A statement with this instruction, whose operands are left unset.
fn sample(instruction: &str) -> String {
    let bits = ["16", "64"].into_iter().find(|bits| instruction.contains(bits)).unwrap_or("32");
    let divisor = if instruction.starts_with("div") || instruction.starts_with("rem") { ", %a" } else { "" };
    format!("{{ .reg .b{bits} %a; {instruction} %a, %a{divisor}; }}\n")
}

/// A call of an external function, with parameters that are left unset.
fn call(Item { name, signature, .. }: &Item) -> String {
    let declared: String = signature.iter().flatten().flat_map(|parameter| [parameter.text, "; "]).collect();
    let [results, arguments] =
        signature.each_ref().map(|list| Vec::from_iter(list.iter().map(|one| one.name)).join(", "));
    let results = if results.is_empty() { results } else { format!("({results}), ") };
    format!("{{ {declared}call.uni {results}{name}, ({arguments}); }}\n")
}
