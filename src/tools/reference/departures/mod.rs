//! The one list of the ways in which we knowingly differ from nvlink. The tables in docs/compatibility.md and the
//! list that the test judges read are made from it.

mod fences;
#[cfg(test)]
mod generated;
pub mod refusals;
mod rules;

use serde::Serialize;

use super::causes::{Causes, Omission};
use super::differences::Differences;
use Group::{Anew, Harmless, Inputs, Mended};

/// These three are seen to before the cubins are compared.
pub const UNFUSED_LTO: &str = "unfused-lto";
pub const WIDE_INDICES: &str = "unused-wide-indices";
pub const NAMELESS_BANKS: &str = "tables-of-namesakes-under-r";

type Excuse = for<'c> fn(&Causes<'c>, &mut Differences<'c>);
type Refusal = fn(&Causes, &str) -> bool;

#[derive(Clone, Copy, PartialEq, Serialize)]
enum Group {
    /// nvlink gives a wrong program, or none.
    Mended,
    Harmless,
    /// nvlink generates code anew, which nothing can be compared with.
    Anew,
    /// nvlink refuses an input or drops it.
    Inputs,
}

#[derive(Serialize)]
pub struct Departure {
    pub name: &'static str,
    group: Group,
    /// A case of the tests, with its release, target and options.
    example: &'static str,
    reason: &'static str,
    /// For the test judges, which compare messages too: a pattern for the lines that may differ.
    messages: Option<&'static str>,
    /// Excuses what it explains of the differences between two cubins.
    #[serde(skip)]
    pub excuse: Option<Excuse>,
    /// Whether it explains a line of nvlink's errors.
    #[serde(skip)]
    pub refusal: Option<Refusal>,
}

const fn row(name: &'static str, group: Group, example: &'static str, reason: &'static str) -> Departure {
    Departure { name, group, example, reason, messages: None, excuse: None, refusal: None }
}

impl Departure {
    const fn excusing(self, excuse: Excuse) -> Self {
        Departure { excuse: Some(excuse), ..self }
    }

    /// Adds the rule for the errors with which nvlink refuses such a link.
    const fn refusing(self, refusal: Refusal) -> Self {
        Departure { refusal: Some(refusal), ..self }
    }

    /// Adds the pattern for the messages that may differ.
    const fn saying(self, pattern: &'static str) -> Self {
        Departure { messages: Some(pattern), ..self }
    }
}

/// The rules are tried in this order, so those that explain exactly come before those that give up on a function.
#[rustfmt::skip]
pub const DEPARTURES: &[Departure] = &[
    row("misaligned-dynamic-shared", Mended, "edges/aligned-dynamic-shared 13.0 sm_90",
        "Before 13.1 nvlink aligns dynamic shared memory to 16 bytes, whatever it asks for, and later it heeds only \
         the first declaration. We honour each alignment that a cubin or its PTX records.")
        .excusing(rules::misaligned_dynamic_shared),
    row("addresses-under-r", Mended, "corpus/constants 13.0 sm_90 : -r",
        "nvlink -r fills in the offsets of constant and shared data, so that code reads other data once the output is \
         linked again. We keep those relocations.")
        .excusing(rules::addresses_under_r),
    row("texture-slots-under-r", Mended, "ptx/texture-initialiser 13.0 sm_90 : -r",
        "nvlink -r drops the relocations of texture references and writes slot 0, so linking its output again reads \
         the wrong texture.")
        .excusing(rules::texture_slots_under_r),
    row("dynamic-and-static-shared", Mended, "ptx/dynamic-and-static-shared 13.0 sm_90",
        "nvlink gives the offset -1 to an unsized `extern __shared__` array that another file defines with a size. We \
         use the definition.")
        .excusing(rules::dynamic_and_static_shared),
    row("mixed-texture-modes", Mended, "ptx/texture-modes 13.0 sm_90",
        "Where files differ in their texture mode, nvlink leaves a sampler's slot unset in kernels that do not use \
         it.")
        .excusing(rules::mixed_texture_modes),
    row("r-of-cuda-12", Mended, "corpus/calls 12.9 sm_90 : -r",
        "CUDA 12's nvlink, and on Windows CUDA 13.0's, ignores -r and writes an executable. We write a relocatable \
         file.")
        .refusing(refusals::r_of_cuda_12),
    row("local-kernels-of-one-name", Mended, "ptx/local-kernels-of-one-name 13.0 sm_90",
        "Before sm_100 nvlink joins the parameter banks of local kernels with one name. nvcc makes no such kernels.")
        .excusing(rules::local_kernels_of_one_name),
    row("callees-of-launched-kernels", Mended, "wide/70062 13.0 sm_80",
        "If the host launches one kernel and that takes another's address, nvlink removes what the other calls. We \
         keep it, so that it can be launched, and warn if its stack has no bound.")
        .excusing(rules::callees_of_launched_kernels)
        .saying(r"extra line: .*Stack size"),
    row("null-pointers-to-weak-copies", Mended, "ptx/pointer-to-a-later-weak-copy 13.0 sm_90",
        "nvlink removes a weak function to which only a later file's variable points, and leaves the pointer null. We \
         keep it.")
        .excusing(rules::null_pointers_to_weak_copies),
    row("jump-tables-of-replaced-copies", Mended, "ptx/replaced-copy-with-a-jump-table 13.0 sm_100",
        "From sm_100, where a later weak copy replaces one with a jump table, nvlink keeps both copies' relocations \
         and can fill the table with zeros.")
        .excusing(rules::jump_tables_of_replaced_copies),
    row("sm-101-in-fatbins", Mended, "known/sm-101-in-fatbins 13.0 sm_110",
        "nvlink 13.0 and 13.1 pass over a fatbin's sm_101 code in an sm_110 link. We take it, as they take a bare \
         cubin and as 13.3 does.")
        .excusing(|causes, open| rules::omitted(Omission::FormerTarget, causes, open))
        .refusing(|causes, line| refusals::omitted(Omission::FormerTarget, causes, line))
        .saying(r"missing line: .*SM Arch"),
    row("relinked-namesakes", Mended, "wide/70356 13.0 sm_120",
        "From sm_100, linking a -r output again, nvlink confuses the relocations and attributes of local functions \
         with one name, so their callers can lose shared memory.")
        .excusing(rules::relinked_namesakes),
    row("relinked-dynamic-arrays", Mended, "wide/192 13.0 sm_90",
        "nvlink refuses a -r output that shares an `extern __shared__` array with an earlier input, as a multiple \
         definition. We link it.")
        .refusing(refusals::relinked_dynamic_array),
    row("constants-past-the-bank", Mended, "random/147 13.0 sm_80 : --kernels-used=e1",
        "Before 13.5 nvlink folds equal constant sections but not their symbols, so variables lose their values or \
         lie past the bank's end.")
        .excusing(rules::constants_past_the_bank),
    row(UNFUSED_LTO, Mended, "known/unfused-lto 13.0 sm_90 -dlto -fmad=false",
        "nvlink fuses multiplies and adds in LTO that were compiled with `-fmad=false`. We link such modules as \
         nvlink does when it is given `-Xnvvm=-fma=0`, and compare with that."),
    row("nvlink-crashes", Mended, "ptx/alias-target-alone 13.0 sm_90",
        "nvlink ends with a signal or an internal error.")
        .refusing(refusals::crash),
    row("shortened-fences", Harmless, "known/fences 13.0 sm_100 -lineinfo",
        "From sm_100 nvlink drops some of the instructions that ptxas puts before a fence, such as that of \
         `__threadfence()`. We keep them, so the later code and every offset into it move.")
        .excusing(fences::excuse),
    row("fast-path-mask", Harmless, "known/fast-path-mask 13.0 sm_100",
        "From sm_100 nvlink finds by compiling on which GPUs code runs unchanged. Our mask in `.nv.compat` names only \
         those for which the code is known to qualify.")
        .excusing(rules::fast_path_mask),
    row(WIDE_INDICES, Harmless, "known/wide-indices 13.0 sm_90",
        "A link with 65,280 sections or more, dead code included, has a second table for section indices. ELF asks \
         for 0 in its unused entries, and we write that. nvlink leaves other numbers there, and writes the reserved \
         indices 0xff00 and 0xfff2 into symbols directly."),
    row(NAMELESS_BANKS, Harmless, "random/73 13.0 sm_120 : -r",
        "From sm_100 nvlink -r leaves the function's name out of the literal banks of local functions with one name."),
    row("applied-relocations-of-namesakes", Harmless, "random/10 13.0 sm_90 : --preserve-relocs",
        "nvlink --preserve-relocs lists the relocations of local functions with one name under the first one's \
         section.")
        .excusing(rules::applied_relocations_of_namesakes),
    row("frames-of-replaced-copies", Harmless, "ptx/weak-and-strong-kernel-banks 13.0 sm_100",
        "From sm_100 nvlink writes a second debug frame for a weak function without relocations that a later copy \
         replaces.")
        .excusing(rules::frames_of_replaced_copies),
    row("debug-tables-of-weak-copies", Harmless, "random/17 13.0 sm_120 -g : -g",
        "From sm_100 nvlink compiles each weak copy's debug entries again, from the chosen copy's code.")
        .excusing(rules::debug_tables_of_weak_copies),
    row("alias-after-its-user", Harmless, "ptx/alias-after-its-user 13.0 sm_100",
        "From sm_100 nvlink gives an alias that was declared before its target another size and debug frame.")
        .excusing(rules::alias_after_its_user),
    row("barriers-under-v", Harmless, "corpus/calls 13.1 sm_90 : -v",
        "From 13.1 nvlink -v can print a garbage count of barriers.")
        .saying(r" 13\.[1-9] .* -v\b.* line: .* barriers"),
    row("alignment-in-extensible-debug-links", Harmless, "edges/extensible-whole-program 13.0 sm_90 -G",
        "For -ewp -G code nvlink aligns a kernel's shared section to 1 byte, and we keep the input's alignment.")
        .excusing(rules::alignment_in_extensible_debug_links),
    row("jump-tables-of-weak-copies", Harmless, "ptx/weak-copies-with-other-jump-tables 13.0 sm_100",
        "From sm_100 nvlink fills the unused jump tables of a weak function's losing copies from the chosen copy.")
        .excusing(rules::jump_tables_of_weak_copies),
    row("applied-relocations-of-dead-code", Harmless, "wide/70162 13.0 sm_90",
        "Where dead code uses static and dynamic shared memory, nvlink --preserve-relocs crashes or lists a stray \
         relocation of the latter.")
        .excusing(rules::applied_relocations_of_dead_code),
    row("relinked-dynamic-shared", Harmless, "wide/160114 13.0 sm_90",
        "Linking a -r output again, nvlink --preserve-relocs can keep one internal symbol of dynamic shared memory, \
         at an offset that is no place.")
        .excusing(rules::relinked_dynamic_shared),
    row("relinked-shared-sections", Harmless, "wide/170028 13.5 sm_90",
        "From 13.4, linking a -r output again, nvlink leaves unused room at the start of the shared memory of a \
         kernel that has no variables of its own.")
        .excusing(rules::relinked_shared_sections),
    row("applied-relocations-of-cuda-12", Harmless, "wide/173 12.9 sm_120",
        "From sm_100 CUDA 12's nvlink --preserve-relocs keeps other internal symbols, and lists fewer of the \
         relocations that it applied.")
        .excusing(rules::applied_relocations_of_cuda_12),
    row("optimised-code-in-debug-links", Anew, "corpus/child-kernels 13.0 sm_120 -G",
        "From sm_100 nvlink -g generates other code for optimised objects, such as libcudadevrt.")
        .excusing(|causes, open| rules::generated_anew(causes, &causes.optimized_in_debug_link, open)),
    row("debug-code-in-plain-links", Anew, "known/debug-code-in-plain-links 13.0 sm_120",
        "From sm_100 nvlink without -g generates other code for all objects, if one was compiled with -G.")
        .excusing(|causes, open| rules::generated_anew(causes, &causes.debug_in_plain_link, open)),
    row("blackwell-code-of-cuda-12", Anew, "known/blackwell-code-of-cuda-12 13.0 sm_100",
        "nvlink 13 compiles CUDA 12's code for sm_100 and later again, and can order its instructions otherwise.")
        .excusing(|causes, open| rules::generated_anew(causes, &causes.of_earlier_major, open)),
    row("code-of-an-earlier-gpu", Anew, "known/code-of-an-earlier-gpu 13.0 sm_103",
        "For sm_103 and sm_107 nvlink compiles the machine code of an earlier member of the family again. We compile \
         the object's PTX.")
        .excusing(rules::code_of_an_earlier_gpu),
    row("early-runtime", Inputs, "known/early-runtime 13.0 sm_90",
        "nvlink fails if libcudadevrt comes before an object that needs it.")
        .refusing(|causes, line| refusals::omitted(Omission::EarlyRuntime, causes, line)),
    row("lto-without-runtime", Inputs, "known/lto-without-runtime 13.0 sm_90",
        "nvlink fails if libcudadevrt is missing with `-dlto`.")
        .refusing(refusals::lto_without_runtime),
    row("merged-objects", Inputs, "known/merged-objects 13.0 sm_90",
        "nvlink reads only the first module of an object that `ld -r` has merged. We read all.")
        .excusing(|causes, open| rules::omitted(Omission::MergedObject, causes, open))
        .refusing(|causes, line| refusals::omitted(Omission::MergedObject, causes, line)),
    row("cubins-in-archives", Inputs, "extensions/archive-of-cubins 13.0 sm_90",
        "nvlink skips bare cubins in archives. We load those that define a needed symbol.")
        .excusing(|causes, open| rules::omitted(Omission::CubinInArchive, causes, open))
        .refusing(|causes, line| refusals::omitted(Omission::CubinInArchive, causes, line)),
    row("nested-archives", Inputs, "extensions/thin-archive-of-archive 13.0 sm_90",
        "nvlink skips the members of an archive within an archive. We read them.")
        .excusing(|causes, open| rules::omitted(Omission::NestedArchive, causes, open))
        .refusing(|causes, line| refusals::omitted(Omission::NestedArchive, causes, line)),
    row("newer-objects", Inputs, "extensions/newer-than-toolkit 13.0 sm_90",
        "nvlink refuses objects of a later release than its own. We follow the newest input.")
        .refusing(refusals::newer_object),
];
