//! Puts each module that a link takes from a library back into an object, as nvcc had made it but without host code.
//! The device link then reads it like any other, and so can nvlink for `NVLINK_RS_REFERENCE`.

use foldhash::HashSet;
use object::write::{Object, Symbol, SymbolSection};
use object::{BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope};

use crate::foundations::diagnostics::{Problem, Result};
use crate::linking::output::host_object::Machine;
use crate::linking::uses::ItemKind;
use crate::tools::host_files::file::source_name;
use crate::tools::libraries::{Decision, Member, OWN, Outlines, Process};

/// The hidden symbols of a copied module, before its id.
pub const COPIED_FATBIN: &str = "__nvlink_rs_fatbin";
pub const COPIED_ID: &str = "__nvlink_rs_id";

pub struct LibraryInput {
    /// `LIBRARY:SOURCE`, as a member of an archive is named.
    pub name: String,
    pub bytes: Vec<u8>,
    /// It goes into the output too, since the driver may have to link it again for a later GPU.
    pub is_copy: bool,
}

/// What host code may use. A link drops the other kernels.
#[derive(Default)]
struct HostUses<'u> {
    kernels: Vec<&'u [u8]>,
    variables: Vec<&'u [u8]>,
}

impl<'u> HostUses<'u> {
    /// All the kernels and variables of these modules. `None` if some module could not be looked into.
    fn everything(members: &[Member], outlines: &'u Outlines) -> Option<Self> {
        let mut uses = HostUses::default();
        for member in members.iter().filter(|member| member.is_users() && !member.held.module.is_copy) {
            if !outlines.is_known(member) {
                return None;
            }
            uses.kernels.extend(outlines.of(member).defined(ItemKind::Kernel));
            uses.variables.extend(outlines.of(member).defined(ItemKind::Variable));
        }
        Some(uses)
    }
}

/// What decides which objects a device link gets for its libraries.
pub struct LibraryInputs<'r, 'l, 'a> {
    pub process: &'r Process<'l, 'a>,
    pub decision: &'r Decision,
    pub outlines: &'r Outlines,
    /// libcudadevrt's module comes from its archive.
    pub has_runtime: bool,
    /// The inputs are to name all the kernels and variables of the objects' own modules, so that a link keeps those and
    /// still drops the copies' kernels.
    pub keeps_own: bool,
    pub machine: &'r Machine,
}

fn name_of(member: &Member) -> String {
    format!("{}:{}", member.held.file.name, source_name(member.id))
}

impl<'a> LibraryInputs<'_, '_, 'a> {
    /// An object for each module of the joined libraries, and then for each copied one.
    pub fn make(&self) -> Result<Vec<LibraryInput>> {
        let mut linked = HashSet::from_iter(self.process.members_of(OWN).iter().map(|member| member.id));
        let mut inputs = Vec::new();
        for side in self.decision.joined_sides() {
            inputs.extend(self.of_joined(side, &mut linked)?);
        }
        inputs.extend(self.of_copied()?);
        Ok(inputs)
    }

    /// Makes an object for each whole module of a joined side that is not yet in `linked`, and adds its id there. The
    /// first object also names all kernels and variables of the side as used. If the side has no new module but calls a
    /// link, one object holds those names alone.
    fn of_joined(&self, side: usize, linked: &mut HashSet<&'a [u8]>) -> Result<Vec<LibraryInput>> {
        let mut new = Vec::new();
        for member in self.process.members_of(side) {
            let comes_from_archive = !member.is_users() && self.has_runtime;
            if !member.held.module.is_copy && !comes_from_archive && linked.insert(member.id) {
                new.push(member);
            }
        }
        let mut inputs = Vec::new();
        let first = new.first().copied();
        if first.is_some() || self.process.callers(side).next().is_some() {
            // A later build of the library may use more of its device code, and must not need this file linked again.
            let uses = HostUses::everything(self.process.members_of(side), self.outlines);
            let name = first.map_or_else(|| self.process.name_of(side).into(), name_of);
            inputs.push(LibraryInput { name, bytes: object(first, uses.as_ref(), self.machine)?, is_copy: false });
        }
        for &member in new.iter().skip(1) {
            // Nothing tells which of libcudadevrt's kernels its host code launches.
            let uses = if member.is_users() { Some(HostUses::default()) } else { None };
            let bytes = object(Some(member), uses.as_ref(), self.machine)?;
            inputs.push(LibraryInput { name: name_of(member), bytes, is_copy: false });
        }
        Ok(inputs)
    }

    /// The objects for the copied modules. The first names what the host uses of the objects' own modules.
    fn of_copied(&self) -> Result<Vec<LibraryInput>> {
        let mut inputs = Vec::new();
        for (at, copied) in self.decision.copied.iter().enumerate() {
            let uses = if at == 0 && self.keeps_own {
                HostUses::everything(self.process.members_of(OWN), self.outlines)
            } else {
                Some(HostUses::default())
            };
            let member = &self.process.members[copied.member];
            let bytes = object(Some(member), uses.as_ref(), self.machine)?;
            inputs.push(LibraryInput { name: name_of(member), bytes, is_copy: true });
        }
        Ok(inputs)
    }
}

/// An object with a module's fatbin and id, and with the record of what the host `uses`. Without that record, a link of
/// the object keeps every kernel.
fn object(member: Option<&Member>, uses: Option<&HostUses>, machine: &Machine) -> Result<Vec<u8>> {
    let mut object = Object::new(BinaryFormat::Elf, machine.architecture, Endianness::Little);
    let mut add = |name: &str, bytes: &[u8], align, symbol: Option<Vec<u8>>| {
        let section = object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
        object.append_section_data(section, bytes, align);
        if let Some(name) = symbol {
            object.add_symbol(Symbol {
                name,
                value: 0,
                size: bytes.len() as u64,
                kind: SymbolKind::Data,
                scope: SymbolScope::Linkage,
                weak: false,
                section: SymbolSection::Section(section),
                flags: SymbolFlags::None,
            });
        }
    };
    if let Some(Member { held, id, .. }) = member {
        add("__nv_module_id", &[id, &b"\0"[..]].concat(), 1, Some([COPIED_ID.as_bytes(), id].concat()));
        add("__nv_relfatbin", held.module.fatbin, 8, Some([COPIED_FATBIN.as_bytes(), id].concat()));
    }
    if let Some(uses) = uses {
        for (name, list) in [(".nvHRKE", &uses.kernels), (".nvHRDE", &uses.variables)] {
            add(name, &[&list.join(&0)[..], b"\0"].concat(), 1, None);
        }
    }
    // nvlink passes over an object without this section, and refuses one that has it but no fatbin.
    if member.is_some() {
        object.add_section(Vec::new(), b".nvFatBinSegment".into(), SectionKind::Data);
    }
    object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
    machine.declare_protection(&mut object);
    object.write().map_err(|error| Problem::Internal(error.to_string()).into())
}
