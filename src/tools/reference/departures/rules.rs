//! What each departure excuses in a cubin. A rule names the fields, entries or sections that its cause explains.
//! A public rule has the name of its row in [`super::DEPARTURES`], which describes the departure, unless it serves
//! several rows.

use foldhash::{HashMap, HashSet};

use crate::formats::cubin::attribute::{self, EXTERNS, KPARAM_INFO, MAX_STACK_SIZE, MIN_STACK_SIZE, REGCOUNT};
use crate::formats::cubin::compat::FAST_PATH;
use crate::formats::cubin::elf::{MERCURY_PREFIX, SHT_COMPAT, STT_SAMPLER};
use crate::formats::cubin::{Space, Unloaded, note, relocation, slice_at, u64_at, words};
use crate::foundations::target::Release;
use crate::tools::reference::causes::{Causes, LosingLiterals, Names, Omission, Target};
use crate::tools::reference::differences::{Differences, Maker};
use crate::tools::reference::facts::{Attribute, Fact, Relocation, SectionName, Statement, SymbolName, Text};

const SHARED: [Target; 2] = [Target::StaticShared, Target::DynamicShared];

struct OpenRelocation<'c> {
    table: SectionName<'c>,
    entry: Relocation<'c>,
}

/// Whether there is a function, and it is one of `names`.
fn is_in(names: &Names, function: Option<Text>) -> bool {
    function.is_some_and(|name| names.contains(name))
}

/// Excuses the fields that relocations for these targets fill, in the code of the functions that `counts` accepts.
fn excuse_fields(causes: &Causes, differences: &mut Differences, targets: &[Target], counts: impl Fn(Text) -> bool) {
    for code in differences.mismatches.iter_mut().filter(|mismatch| mismatch.section.is_code()) {
        let Some(function) = code.section.owner.filter(|name| counts(name)) else { continue };
        let Some(sites) = causes.sites.get(function) else { continue };
        let plane = code.section.plane();
        for site in sites.iter().filter(|site| site.plane == plane && targets.contains(&site.target)) {
            code.excuse_field(site.offset, site.field);
        }
    }
}

/// Whether the two define one symbol that `counts` accepts, and differ only in its value.
fn is_moved(theirs: &Fact, ours: &Fact, counts: impl Fn(&SymbolName) -> bool) -> bool {
    match (&theirs.statement, &ours.statement) {
        (&Statement::Symbol { value, .. }, &Statement::Symbol { symbol, special_index, size, .. }) => {
            // With nvlink's value, our symbol must equal nvlink's.
            counts(&symbol) && theirs.statement == Statement::Symbol { symbol, special_index, value, size }
        }
        _ => false,
    }
}

/// Whether the two define one symbol that `counts` accepts, and differ only in where it is and how large.
fn is_resized(theirs: &Fact, ours: &Fact, counts: impl Fn(&SymbolName) -> bool) -> bool {
    match (&theirs.statement, &ours.statement) {
        (Statement::Symbol { symbol: wanted, .. }, Statement::Symbol { symbol, .. }) => {
            wanted == symbol && counts(symbol)
        }
        _ => false,
    }
}

/// Whether it is an attribute in which a kernel sums up the code that it reaches.
fn is_need(fact: &Fact) -> bool {
    let is_summary = |code: u8| {
        [REGCOUNT, MIN_STACK_SIZE, MAX_STACK_SIZE, EXTERNS].contains(&code)
            || attribute::row(code).is_some_and(|row| row.inheritance.is_some())
    };
    matches!(fact.statement, Statement::Registers(_)) || fact.attribute().is_some_and(|found| is_summary(found.code))
}

/// Whether it is the shared memory of one of these kernels, or that which all kernels have in common.
fn is_shared_memory_of(kernels: &Names, section: SectionName) -> bool {
    section.is_shared_memory() && section.owner.is_none_or(|name| kernels.contains(name))
}

/// Excuses another layout of shared memory: in these kernels, and in the section that all kernels have in common.
fn excuse_shared_memory(differences: &mut Differences, kernels: &Names) {
    let counts = |section: SectionName| is_shared_memory_of(kernels, section);
    differences.excuse_changes(|theirs, ours| is_moved(theirs, ours, |symbol| counts(symbol.home)));
    differences.excuse(|_, fact| match fact.statement {
        Statement::Symbol { symbol, .. } => counts(symbol.home) && symbol.text == symbol.home.text,
        _ => counts(fact.section),
    });
}

/// Excuses the functions among the `candidates` that only our cubin has. That covers our facts about them, our pointers
/// to them, and what nvlink leaves of their debug entries. If there is any such function, it also covers the candidates
/// that are undefined in our cubin.
fn excuse_extra_functions<'c>(differences: &mut Differences<'c>, candidates: &Names<'c>) {
    let extra = &differences.extra_functions & candidates;
    if extra.is_empty() {
        return;
    }
    let is_import = |symbol: SymbolName| symbol.home.text.is_empty() && candidates.contains(symbol.text);
    differences.excuse(|maker, fact| match (maker, &fact.statement) {
        // What is left of a removed function's debug entry.
        (Maker::Nvlink, Statement::Debug(entry)) => entry.function.is_none_or(|name| extra.contains(name)),
        (Maker::Nvlink, _) => false,
        (Maker::Ours, statement) => {
            let leads_there = fact.symbol().is_some_and(|symbol| is_in(&extra, symbol.home.owner) || is_import(symbol));
            let is_prototype_of_import = matches!(*statement, Statement::Call { from, .. } if is_import(from));
            is_in(&extra, fact.owner()) || leads_there || is_prototype_of_import
        }
    });
}

/// The distances from nvlink's symbols of dynamic arrays to ours, where they differ.
fn moves_of_dynamic_arrays(causes: &Causes, differences: &Differences) -> HashSet<u64> {
    let places = |wanted: Maker| {
        let facts = differences.open_facts().filter(move |&(maker, _)| maker == wanted);
        facts.filter_map(|(_, fact)| match fact.statement {
            Statement::Symbol { symbol, value, .. } if causes.dynamic_arrays.contains(symbol.text) => {
                Some((symbol.text, value))
            }
            _ => None,
        })
    };
    let theirs = HashMap::from_iter(places(Maker::Nvlink));
    places(Maker::Ours).filter_map(|(name, own)| Some(own.wrapping_sub(*theirs.get(name)?))).collect()
}

/// Excuses the places of dynamic arrays in debug information. Each follows a `DW_OP_addr`, and moves as far as the
/// array's symbol.
fn excuse_described_arrays(causes: &Causes, differences: &mut Differences) {
    const OP_ADDR: u8 = 3;
    let moves = moves_of_dynamic_arrays(causes, differences);
    for info in differences.mismatches.iter_mut().filter(|mismatch| mismatch.section.mentions(".debug_info")) {
        for at in (1..info.ours.len()).filter(|at| info.ours[at - 1] == OP_ADDR) {
            if let (Some(wanted), Some(own)) = (u64_at(info.theirs, at), u64_at(info.ours, at))
                && moves.contains(&own.wrapping_sub(wanted))
            {
                info.excuse_bytes(at..at + size_of::<u64>());
            }
        }
    }
}

/// The relocations among the open facts that `counts` accepts, each with the table that lists it.
fn open_relocations<'c>(
    differences: &Differences<'c>,
    counts: impl Fn(Maker, &Fact) -> bool,
) -> Vec<OpenRelocation<'c>> {
    let facts = differences.open_facts().filter(|&(maker, fact)| counts(maker, fact));
    facts.filter_map(|(_, fact)| Some(OpenRelocation { table: fact.section, entry: *fact.relocation()? })).collect()
}

/// Where something is widely aligned, excuses the places of dynamic arrays in code, symbols and debug information, and
/// our larger size and alignment of their kernels' shared memory.
pub fn misaligned_dynamic_shared<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if !causes.has_wide_alignment {
        return;
    }
    let kernels = causes.with_callers(&causes.users_of(Target::DynamicShared));
    excuse_fields(causes, differences, &[Target::DynamicShared], |_| true);
    excuse_described_arrays(causes, differences);
    differences.excuse_changes(|theirs, ours| {
        let counts = is_shared_memory_of(&kernels, ours.section);
        match (&theirs.statement, &ours.statement) {
            (Statement::Size(wanted), Statement::Size(own)) | (Statement::Align(wanted), Statement::Align(own)) => {
                counts && own > wanted
            }
            _ => is_moved(theirs, ours, |symbol| causes.dynamic_arrays.contains(symbol.text)),
        }
    });
}

/// Excuses the relocations that only we keep in a `-r` output, and the fields that nvlink has filled for them.
fn excuse_kept_relocations<'c>(
    causes: &Causes<'c>,
    differences: &mut Differences<'c>,
    targets: &[Target],
    is_target: impl Fn(&SymbolName) -> bool,
) {
    if !causes.is_relocatable {
        return;
    }
    excuse_fields(causes, differences, targets, |_| true);
    let is_kept = |maker: Maker, fact: &Fact| {
        maker == Maker::Ours && fact.relocation().is_some_and(|entry| is_target(&entry.symbol))
    };
    let kept = open_relocations(differences, is_kept);
    // Outside code, a section's relocations are those whose table's name ends with its own.
    for data in differences.mismatches.iter_mut().filter(|mismatch| !mismatch.section.is_code()) {
        let name = data.section.text.strip_prefix(MERCURY_PREFIX.as_bytes()).unwrap_or(data.section.text);
        for OpenRelocation { entry, .. } in kept.iter().filter(|kept| kept.table.text.ends_with(name)) {
            if let Some(kind) = relocation::kind(entry.kind) {
                data.excuse_field(entry.offset, kind.field);
            }
        }
    }
    differences.excuse(is_kept);
}

/// Excuses the relocations for shared and constant data that only we keep under `-r`, and their fields.
pub fn addresses_under_r<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let is_target = |symbol: &SymbolName| {
        matches!(symbol.traits().space(), Space::Shared | Space::Constant) || symbol.traits().is_bank_size()
    };
    excuse_kept_relocations(
        causes,
        differences,
        &[Target::StaticShared, Target::DynamicShared, Target::Constant],
        is_target,
    );
}

/// Excuses the relocations for textures, samplers and surfaces that only we keep under `-r`, and their fields.
pub fn texture_slots_under_r<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    excuse_kept_relocations(causes, differences, &[Target::Image], |symbol| symbol.traits().is_texture_like());
}

/// Where a dynamic array has a size in another module, excuses the dynamic arrays' offsets in code, and the shared
/// memory of the kernels that reach them.
pub fn dynamic_and_static_shared<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if causes.has_sized_dynamic_array {
        excuse_fields(causes, differences, &[Target::DynamicShared], |_| true);
        excuse_shared_memory(differences, &causes.with_callers(&causes.users_of(Target::DynamicShared)));
    }
}

/// Excuses the relocations for samplers that only we have in a constant bank.
pub fn mixed_texture_modes<'c>(_: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse(|maker, fact| {
        let is_for_sampler = fact.relocation().is_some_and(|entry| entry.symbol.traits().kind() == STT_SAMPLER);
        maker == Maker::Ours && is_for_sampler && fact.section.mentions(".nv.constant")
    });
}

/// Without Mercury, excuses nvlink's one large bank of parameters in place of our bank for each namesake. That covers
/// its extra zeros, the banks' sizes, our facts about the later banks, and which bank an attribute names.
pub fn local_kernels_of_one_name<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let is_bank = |section: SectionName| section.is_about_parameters() && is_in(&causes.namesakes, section.owner);
    if causes.has_mercury {
        return;
    }
    for bank in differences.mismatches.iter_mut().filter(|bank| is_bank(bank.section)) {
        let are_blank = bank.theirs.iter().chain(bank.ours).all(|&byte| byte == 0);
        if bank.theirs.len() > bank.ours.len() && are_blank {
            bank.excuse_all();
        }
    }
    differences.excuse(|maker, fact| match fact.statement {
        Statement::Size(_) => is_bank(fact.section),
        _ => maker == Maker::Ours && is_bank(fact.subject()) && fact.subject().namesakes > 0,
    });
    // Each kernel's attribute names the one bank.
    differences.excuse_changes(|theirs, ours| match (theirs.attribute(), ours.attribute()) {
        (Some(wanted), Some(own)) => {
            (wanted.code, &wanted.values) == (own.code, &own.values)
                && wanted.symbols.iter().chain(&own.symbols).all(|symbol| is_bank(symbol.home))
        }
        _ => false,
    });
}

/// Excuses the functions that only we keep, because nvlink overlooks a pointer to a weak copy.
pub fn null_pointers_to_weak_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    excuse_extra_functions(differences, &causes.overlooked);
}

/// Excuses the relocations to weak copies that only nvlink has in a Mercury bank of literals. In that kernel's banks it
/// also excuses the words that they fill, and each word that nvlink has left zero.
pub fn jump_tables_of_replaced_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let kernels = causes.with_callers(&causes.weak_copies);
    let is_surplus = |maker: Maker, fact: &Fact| {
        let is_to_copy = fact.relocation().is_some_and(|entry| causes.weak_copies.contains(entry.symbol.text));
        let is_in_mercury_bank = fact.section.is_mercury && fact.section.is_about_literals();
        maker == Maker::Nvlink && is_to_copy && is_in_mercury_bank
    };
    let surplus = open_relocations(differences, is_surplus);
    for bank in &mut differences.mismatches {
        let owner = bank.section.owner;
        if !bank.section.is_about_literals() || !is_in(&kernels, owner) {
            continue;
        }
        let in_this_bank = surplus.iter().filter(|surplus| surplus.table.owner == owner);
        let offsets = Vec::from_iter(in_this_bank.map(|surplus| surplus.entry.offset as usize));
        if offsets.is_empty() {
            continue;
        }
        for (at, _) in words(bank.theirs).enumerate().filter(|&(_, word)| word == 0) {
            bank.excuse_word(at);
        }
        for offset in offsets {
            bank.excuse_bytes(offset..offset.saturating_add(4));
        }
    }
    differences.excuse(is_surplus);
}

/// With Mercury, excuses the literals of each losing copy, in the banks of the kernels that reach its function.
pub fn jump_tables_of_weak_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if !causes.has_mercury {
        return;
    }
    for LosingLiterals { function, range } in &causes.losing_literals {
        let kernels = causes.with_callers(&Names::from_iter([*function]));
        for bank in &mut differences.mismatches {
            if bank.section.is_about_literals() && is_in(&kernels, bank.section.owner) {
                bank.excuse_bytes(range.start as usize..range.end as usize);
            }
        }
    }
}

/// Excuses the functions of the modules that nvlink leaves out for this reason. If that excuses anything, it also
/// excuses the notes and attributes that sum up all modules. Data after theirs would move, and has no excuse.
pub fn omitted<'c>(omission: Omission, causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let Some(names) = causes.omitted.get(&omission) else { return };
    let before = differences.open_count();
    excuse_extra_functions(differences, names);
    if differences.open_count() == before {
        return;
    }
    // These sum up all modules.
    differences.excuse(|maker, fact| match fact.statement {
        Statement::Note(_) => maker == Maker::Ours,
        Statement::Debug(ref entry) => maker == Maker::Ours && entry.function.is_none(),
        _ => fact.section.kind == SHT_COMPAT && fact.attribute().is_some(),
    });
    for mismatch in &mut differences.mismatches {
        if mismatch.section.text == note::INFO_NOTE_NAME.as_bytes() {
            mismatch.excuse_bytes(note::VIRTUAL_SM);
        }
    }
}

/// Excuses the functions that only we keep for a spared kernel, which is one that only other kernels launch. It also
/// excuses what they add to its shared memory, its banks and its needs, and every `EXTERNS` attribute, whoever has it.
/// It applies only if such a kernel's stack size differs from nvlink's.
pub fn callees_of_launched_kernels<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let spared = &causes.spared_kernels;
    let is_stack_that_nvlink_lacks = |(maker, fact): (Maker, &Fact)| {
        maker == Maker::Ours && is_in(spared, fact.owner()) && fact.is_attribute(MIN_STACK_SIZE)
    };
    if !differences.open_facts().any(is_stack_that_nvlink_lacks) {
        return;
    }
    excuse_extra_functions(differences, &causes.reached_by_spared);
    excuse_shared_memory(differences, spared);
    let is_bank = |section: SectionName| section.is_about_literals() || section.is_about_parameters();
    for bank in &mut differences.mismatches {
        if is_bank(bank.section) && is_in(spared, bank.section.owner) && bank.theirs.len() < bank.ours.len() {
            bank.excuse_bytes(bank.theirs.len()..bank.ours.len());
        }
    }
    differences.excuse(|maker, fact| {
        let is_more = maker == Maker::Ours && (is_bank(fact.subject()) || fact.symbol().is_some());
        let is_size = is_bank(fact.section) && matches!(fact.statement, Statement::Size(_) | Statement::Align(_));
        let follows_from_callees = is_need(fact) || is_more || is_size;
        fact.is_attribute(EXTERNS) || is_in(spared, fact.owner()) && follows_from_callees
    });
}

/// With Mercury, where a `-r` output with namesakes is linked again, excuses the namesakes' relocations, the fields
/// that those fill, and each attribute that our cubin gives to some function of the same name. It also excuses their
/// callers' shared memory and needs, and the offsets of shared data in all code.
pub fn relinked_namesakes<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let namesakes = &causes.namesakes;
    if !causes.has_mercury || !causes.is_relink || namesakes.is_empty() {
        return;
    }
    let callers = causes.with_callers(namesakes);
    let targets = [Target::StaticShared, Target::DynamicShared, Target::Constant, Target::Image, Target::Other];
    excuse_fields(causes, differences, &targets, |function| namesakes.contains(function));
    excuse_fields(causes, differences, &SHARED, |_| true);
    excuse_shared_memory(differences, &callers);
    // nvlink may give an attribute to the wrong namesake, so ours are looked up by the function's name alone.
    let attributes = differences.our_facts.iter().filter(|fact| fact.attribute().is_some());
    let our_attributes = HashSet::from_iter(attributes.filter_map(|fact| Some((fact.section.owner?, &fact.statement))));
    differences.excuse(|_, fact| {
        let function = fact.section.owner.filter(|name| namesakes.contains(name));
        let is_confused = function
            .is_some_and(|name| fact.relocation().is_some() || our_attributes.contains(&(name, &fact.statement)));
        is_confused || is_need(fact) && is_in(&callers, fact.owner())
    });
}

/// Our bank of constants as nvlink would have it, with equal sections folded into `size` bytes.
fn folded_bank(causes: &Causes, ours: &[u8], size: u64) -> Vec<u8> {
    let mut folded = vec![0; size as usize];
    for fold in &causes.folds {
        if let Some(offset) = fold.folded_offset
            && let Some(bytes) = slice_at(ours, fold.offset, fold.size)
        {
            folded[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }
    folded
}

/// Excuses the bytes and the size of nvlink's bank of constants, if it is ours with equal sections folded.
pub fn constants_past_the_bank<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let is_bank = |section: SectionName| section.mentions(".nv.constant3") || section.mentions(".nv.constant.user");
    // A section that is folded away has no offset of its own, so here nothing was folded.
    if causes.folds.iter().all(|fold| fold.folded_offset.is_some()) {
        return;
    }
    let size = causes.folds.iter().filter_map(|fold| Some(fold.folded_offset? + fold.size)).max().unwrap_or(0);
    for bank in differences.mismatches.iter_mut().filter(|bank| is_bank(bank.section)) {
        if bank.theirs == folded_bank(causes, bank.ours, size) {
            bank.excuse_all();
        }
    }
    differences.excuse_changes(|theirs, ours| {
        is_bank(ours.section)
            && theirs.statement == Statement::Size(size)
            && matches!(ours.statement, Statement::Size(_))
    });
}

/// Excuses the applied relocations that nvlink lists under another namesake, and the headers of those tables.
pub fn applied_relocations_of_namesakes<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let counts = |fact: &Fact| fact.section.is_applied_relocations() && is_in(&causes.namesakes, fact.section.owner);
    differences.excuse_changes(|theirs, ours| {
        counts(ours) && theirs.relocation().is_some() && theirs.statement == ours.statement
    });
    differences
        .excuse(|_, fact| counts(fact) && matches!(fact.statement, Statement::Header { .. } | Statement::Align(_)));
}

/// In a debug link with Mercury and weak copies, excuses the debug entries of those copies and of no function.
pub fn debug_tables_of_weak_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if causes.has_mercury && causes.is_debug && !causes.weak_copies.is_empty() {
        differences.excuse(|_, fact| match &fact.statement {
            Statement::Debug(entry) => entry.function.is_none_or(|name| causes.weak_copies.contains(name)),
            _ => false,
        });
    }
}

fn is_frame(fact: &Fact) -> bool {
    matches!(fact.statement, Statement::Debug(_)) && Unloaded::of_name(fact.section.text) == Unloaded::Frames
}

/// With Mercury, excuses the debug frames that only nvlink has for functions with weak copies.
pub fn frames_of_replaced_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if causes.has_mercury {
        let is_frame_of_copy = |fact: &Fact| is_frame(fact) && is_in(&causes.weak_copies, fact.owner());
        differences.excuse(|maker, fact| maker == Maker::Nvlink && is_frame_of_copy(fact));
    }
}

/// With Mercury, excuses the value and the size of an alias, and the debug frames of aliases and their targets.
pub fn alias_after_its_user<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if causes.has_mercury {
        let is_alias =
            |symbol: &SymbolName| causes.aliases.contains(symbol.text) && symbol.home.owner != Some(symbol.text);
        differences.excuse_changes(|theirs, ours| is_resized(theirs, ours, is_alias));
        differences.excuse(|_, fact| is_frame(fact) && is_in(&causes.aliases, fact.owner()));
    }
}

/// Excuses the code of those `functions` that nvlink has generated anew, and what follows from it, and notes them as
/// unproved. Their symbols and calls must still agree.
pub fn generated_anew<'c>(causes: &Causes<'c>, functions: &Names<'c>, differences: &mut Differences<'c>) {
    // Only the functions whose code does differ count as generated anew.
    let open = differences.open_sections().filter(SectionName::is_code).filter_map(|section| section.owner);
    let anew = Names::from_iter(open.filter(|name| functions.contains(name)));
    if anew.is_empty() {
        return;
    }
    let callers = causes.with_callers(&anew);
    for mismatch in &mut differences.mismatches {
        let section = mismatch.section;
        let is_new_code = section.is_code() && is_in(&anew, section.owner);
        let has_its_literals = section.is_about_literals() && is_in(&callers, section.owner);
        if is_new_code || has_its_literals {
            mismatch.excuse_all();
        }
    }
    differences.excuse_changes(|theirs, ours| is_resized(theirs, ours, |symbol| is_in(&anew, symbol.home.owner)));
    differences.excuse(|_, fact| match fact.statement {
        Statement::Symbol { .. } | Statement::Call { .. } | Statement::Header { .. } => false,
        Statement::Size(_) if fact.section.is_about_literals() => is_in(&callers, fact.section.owner),
        _ if fact.section.is_shared_memory() || fact.section.is_about_parameters() => false,
        _ => is_in(&anew, fact.owner()) || is_need(fact) && is_in(&callers, fact.owner()),
    });
    differences.unproved.extend(anew);
}

/// Where we compiled PTX in place of an earlier GPU's code, excuses that code and the entries of the tool note.
pub fn code_of_an_earlier_gpu<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if !causes.of_earlier_gpu.is_empty() {
        generated_anew(causes, &causes.of_earlier_gpu, differences);
        // They name the run of ptxas that made each module.
        differences.excuse(|_, fact| matches!(fact.statement, Statement::Note(_)));
    }
}

/// Excuses nvlink's alignment of 1 for the shared memory of a kernel from `-ewp`.
pub fn alignment_in_extensible_debug_links<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse_changes(|theirs, ours| {
        let counts = ours.section.is_shared_memory() && is_in(&causes.extensible, ours.section.owner);
        counts && theirs.statement == Statement::Align(1) && matches!(ours.statement, Statement::Align(_))
    });
}

/// Excuses the applied relocations for dynamic arrays that only nvlink lists.
pub fn applied_relocations_of_dead_code<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse(|maker, fact| {
        let is_to_array = fact.relocation().is_some_and(|entry| causes.dynamic_arrays.contains(entry.symbol.text));
        maker == Maker::Nvlink && fact.section.is_applied_relocations() && is_to_array
    });
}

/// Where a `-r` output is linked again, excuses the symbol `externsharedinstance` that only nvlink has.
pub fn relinked_dynamic_shared<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse(|maker, fact| {
        let is_instance =
            matches!(fact.statement, Statement::Symbol { symbol, .. } if symbol.text == b"externsharedinstance");
        maker == Maker::Nvlink && causes.is_relink && is_instance
    });
}

/// Where a `-r` output is linked again from 13.4 on, excuses the layout of shared memory, and its offsets in code and
/// in symbols.
pub fn relinked_shared_sections<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if causes.is_relink && causes.release >= Release(134) {
        let users = &causes.users_of(Target::StaticShared) | &causes.users_of(Target::DynamicShared);
        excuse_fields(causes, differences, &SHARED, |_| true);
        excuse_shared_memory(differences, &causes.with_callers(&users));
        differences.excuse_changes(|theirs, ours| {
            is_moved(theirs, ours, |symbol| symbol.text.is_empty() || symbol.is_shared())
        });
    }
}

/// For `--preserve-relocs` in CUDA 12 with Mercury, excuses the internal symbols, the applied relocations that only we
/// list, and which symbol a parameter's attribute names.
pub fn applied_relocations_of_cuda_12<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if !causes.has_mercury || causes.release.major() != 12 || !causes.preserves_relocations {
        return;
    }
    differences.excuse(|maker, fact| match &fact.statement {
        Statement::Symbol { symbol, .. } => symbol.traits().is_internal(),
        Statement::Relocation(_) => maker == Maker::Ours && fact.section.is_applied_relocations(),
        _ => false,
    });
    // It names the parameter's internal symbol.
    differences.excuse_changes(|theirs, ours| match (theirs.attribute(), ours.attribute()) {
        (Some(wanted), Some(own)) => {
            (wanted.code, own.code) == (KPARAM_INFO, KPARAM_INFO) && wanted.values == own.values
        }
        _ => false,
    });
}

/// Excuses the mask where nvlink finds the code portable, and we do not know it to be.
pub fn fast_path_mask<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let Some(portable) = causes.fast_path.if_portable else { return };
    let is_mask = |fact: &Fact, mask: u64| {
        let has_it = |found: &Attribute| found.code == FAST_PATH && found.values == [mask as u32, (mask >> 32) as u32];
        fact.section.kind == SHT_COMPAT && fact.attribute().is_some_and(has_it)
    };
    differences.excuse_changes(|theirs, ours| is_mask(theirs, portable) && is_mask(ours, causes.fast_path.mask));
}
