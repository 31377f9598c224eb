//! GPU architectures, one row each, and which code suits which target.

use std::fmt;

use super::Release;
use crate::foundations::invariant::Invariant;

/// Each brought changes to the cubin format or to the link's rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    Maxwell,
    Volta,
    Hopper,
    Blackwell,
}

/// The mask of GPUs on which a target's code runs without being compiled again, for modules that state none.
#[derive(Debug, Clone, Copy, Default)]
pub struct FastPath {
    pub mask: u64,
    /// The mask if all the code is of the kind that the whole family schedules alike.
    pub if_portable: Option<u64>,
}

struct Row {
    sm: u32,
    generation: Generation,
    /// Code for an earlier member of the same family runs here too.
    family: u32,
    /// The suffixes that the name may take.
    suffixes: &'static [&'static str],
    /// The most shared memory that a block can be given, in KiB.
    shared_kib: u64,
    /// The first and the last release that has it.
    first_release: Release,
    last_release: Release,
    /// Its number in earlier releases.
    formerly: Option<u32>,
    /// Its instructions need other waits than those of the earlier members of its family.
    has_own_schedule: bool,
    fast_path: FastPath,
    /// It exists only in embedded systems, such as Jetson.
    is_embedded: bool,
}

const fn row(sm: u32, generation: Generation, family: u32, shared_kib: u64) -> Row {
    let suffixes: &[&str] = match generation {
        Generation::Maxwell | Generation::Volta => &[""],
        Generation::Hopper => &["", "a"],
        Generation::Blackwell => &["", "a", "f"],
    };
    Row {
        sm,
        generation,
        family,
        suffixes,
        shared_kib,
        first_release: Release::OLDEST,
        last_release: Release::FUTURE,
        formerly: None,
        has_own_schedule: false,
        fast_path: FastPath { mask: 0, if_portable: None },
        is_embedded: false,
    }
}

impl Row {
    const fn since(self, release: u16) -> Row {
        Row { first_release: Release(release), ..self }
    }

    const fn until(self, release: u16) -> Row {
        Row { last_release: Release(release), ..self }
    }

    const fn embedded(self) -> Row {
        Row { is_embedded: true, ..self }
    }

    const fn fast_path(self, mask: u64, if_portable: Option<u64>) -> Row {
        Row { fast_path: FastPath { mask, if_portable }, ..self }
    }
}

const ROWS: &[Row] = {
    use Generation::{Blackwell, Hopper, Maxwell, Volta};
    &[
        row(50, Maxwell, 50, 48).until(129),
        row(52, Maxwell, 50, 48).until(129),
        row(53, Maxwell, 53, 48).embedded().until(129),
        row(60, Maxwell, 60, 48).until(129),
        row(61, Maxwell, 60, 48).until(129),
        row(62, Maxwell, 62, 48).embedded().until(129),
        row(70, Volta, 70, 96).until(129),
        row(72, Volta, 72, 96).embedded().until(129),
        row(75, Volta, 70, 64),
        row(80, Volta, 80, 163),
        row(86, Volta, 80, 99),
        row(87, Volta, 87, 163).embedded(),
        row(88, Volta, 88, 99).embedded().since(130),
        row(89, Volta, 80, 99),
        row(90, Hopper, 90, 227),
        row(100, Blackwell, 100, 227).since(128).fast_path(0x01, Some(0x09)),
        row(101, Blackwell, 110, 227).embedded().since(128).until(129),
        Row { has_own_schedule: true, ..row(103, Blackwell, 100, 227).since(129) },
        Row { has_own_schedule: true, ..row(107, Blackwell, 100, 227).since(134) },
        Row { formerly: Some(101), ..row(110, Blackwell, 110, 227).embedded().since(130) },
        row(120, Blackwell, 120, 99).since(128).fast_path(0x50, None),
        row(121, Blackwell, 120, 99).since(129),
    ]
};

const PREFIXES: [(&str, TargetPrefix); 3] =
    [("sm_", TargetPrefix::Machine), ("compute_", TargetPrefix::Virtual), ("lto_", TargetPrefix::Lto)];

/// The prefix of a target's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TargetPrefix {
    Machine,
    Virtual,
    Lto,
}

/// A target as an option names it.
#[derive(Debug, Clone, Copy)]
pub struct TargetName {
    pub prefix: TargetPrefix,
    pub arch: Arch,
}

/// The suffix of a target's name, from the most portable to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variant {
    Plain,
    Family,
    Specific,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arch {
    pub sm: u32,
    pub variant: Variant,
}

impl Arch {
    /// Every value of `--arch`, separated by commas.
    pub fn option_values() -> String {
        let mut values = String::new();
        for row in ROWS {
            let number = row.sm.to_string();
            for (prefix, _) in PREFIXES {
                for suffix in row.suffixes {
                    values.extend([prefix, &number, suffix, ","]);
                }
            }
        }
        values.pop();
        values
    }

    /// Reads a name such as `sm_90a` or `compute_80`. The GPU need not be in the table.
    pub fn parse(name: &str) -> Option<TargetName> {
        let (prefix, rest) = PREFIXES.iter().find_map(|&(text, prefix)| Some((prefix, name.strip_prefix(text)?)))?;
        let variant = match rest.chars().last()? {
            'a' => Variant::Specific,
            'f' => Variant::Family,
            _ => Variant::Plain,
        };
        Some(TargetName { prefix, arch: Arch { sm: rest.trim_end_matches(['a', 'f']).parse().ok()?, variant } })
    }

    /// The name without its prefix, such as `90a`.
    pub fn number(self) -> String {
        let suffix = match self.variant {
            Variant::Plain => "",
            Variant::Family => "f",
            Variant::Specific => "a",
        };
        format!("{}{suffix}", self.sm)
    }

    fn row(self) -> Option<&'static Row> {
        ROWS.iter().find(|row| row.sm == self.sm)
    }

    pub fn is_known(self) -> bool {
        self.row().is_some()
    }

    pub fn is_embedded(self) -> bool {
        self.row().is_some_and(|row| row.is_embedded)
    }

    /// Whether `code` is for this very GPU, under this name or an earlier one.
    pub fn is_same_gpu(self, code: Arch) -> bool {
        code.sm == self.sm || self.row().is_some_and(|row| row.formerly == Some(code.sm))
    }

    /// Whether this is the GPU of `code`, or a later one of its family.
    fn is_later_in_family_of(self, code: Arch) -> bool {
        code.sm <= self.sm && self.row().zip(code.row()).is_some_and(|(own, other)| own.family == other.family)
    }

    /// Whether machine code made for `code` may be linked for this target.
    pub fn accepts_machine_code(self, code: Arch) -> bool {
        self.is_same_gpu(code) || code.variant != Variant::Specific && self.is_later_in_family_of(code)
    }

    /// Whether PTX or LTO IR made for `code` can be compiled for this target.
    pub fn accepts_virtual_code(self, code: Arch) -> bool {
        match code.variant {
            Variant::Plain => code.sm <= self.sm,
            Variant::Family => self.is_later_in_family_of(code),
            Variant::Specific => self.variant == Variant::Specific && self.is_same_gpu(code),
        }
    }

    /// Whether machine code that this target accepts would have to be scheduled again, which only nvlink can do.
    pub fn reschedules(self, code: Arch) -> bool {
        !self.is_same_gpu(code) && self.row().is_some_and(|row| row.has_own_schedule)
    }

    /// A rank for code that this target accepts, the higher the better. It is the number of the code's GPU, and an
    /// earlier name of this GPU counts as its present one.
    pub fn nearness(self, code: Arch) -> u32 {
        if self.is_same_gpu(code) { self.sm } else { code.sm }
    }

    /// The release nearest to `wanted` that has this target.
    pub fn nearest_release(self, wanted: Release) -> Release {
        self.row().map_or(wanted, |row| wanted.clamp(row.first_release, row.last_release))
    }

    /// Whether the compilers of `release` know this target. One that is not in the table counts as known.
    pub fn is_in(self, release: Release) -> bool {
        self.nearest_release(release) == release
    }

    /// Whether `release` is later than the last release that has this target.
    pub fn is_retired_in(self, release: Release) -> bool {
        self.row().is_some_and(|row| release > row.last_release)
    }

    /// Whether it is older than every target in the table.
    pub fn is_too_old(self) -> bool {
        self.sm < ROWS[0].sm
    }

    pub fn oldest() -> Arch {
        Arch { sm: ROWS[0].sm, variant: Variant::Plain }
    }

    /// The name that later releases have for this target.
    pub fn renamed(self) -> Option<Arch> {
        ROWS.iter().find(|row| row.formerly == Some(self.sm)).map(|row| Arch { sm: row.sm, ..self })
    }

    /// Whether nvlink links for it in its "SASS" mode, in which `--preserve-relocs` is incomplete.
    pub fn has_sass_mode(self) -> bool {
        self.generation() >= Generation::Hopper
    }

    /// Whether nvlink makes its machine code anew from the capsules.
    pub fn is_compiled_again_by_nvlink(self) -> bool {
        self.generation() >= Generation::Blackwell
    }

    /// Whether nvlink's options ask for its newer style of ELF file.
    pub fn has_new_elf_style(self) -> bool {
        self.sm > 72
    }

    fn known_row(self) -> &'static Row {
        self.row().or_broken("a link's target has a row")
    }

    pub fn generation(self) -> Generation {
        self.known_row().generation
    }

    pub fn shared_kib(self) -> u64 {
        self.known_row().shared_kib
    }

    pub fn fast_path(self) -> FastPath {
        self.known_row().fast_path
    }
}

/// A GPU that a program may meet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gpu {
    Known(Arch),
    /// A later member of the family of this one.
    LaterThan(Arch),
    OfANewFamily,
}

impl Gpu {
    /// Every known GPU, one of a new family, and a later one for each known one.
    pub fn all() -> impl Iterator<Item = Gpu> {
        // A GPU runs the code that is specific to it too.
        let known = ROWS.iter().map(|row| Arch { sm: row.sm, variant: Variant::Specific });
        known.clone().map(Gpu::Known).chain([Gpu::OfANewFamily]).chain(known.map(Gpu::LaterThan))
    }

    /// Its own target, or that of the known GPU that it is later than. `None` for one of a new family.
    pub fn arch(self) -> Option<Arch> {
        match self {
            Gpu::Known(arch) | Gpu::LaterThan(arch) => Some(arch),
            Gpu::OfANewFamily => None,
        }
    }

    /// Orders the code that fits it: the later the target, the better.
    pub fn nearness(self, code: Arch) -> u32 {
        self.arch().map_or(code.sm, |arch| arch.nearness(code))
    }

    pub fn runs_machine_code(self, code: Arch) -> bool {
        match self {
            Gpu::Known(arch) => arch.accepts_machine_code(code),
            Gpu::LaterThan(arch) => code.variant != Variant::Specific && arch.is_later_in_family_of(code),
            Gpu::OfANewFamily => false,
        }
    }

    pub fn compiles_virtual_code(self, code: Arch) -> bool {
        match self {
            Gpu::Known(arch) => arch.accepts_virtual_code(code),
            Gpu::LaterThan(arch) => code.variant != Variant::Specific && arch.accepts_virtual_code(code),
            Gpu::OfANewFamily => code.variant == Variant::Plain,
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Gpu::Known(arch) => write!(out, "sm_{}", arch.sm),
            Gpu::LaterThan(arch) => write!(out, "a later GPU of the family of sm_{}", arch.sm),
            Gpu::OfANewFamily => out.write_str("a GPU of a future family"),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "sm_{}", self.number())
    }
}
