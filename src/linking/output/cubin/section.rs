//! One section of the output, and its name.

use enum_map::Enum;

use crate::formats::cubin::elf::MERCURY_PREFIX;
use crate::formats::cubin::{Part, Plane};
use crate::linking::link::ids::{NodeId, SectionId};
use crate::linking::link::layout::Extent;

/// Sections come in this order. The header's flags hold the CUDA note's index, so up to there it is nvlink's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Enum)]
pub enum Rank {
    Tables,
    Debug,
    Notes,
    Metadata,
    Relocations,
    Constant,
    Code,
    Initialized,
    Zeroed,
    /// From sm_100, the parameter banks that Mercury has no twin for have a segment of their own.
    Parameters,
    Mercury,
}

macro_rules! prefixes {
    ($($name:ident = $text:expr,)*) => {
        /// A piece of a section's name. A link can have a million sections, so it is a byte and not a string.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Prefix {
            $($name,)*
        }

        impl Prefix {
            pub fn text(self) -> &'static [u8] {
                const TEXTS: &[&str] = &[$($text,)*];
                TEXTS[self as usize].as_bytes()
            }
        }
    };
}

prefixes! {
    None = "",
    Mercury = MERCURY_PREFIX,
    Capsule = ".nv.capmerc",
    Rel = ".rel",
    Rela = ".rela",
    MercuryRela = ".nv.merc.rela",
    Resolved = ".nv.resolvedrela",
    MercuryResolved = ".nv.merc.nv.resolvedrela",
    Code = ".text.",
    Attributes = ".nv.info.",
    Parameters = ".nv.constant0.",
    Literals = ".nv.constant2.",
    MercurySlots = ".nv.constant.entry_image_header_indices.",
    MercuryLiterals = ".nv.constant.optimizer.",
    Shared = ".nv.shared.",
    Local = ".nv.local.",
}

impl Prefix {
    pub fn of_part(part: Part, plane: Plane) -> Prefix {
        match part {
            Part::Literals if plane == Plane::Mercury => Prefix::MercuryLiterals,
            Part::Parameters if plane == Plane::Mercury => Prefix::MercurySlots,
            Part::Code => Prefix::Code,
            Part::Attributes => Prefix::Attributes,
            Part::Literals => Prefix::Literals,
            Part::Parameters => Prefix::Parameters,
            Part::Shared => Prefix::Shared,
            Part::Local => Prefix::Local,
        }
    }
}

/// A name in pieces, such as `.nv.capmerc` `.text.` `kernel`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Name<'a> {
    pub outer: Prefix,
    pub middle: Prefix,
    pub stem: &'a [u8],
}

impl<'a> Name<'a> {
    pub fn plain(stem: &'a [u8]) -> Self {
        Name { outer: Prefix::None, middle: Prefix::None, stem }
    }

    pub fn len(self) -> usize {
        self.outer.text().len() + self.middle.text().len() + self.stem.len()
    }

    /// The name of the section's symbol.
    pub fn inner(self) -> Self {
        Name { outer: Prefix::None, ..self }
    }
}

impl From<&'static str> for Name<'_> {
    fn from(text: &'static str) -> Self {
        Name::plain(text.as_bytes())
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Info {
    Number(u32),
    Section(SectionId),
    /// The function's symbol, under these top eight bits.
    Function(NodeId, u8),
}

/// The sections that describe another section.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enum)]
pub enum Companion {
    Attributes,
    Rel,
    Rela,
    Resolved,
}

#[derive(Debug, Clone)]
pub struct Section<'a> {
    pub name: Name<'a>,
    pub kind: u32,
    pub flags: u32,
    pub rank: Rank,
    pub entry_size: u8,
    /// It is made as it is written, and has no pieces.
    pub is_generated: bool,
    pub extent: Extent,
    pub link: Option<SectionId>,
    pub info: Info,
    /// The section whose bytes it shares.
    pub alias: Option<SectionId>,
}

impl<'a> Section<'a> {
    pub fn new(name: impl Into<Name<'a>>, kind: u32, rank: Rank, align: u64) -> Self {
        let name = name.into();
        let extent = Extent { size: 0, align };
        Section {
            name,
            kind,
            flags: 0,
            rank,
            entry_size: 0,
            is_generated: false,
            extent,
            link: None,
            info: Info::Number(0),
            alias: None,
        }
    }

    pub fn plane(&self) -> Plane {
        Plane::of_flags(self.flags)
    }
}
