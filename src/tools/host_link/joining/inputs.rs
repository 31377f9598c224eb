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
    /// `None` if some module could not be looked into.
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

/// `has_runtime` says that libcudadevrt's module comes from its archive. With `keeps_own`, the inputs name all the
/// kernels and variables of the objects' own modules, so that a link keeps those and still drops the copies' kernels.
pub fn inputs(
    process: &Process,
    decision: &Decision,
    outlines: &Outlines,
    has_runtime: bool,
    keeps_own: bool,
    machine: &Machine,
) -> Result<Vec<LibraryInput>> {
    let mut linked = HashSet::from_iter(process.members_of(OWN).iter().map(|member| member.id));
    let mut inputs = Vec::new();
    let mut add = |name: String, member: Option<&Member>, uses: Option<&HostUses>, is_copy| -> Result<()> {
        inputs.push(LibraryInput { name, bytes: object(member, uses, machine)?, is_copy });
        Ok(())
    };
    let name = |member: &Member| format!("{}:{}", member.held.file.name, source_name(member.id));
    let nothing = HostUses::default();
    for side in decision.joined_sides() {
        let mut whole = process.members_of(side).iter().filter(|member| !member.held.module.is_copy);
        let mut next = || whole.find(|member| (member.is_users() || !has_runtime) && linked.insert(member.id));
        // A later build of the library may use more of its device code, and must not need this file linked again.
        let (first, uses) = (next(), HostUses::everything(process.members_of(side), outlines));
        if first.is_some() || process.callers(side).next().is_some() {
            add(first.map_or_else(|| process.name_of(side).into(), name), first, uses.as_ref(), false)?;
        }
        while let Some(member) = next() {
            // Nothing tells which of libcudadevrt's kernels its host code launches.
            add(name(member), Some(member), if member.is_users() { Some(&nothing) } else { None }, false)?;
        }
    }
    let own =
        if keeps_own { HostUses::everything(process.members_of(OWN), outlines) } else { Some(HostUses::default()) };
    for (at, copied) in decision.copied.iter().enumerate() {
        let member = &process.members[copied.member];
        add(name(member), Some(member), if at == 0 { own.as_ref() } else { Some(&nothing) }, true)?;
    }
    Ok(inputs)
}

/// Without `uses`, a link of the object keeps every kernel.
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
    object.add_elf_gnu_property_u32(machine.protection.0, machine.protection.1);
    object.write().map_err(|error| Problem::Internal(error.to_string()).into())
}
