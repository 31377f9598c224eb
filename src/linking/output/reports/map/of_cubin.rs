//! The map of a whole program that LTO has compiled. No link follows, so it has only what the cubin records.

use foldhash::HashMap;
use object::read::elf::{ElfFile64, ElfSection64};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use super::records::{Constant, Kernel, Kernels, Map, Registers, Shared, Stack, Symbol};
use crate::formats::cubin::{Checked, attribute, elf};
use crate::foundations::diagnostics::demangle;

const FILE: &str = "LTO";

impl<'m> Map<'m> {
    pub fn of_cubin(target: String, cubin: &'m [u8]) -> Checked<Self> {
        let file = ElfFile64::<LE>::parse(cubin)?;
        let contents = |section: ElfSection64<'m, '_, LE>| {
            Some((section.name_bytes().ok()?, (section.size(), section.data().ok()?)))
        };
        let sections: HashMap<&[u8], (u64, &[u8])> = file.sections().filter_map(contents).collect();
        let section = move |prefix: &str, name: &[u8]| sections.get(&*[prefix.as_bytes(), name].concat()).copied();
        let size = |name| section(name, b"").unwrap_or_default().0;
        let mut map = Map {
            constant_bytes: size(".nv.constant3"),
            global_bytes: size(".nv.global") + size(".nv.global.init"),
            ..Map::empty(target)
        };
        let mut kernels = Vec::new();
        for symbol in file.symbols().filter(|symbol| !symbol.is_undefined()) {
            let (name, entry) = (symbol.name_bytes()?, symbol.elf_symbol());
            let home = symbol.section_index().and_then(|index| file.section_by_index(index).ok()?.name().ok());
            let kind = match (entry.st_info.0 & 0xf, home.unwrap_or_default()) {
                (elf::STT_FUNC, _) if entry.st_other.0 & elf::STO_KERNEL != 0 => "kernel",
                (elf::STT_FUNC, _) => "function",
                (elf::STT_OBJECT, ".nv.constant3") => "constant",
                (elf::STT_OBJECT, ".nv.global" | ".nv.global.init") => "global",
                _ => continue,
            };
            if kind == "kernel" {
                kernels.push((symbol.index().0 as u32, name));
                map.kernels.code_sizes.push(symbol.size());
            }
            // A function inside a kernel's code is named `$kernel$function`.
            let demangled = demangle(name.rsplit(|&byte| byte == b'$' && kind == "function").next().unwrap_or(name));
            map.symbols.push(Symbol {
                demangled,
                file: FILE,
                kind,
                name: String::from_utf8_lossy(name),
                size: symbol.size(),
            });
        }
        let records = attribute::records(section(".nv.info", b"").unwrap_or_default().1);
        let needs: HashMap<_, _> = records.map(|record| ((record.code, record.word(0)), record.word(1))).collect();
        map.kernels = Kernels {
            describe: Box::new(move |index| {
                let (symbol, name) = kernels[index];
                let (need, size) =
                    (|code| needs.get(&(code, symbol)).copied(), |prefix| section(prefix, name).unwrap_or_default().0);
                let mut own = attribute::records(section(".nv.info.", name).unwrap_or_default().1);
                let stack = need(attribute::MIN_STACK_SIZE).filter(|&bytes| bytes != u32::MAX);
                Kernel {
                    barriers: own
                        .find(|record| record.code == attribute::NUM_BARRIERS)
                        .map_or(0, |record| record.value().into()),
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
            }),
            ..map.kernels
        };
        Ok(map)
    }
}
