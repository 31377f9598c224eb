//! What a cubin states, in terms that do not depend on the order of its tables. All is named, and nothing is numbered.

use foldhash::HashSet;

use crate::formats::cubin::elf::*;
use crate::formats::cubin::{Plane, Space, Symbol};

pub type Text<'c> = &'c [u8];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SectionName<'c> {
    pub text: Text<'c>,
    /// How many earlier sections have this name. For a function's section, how many earlier functions do.
    pub namesakes: u32,
    pub kind: u32,
    pub is_mercury: bool,
    /// The function that it belongs to.
    pub owner: Option<Text<'c>>,
}

impl SectionName<'_> {
    pub fn is_code(&self) -> bool {
        self.kind == SHT_CAPSULE || self.text.starts_with(b".text.")
    }

    pub fn plane(&self) -> Plane {
        if self.is_mercury { Plane::Mercury } else { Plane::Machine }
    }

    pub fn is_relocations(&self) -> bool {
        matches!(self.kind, SHT_REL | SHT_RELA | SHT_MERCURY_RELA) || self.is_applied_relocations()
    }

    pub fn is_applied_relocations(&self) -> bool {
        matches!(self.kind, SHT_RESOLVED_RELA | SHT_MERCURY_RESOLVED_RELA)
    }

    /// A kernel's shared memory, or the section in which the program's shared variables lie.
    pub fn is_shared_memory(&self) -> bool {
        self.text.starts_with(b".nv.shared.") || self.text == b".nv_debug.shared"
    }

    /// Whether its name has this in it, as those of a bank's relocations and of its Mercury twin do.
    pub fn mentions(&self, part: &str) -> bool {
        memchr::memmem::find(self.text, part.as_bytes()).is_some()
    }

    pub fn is_machine_code(&self) -> bool {
        self.is_code() && !self.is_mercury
    }

    pub fn is_about_literals(&self) -> bool {
        self.mentions(".nv.constant2.") || self.mentions(".nv.constant.optimizer.")
    }

    pub fn is_about_parameters(&self) -> bool {
        self.mentions(".nv.constant0.")
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SymbolName<'c> {
    pub text: Text<'c>,
    /// The default if it has no section.
    pub home: SectionName<'c>,
    /// How many symbols of this name lie before it in its section.
    pub namesakes: u32,
    pub info: u8,
    pub other: u8,
}

impl<'c> SymbolName<'c> {
    /// A symbol with its name, `info` and `other`, which can say what those mean.
    pub fn traits(&self) -> Symbol<'c> {
        Symbol { name: self.text, info: self.info, other: self.other, ..Symbol::NULL }
    }

    pub fn is_shared(&self) -> bool {
        self.traits().space() == Space::Shared || self.home.is_shared_memory()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Relocation<'c> {
    pub offset: u64,
    pub kind: u32,
    pub symbol: SymbolName<'c>,
    pub addend: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Attribute<'c> {
    pub code: u8,
    pub form: u8,
    pub symbols: Vec<SymbolName<'c>>,
    /// What follows the symbols, or the value of a small attribute.
    pub values: Vec<u32>,
}

/// What a debug table says of one function.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct DebugEntry<'c> {
    /// `None` for a table's header, and for a copy of a function that was not linked.
    pub function: Option<Text<'c>>,
    /// Their offsets count from the start of the entry.
    pub relocations: Vec<Relocation<'c>>,
    pub rows: Vec<DebugRow>,
}

/// What holds from one offset in a function's code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct DebugRow {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// What a section's `sh_info` stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Info<'c> {
    Function(SymbolName<'c>),
    Section(SectionName<'c>),
    Number(u32),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Statement<'c> {
    /// The ELF header, without its offsets and counts.
    FileHeader(Vec<u8>),
    Segment {
        kind: u32,
        flags: u32,
        address: u64,
        align: u64,
        has_room: bool,
    },
    /// The section lies in a segment with these flags.
    Loaded(u32),
    Header {
        flags: u64,
        address: u64,
        entry_size: u64,
        link: Text<'c>,
        info: Info<'c>,
    },
    /// The count that the header of a function's code has.
    Registers(u32),
    Align(u64),
    Size(u64),
    /// The code that a capsule stands for.
    Describes(SectionName<'c>),
    Symbol {
        symbol: SymbolName<'c>,
        special_index: u32,
        value: u64,
        size: u64,
    },
    Relocation(Relocation<'c>),
    Attribute(Attribute<'c>),
    /// An entry of a list of the call graph, or a prototype. It names a second function, or else a signature.
    Call {
        list: i32,
        from: SymbolName<'c>,
        to: SymbolName<'c>,
        signature: Text<'c>,
    },
    /// An entry of the tool note.
    Note(Text<'c>),
    Debug(DebugEntry<'c>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fact<'c> {
    /// The default for what is about the whole file.
    pub section: SectionName<'c>,
    pub statement: Statement<'c>,
}

impl<'c> Fact<'c> {
    /// The function that it is about.
    pub fn owner(&self) -> Option<Text<'c>> {
        self.section.owner.or(match &self.statement {
            Statement::Symbol { symbol, .. } | Statement::Call { from: symbol, .. } => symbol.home.owner,
            Statement::Attribute(attribute) => attribute.symbols.first().and_then(|symbol| symbol.home.owner),
            Statement::Debug(entry) => entry.function,
            _ => None,
        })
    }

    /// The symbol that it defines, or that a relocation or a call leads to.
    pub fn symbol(&self) -> Option<SymbolName<'c>> {
        match &self.statement {
            Statement::Symbol { symbol, .. } | Statement::Call { to: symbol, .. } => Some(*symbol),
            Statement::Relocation(entry) => Some(entry.symbol),
            _ => None,
        }
    }

    /// The section that it says something of: for a symbol, its home.
    pub fn subject(&self) -> SectionName<'c> {
        if let Statement::Symbol { symbol, .. } = &self.statement { symbol.home } else { self.section }
    }

    pub fn relocation(&self) -> Option<&Relocation<'c>> {
        if let Statement::Relocation(entry) = &self.statement { Some(entry) } else { None }
    }

    pub fn is_attribute(&self, code: u8) -> bool {
        self.attribute().is_some_and(|attribute| attribute.code == code)
    }

    pub fn attribute(&self) -> Option<&Attribute<'c>> {
        if let Statement::Attribute(attribute) = &self.statement { Some(attribute) } else { None }
    }
}

pub struct SectionBytes<'c> {
    pub section: SectionName<'c>,
    pub bytes: &'c [u8],
}

/// All that is in a cubin.
#[derive(Default)]
pub struct Contents<'c> {
    pub facts: Vec<Fact<'c>>,
    /// The sections that are compared byte by byte.
    pub bytes: Vec<SectionBytes<'c>>,
    /// A bank of literals lacked its function's name.
    pub has_nameless_banks: bool,
}

impl<'c> Contents<'c> {
    /// The names of the functions that have code.
    pub fn functions(&self) -> HashSet<Text<'c>> {
        let code = self.bytes.iter().map(|stored| stored.section).filter(SectionName::is_code);
        code.filter_map(|section| section.owner).collect()
    }
}
