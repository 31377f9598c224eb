//! What each departure excuses in a cubin. A rule names the fields, entries or sections that its cause explains.

use foldhash::{HashMap, HashSet};

use crate::formats::cubin::attribute::{self, EXTERNS, KPARAM_INFO, MAX_STACK_SIZE, MIN_STACK_SIZE, REGCOUNT};
use crate::formats::cubin::compat::FAST_PATH;
use crate::formats::cubin::elf::{SHT_COMPAT, STT_SAMPLER};
use crate::formats::cubin::{Space, Unloaded, relocation, slice_at, u64_at, words};
use crate::foundations::target::Release;
use crate::tools::reference::causes::{Causes, LosingLiterals, Names, Omission, Target};
use crate::tools::reference::differences::{Differences, Side};
use crate::tools::reference::facts::{Attribute, Fact, SectionName, Statement, SymbolName, Text};

const SHARED: [Target; 2] = [Target::StaticShared, Target::DynamicShared];

fn is_in(names: &Names, function: Option<Text>) -> bool {
    function.is_some_and(|name| names.contains(name))
}

/// Excuses the fields that relocations for these targets fill, in the code of the functions that `counts` accepts.
fn excuse_fields(causes: &Causes, differences: &mut Differences, targets: &[Target], counts: impl Fn(Text) -> bool) {
    for code in differences.mismatches.iter_mut().filter(|mismatch| mismatch.section.is_code()) {
        let Some(sites) = code.section.owner.filter(|name| counts(name)).and_then(|name| causes.sites.get(name)) else {
            continue;
        };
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

/// Excuses another layout of shared memory: in these kernels, and in the section that all kernels have in common.
fn excuse_shared_memory(differences: &mut Differences, kernels: &Names) {
    let counts =
        |section: SectionName| section.is_shared_memory() && section.owner.is_none_or(|name| kernels.contains(name));
    differences.excuse_changes(|theirs, ours| is_moved(theirs, ours, |symbol| counts(symbol.home)));
    differences.excuse(|_, fact| match fact.statement {
        Statement::Symbol { symbol, .. } => counts(symbol.home) && symbol.text == symbol.home.text,
        _ => counts(fact.section),
    });
}

/// Excuses all that we state of these functions, which nvlink lacks, and the pointers to them.
fn excuse_extra_functions<'c>(differences: &mut Differences<'c>, candidates: &Names<'c>) {
    let extra = &differences.extra_functions & candidates;
    if extra.is_empty() {
        return;
    }
    let is_import = |symbol: SymbolName| symbol.home.text.is_empty() && candidates.contains(symbol.text);
    differences.excuse(|side, fact| match (side, &fact.statement) {
        // What is left of a removed function's debug entry.
        (Side::Nvlink, Statement::Debug(entry)) => entry.function.is_none_or(|name| extra.contains(name)),
        (Side::Nvlink, _) => false,
        (Side::Ours, statement) => {
            let leads_there = fact.symbol().is_some_and(|symbol| is_in(&extra, symbol.home.owner) || is_import(symbol));
            let is_prototype_of_import = matches!(*statement, Statement::Call { from, .. } if is_import(from));
            is_in(&extra, fact.owner()) || leads_there || is_prototype_of_import
        }
    });
}

/// Debug information has the place of a dynamic array after a `DW_OP_addr`. It moves as far as the array's symbol.
fn excuse_described_arrays(causes: &Causes, differences: &mut Differences) {
    const OP_ADDR: u8 = 3;
    let places = |wanted: Side| {
        let facts = differences.open_facts().filter(move |&(side, _)| side == wanted);
        facts.filter_map(|(_, fact)| match fact.statement {
            Statement::Symbol { symbol, value, .. } if causes.dynamic_arrays.contains(symbol.text) => {
                Some((symbol.text, value))
            }
            _ => None,
        })
    };
    let theirs = HashMap::from_iter(places(Side::Nvlink));
    let moves = places(Side::Ours).filter_map(|(name, own)| Some(own.wrapping_sub(*theirs.get(name)?)));
    let moves = HashSet::from_iter(moves);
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

pub fn misaligned_dynamic_shared<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if !causes.has_wide_alignment {
        return;
    }
    let kernels = causes.with_callers(&causes.users_of(Target::DynamicShared));
    excuse_fields(causes, differences, &[Target::DynamicShared], |_| true);
    excuse_described_arrays(causes, differences);
    differences.excuse_changes(|theirs, ours| {
        let counts = ours.section.is_shared_memory() && ours.section.owner.is_none_or(|name| kernels.contains(name));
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
    let is_kept =
        |side: Side, fact: &Fact| side == Side::Ours && fact.relocation().is_some_and(|entry| is_target(&entry.symbol));
    let kept = differences.open_facts().filter(|&(side, fact)| is_kept(side, fact));
    let kept = Vec::from_iter(kept.filter_map(|(_, fact)| Some((fact.section, *fact.relocation()?))));
    for data in differences.mismatches.iter_mut().filter(|mismatch| !mismatch.section.is_code()) {
        let name = data.section.text.strip_prefix(b".nv.merc").unwrap_or(data.section.text);
        for (_, entry) in kept.iter().filter(|(table, _)| table.text.ends_with(name)) {
            if let Some(kind) = relocation::kind(entry.kind) {
                data.excuse_field(entry.offset, kind.field);
            }
        }
    }
    differences.excuse(is_kept);
}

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

pub fn texture_slots_under_r<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    excuse_kept_relocations(causes, differences, &[Target::Image], |symbol| symbol.traits().is_image());
}

pub fn dynamic_and_static_shared<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if causes.has_sized_dynamic_array {
        excuse_fields(causes, differences, &[Target::DynamicShared], |_| true);
        excuse_shared_memory(differences, &causes.with_callers(&causes.users_of(Target::DynamicShared)));
    }
}

pub fn mixed_texture_modes<'c>(_: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse(|side, fact| {
        let is_for_sampler = fact.relocation().is_some_and(|entry| entry.symbol.traits().kind() == STT_SAMPLER);
        side == Side::Ours && is_for_sampler && fact.section.mentions(".nv.constant")
    });
}

pub fn local_kernels_of_one_name<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let is_bank = |section: SectionName| section.is_about_parameters() && is_in(&causes.namesakes, section.owner);
    if causes.has_mercury {
        return;
    }
    for bank in differences.mismatches.iter_mut().filter(|bank| is_bank(bank.section)) {
        if bank.theirs.len() > bank.ours.len() && bank.theirs.iter().chain(bank.ours).all(|&byte| byte == 0) {
            bank.excuse_all();
        }
    }
    differences.excuse(|side, fact| match fact.statement {
        Statement::Size(_) => is_bank(fact.section),
        _ => side == Side::Ours && is_bank(fact.subject()) && fact.subject().namesakes > 0,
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

pub fn null_pointers_to_weak_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    excuse_extra_functions(differences, &causes.overlooked);
}

pub fn jump_tables_of_replaced_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let kernels = causes.with_callers(&causes.weak_copies);
    let is_surplus = |side: Side, fact: &Fact| {
        let is_to_copy = fact.relocation().is_some_and(|entry| causes.weak_copies.contains(entry.symbol.text));
        side == Side::Nvlink && is_to_copy && fact.section.is_mercury && fact.section.is_about_literals()
    };
    let surplus = differences.open_facts().filter(|&(side, fact)| is_surplus(side, fact));
    let surplus = Vec::from_iter(surplus.filter_map(|(_, fact)| Some((fact.section.owner, fact.relocation()?.offset))));
    for bank in &mut differences.mismatches {
        let owner = bank.section.owner;
        if !bank.section.is_about_literals() || !is_in(&kernels, owner) {
            continue;
        }
        let offsets =
            Vec::from_iter(surplus.iter().filter(|&&(kernel, _)| kernel == owner).map(|&(_, offset)| offset as usize));
        if offsets.is_empty() {
            continue;
        }
        for (at, _) in words(bank.theirs).enumerate().filter(|&(_, word)| word == 0) {
            bank.excuse_bytes(4 * at..4 * at + 4);
        }
        for offset in offsets {
            bank.excuse_bytes(offset..offset.saturating_add(4));
        }
    }
    differences.excuse(is_surplus);
}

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

/// For modules that nvlink leaves out, where it needs nothing of them. Data after theirs would move, and has no excuse.
pub fn omitted<'c>(omission: Omission, causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let Some(names) = causes.omitted.get(&omission) else { return };
    let before = differences.open_count();
    excuse_extra_functions(differences, names);
    if differences.open_count() == before {
        return;
    }
    // These sum up all modules.
    differences.excuse(|side, fact| match fact.statement {
        Statement::Note(_) => side == Side::Ours,
        Statement::Debug(ref entry) => side == Side::Ours && entry.function.is_none(),
        _ => fact.section.kind == SHT_COMPAT && fact.attribute().is_some(),
    });
    for note in differences.mismatches.iter_mut().filter(|mismatch| mismatch.section.text == b".note.nv.cuinfo") {
        const VIRTUAL_TARGET: std::ops::Range<usize> = 26..28;
        note.excuse_bytes(VIRTUAL_TARGET);
    }
}

pub fn callees_of_launched_kernels<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let spared = &causes.spared_kernels;
    let lacks_stack = |(side, fact): (Side, &Fact)| {
        side == Side::Ours
            && is_in(spared, fact.owner())
            && fact.attribute().is_some_and(|found| found.code == MIN_STACK_SIZE)
    };
    if !differences.open_facts().any(lacks_stack) {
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
    differences.excuse(|side, fact| {
        let is_import = fact.attribute().is_some_and(|found| found.code == EXTERNS);
        let is_more = side == Side::Ours && (is_bank(fact.subject()) || fact.symbol().is_some());
        let is_size = is_bank(fact.section) && matches!(fact.statement, Statement::Size(_) | Statement::Align(_));
        is_import || is_in(spared, fact.owner()) && (is_need(fact) || is_more || is_size)
    });
}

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
    // An attribute that nvlink gives to a function must be one of a namesake.
    let own = differences.our_facts.iter().filter(|fact| fact.attribute().is_some());
    let own = HashSet::from_iter(own.filter_map(|fact| Some((fact.section.owner?, &fact.statement))));
    differences.excuse(|_, fact| {
        let function = fact.section.owner.filter(|name| namesakes.contains(name));
        let is_confused =
            function.is_some_and(|name| fact.relocation().is_some() || own.contains(&(name, &fact.statement)));
        is_confused || is_need(fact) && is_in(&callers, fact.owner())
    });
}

pub fn constants_past_the_bank<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let is_bank = |section: SectionName| section.mentions(".nv.constant3") || section.mentions(".nv.constant.user");
    let size = causes.folds.iter().filter_map(|fold| Some(fold.folded_offset? + fold.size)).max().unwrap_or(0);
    if causes.folds.iter().all(|fold| fold.folded_offset.is_some()) {
        return;
    }
    for bank in differences.mismatches.iter_mut().filter(|bank| is_bank(bank.section)) {
        let mut folded = vec![0; size as usize];
        for fold in &causes.folds {
            let own = slice_at(bank.ours, fold.offset, fold.size);
            if let Some((offset, own)) = fold.folded_offset.zip(own) {
                folded[offset as usize..][..own.len()].copy_from_slice(own);
            }
        }
        if bank.theirs == folded {
            bank.excuse_all();
        }
    }
    differences.excuse_changes(|theirs, ours| {
        is_bank(ours.section)
            && theirs.statement == Statement::Size(size)
            && matches!(ours.statement, Statement::Size(_))
    });
}

pub fn applied_relocations_of_namesakes<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let counts = |fact: &Fact| fact.section.is_applied_relocations() && is_in(&causes.namesakes, fact.section.owner);
    differences.excuse_changes(|theirs, ours| {
        counts(ours) && theirs.relocation().is_some() && theirs.statement == ours.statement
    });
    differences
        .excuse(|_, fact| counts(fact) && matches!(fact.statement, Statement::Header { .. } | Statement::Align(_)));
}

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

pub fn frames_of_replaced_copies<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse(|side, fact| {
        causes.has_mercury && side == Side::Nvlink && is_frame(fact) && is_in(&causes.weak_copies, fact.owner())
    });
}

pub fn alias_after_its_user<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if causes.has_mercury {
        let is_alias =
            |symbol: &SymbolName| causes.aliases.contains(symbol.text) && symbol.home.owner != Some(symbol.text);
        differences.excuse_changes(|theirs, ours| is_resized(theirs, ours, is_alias));
        differences.excuse(|_, fact| is_frame(fact) && is_in(&causes.aliases, fact.owner()));
    }
}

/// Nothing can be said of code that nvlink generates anew, or of what follows from it. Its symbols and calls must agree.
pub fn generated_anew<'c>(causes: &Causes<'c>, functions: &Names<'c>, differences: &mut Differences<'c>) {
    let open = differences.open_sections().filter(SectionName::is_code).filter_map(|section| section.owner);
    let anew = Names::from_iter(open.filter(|name| functions.contains(name)));
    if anew.is_empty() {
        return;
    }
    let callers = causes.with_callers(&anew);
    for mismatch in &mut differences.mismatches {
        let section = mismatch.section;
        if section.is_code() && is_in(&anew, section.owner)
            || section.is_about_literals() && is_in(&callers, section.owner)
        {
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

pub fn code_of_an_earlier_gpu<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if !causes.of_earlier_gpu.is_empty() {
        generated_anew(causes, &causes.of_earlier_gpu, differences);
        // They name the run of ptxas that made each module.
        differences.excuse(|_, fact| matches!(fact.statement, Statement::Note(_)));
    }
}

pub fn alignment_in_extensible_debug_links<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse_changes(|theirs, ours| {
        let counts = ours.section.is_shared_memory() && is_in(&causes.extensible, ours.section.owner);
        counts && theirs.statement == Statement::Align(1) && matches!(ours.statement, Statement::Align(_))
    });
}

pub fn applied_relocations_of_dead_code<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse(|side, fact| {
        let is_to_array = fact.relocation().is_some_and(|entry| causes.dynamic_arrays.contains(entry.symbol.text));
        side == Side::Nvlink && fact.section.is_applied_relocations() && is_to_array
    });
}

pub fn relinked_dynamic_shared<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    differences.excuse(|side, fact| {
        let is_instance =
            matches!(fact.statement, Statement::Symbol { symbol, .. } if symbol.text == b"externsharedinstance");
        side == Side::Nvlink && causes.is_relink && is_instance
    });
}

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

pub fn applied_relocations_of_cuda_12<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    if !causes.has_mercury || causes.release.major() != 12 || !causes.preserves_relocations {
        return;
    }
    differences.excuse(|side, fact| match &fact.statement {
        Statement::Symbol { symbol, .. } => symbol.traits().is_internal(),
        Statement::Relocation(_) => side == Side::Ours && fact.section.is_applied_relocations(),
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

/// nvlink finds the code portable, and we do not know it to be.
pub fn fast_path_mask<'c>(causes: &Causes<'c>, differences: &mut Differences<'c>) {
    let Some(portable) = causes.fast_path.if_portable else { return };
    let is_mask = |fact: &Fact, mask: u64| {
        let has_it = |found: &Attribute| found.code == FAST_PATH && found.values == [mask as u32, (mask >> 32) as u32];
        fact.section.kind == SHT_COMPAT && fact.attribute().is_some_and(has_it)
    };
    differences.excuse_changes(|theirs, ours| is_mask(theirs, portable) && is_mask(ours, causes.fast_path.mask));
}
