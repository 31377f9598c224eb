//! The map of a whole program that LTO has compiled. No link follows, so it has only what the cubin records.

use foldhash::HashMap;
use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use super::records::{Constant, Kernel, Map, Registers, Shared, Stack, Symbol};
use crate::formats::cubin::{Checked, attribute, elf};
use crate::foundations::diagnostics::demangle;

const FILE: &str = "LTO";

/// The values in `.nv.info`, by the attribute's code and the symbol's index.
type Needs = HashMap<(u8, u32), u32>;

#[derive(Clone, Copy)]
struct KernelSymbol<'m> {
    index: u32,
    name: &'m [u8],
}

#[derive(Clone, Copy, Default)]
struct Section<'m> {
    size: u64,
    data: &'m [u8],
}

/// A cubin's sections by name. A missing one counts as empty.
struct Sections<'m>(HashMap<&'m [u8], Section<'m>>);

impl<'m> Sections<'m> {
    fn of(file: &ElfFile64<'m, LE>) -> Self {
        let mut sections = HashMap::default();
        for section in file.sections() {
            if let Ok(name) = section.name_bytes()
                && let Ok(data) = section.data()
            {
                sections.insert(name, Section { size: section.size(), data });
            }
        }
        Sections(sections)
    }

    /// The section whose name is `prefix` followed by `name`.
    fn get(&self, prefix: &str, name: &[u8]) -> Section<'m> {
        self.0.get(&*[prefix.as_bytes(), name].concat()).copied().unwrap_or_default()
    }

    fn size(&self, prefix: &str, name: &[u8]) -> u64 {
        self.get(prefix, name).size
    }

    fn attributes(&self, prefix: &str, name: &[u8]) -> impl Iterator<Item = attribute::Attribute<'m>> + use<'m> {
        attribute::records(self.get(prefix, name).data)
    }
}

impl<'m> Map<'m> {
    /// Makes the map of a finished cubin from its symbols, its sections and its attributes.
    pub fn of_cubin(target: String, cubin: &'m [u8]) -> Checked<Self> {
        let file = ElfFile64::<LE>::parse(cubin)?;
        let sections = Sections::of(&file);
        let mut map = Map {
            constant_bytes: sections.size(".nv.constant3", b""),
            global_bytes: sections.size(".nv.global", b"") + sections.size(".nv.global.init", b""),
            ..Map::empty(target)
        };
        let mut kernels = Vec::new();
        for symbol in file.symbols().filter(|symbol| !symbol.is_undefined()) {
            let name = symbol.name_bytes()?;
            let entry = symbol.elf_symbol();
            let home = symbol.section_index().and_then(|index| file.section_by_index(index).ok()?.name().ok());
            let kind = match (entry.st_type().0, home.unwrap_or_default()) {
                (elf::STT_FUNC, _) if entry.st_other.0 & elf::STO_KERNEL != 0 => "kernel",
                (elf::STT_FUNC, _) => "function",
                (elf::STT_OBJECT, ".nv.constant3") => "constant",
                (elf::STT_OBJECT, ".nv.global" | ".nv.global.init") => "global",
                _ => continue,
            };
            if kind == "kernel" {
                kernels.push(KernelSymbol { index: symbol.index().0 as u32, name });
                map.kernels.code_sizes.push(symbol.size());
            }
            // A function inside a kernel's code is named `$kernel$function`.
            let own_name =
                if kind == "function" { name.rsplit(|&byte| byte == b'$').next().unwrap_or(name) } else { name };
            let demangled = demangle(own_name);
            map.symbols.push(Symbol {
                demangled,
                file: FILE,
                kind,
                name: String::from_utf8_lossy(name),
                size: symbol.size(),
            });
        }
        let records = sections.attributes(".nv.info", b"");
        let needs: Needs = records.map(|record| ((record.code, record.word(0)), record.word(1))).collect();
        map.kernels.describe = Box::new(move |index| kernel(&sections, &needs, kernels[index]));
        Ok(map)
    }
}

/// Describes a kernel from the cubin's sections and attributes.
fn kernel<'m>(sections: &Sections, needs: &Needs, KernelSymbol { index, name }: KernelSymbol<'m>) -> Kernel<'m> {
    let need = |code| needs.get(&(code, index)).copied();
    let size = |prefix| sections.size(prefix, name);
    let barriers = sections.attributes(".nv.info.", name).find(|record| record.code == attribute::NUM_BARRIERS);
    let stack = need(attribute::MIN_STACK_SIZE).filter(|&bytes| bytes != u32::MAX);
    Kernel {
        barriers: barriers.map_or(0, |record| record.value().into()),
        constant: Constant {
            functions: Vec::new(),
            literals: size(".nv.constant2."),
            parameters: size(".nv.constant0."),
        },
        demangled: demangle(name),
        file: FILE,
        name: String::from_utf8_lossy(name),
        registers: Registers { count: need(attribute::REGCOUNT).unwrap_or(0).into(), set_by: None },
        shared: Shared { bytes: size(".nv.shared."), ..Shared::default() },
        stack: Stack { bytes: stack.map(u64::from), chain_is_whole: true, ..Stack::default() },
    }
}
