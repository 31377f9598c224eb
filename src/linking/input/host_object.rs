//! The sections that nvcc puts in a host object, be it ELF or COFF.

use crate::formats::cubin::Checked;

/// The prefix of the function that a module calls at start-up, and that a device link defines.
pub const REGISTER_PREFIX: &str = "__cudaRegisterLinkedBinary";

#[derive(Default)]
pub struct HostObject<'b> {
    /// Relocatable device code.
    pub fatbins: Vec<&'b [u8]>,
    /// Device code compiled without `-rdc`, which takes no part in a link.
    pub whole_program_fatbins: Vec<&'b [u8]>,
    pub module_ids: Vec<&'b [u8]>,
    /// In the object that a device link makes: the modules that it linked and registers.
    pub covered_ids: Vec<&'b [u8]>,
    /// Patterns for the kernels and the variables that host code names.
    pub kernels: Vec<&'b [u8]>,
    pub variables: Vec<&'b [u8]>,
    /// It has the record by which host code finds a fatbin.
    pub has_wrapper: bool,
    /// Whether the compiler recorded those references at all.
    pub has_references: bool,
    /// gcc's own table of the symbols, in an object that was compiled with `-flto`.
    pub lto_symbols: &'b [u8],
}

impl<'b> HostObject<'b> {
    /// Takes note of a section if it is one that we read. Only then is `data` called.
    pub(super) fn add_section(&mut self, name: &[u8], data: impl Fn() -> Checked<&'b [u8]>) -> Checked<()> {
        let strings = || data().map(|data| data.split(|&byte| byte == 0).filter(|text| !text.is_empty()));
        match name {
            b"__nv_relfatbin" => self.fatbins.push(data()?),
            b".nvFatBinSegment" => self.has_wrapper = true,
            b".nv_fatbin" => self.whole_program_fatbins.push(data()?),
            b"__nv_module_id" => {
                for id in strings()? {
                    match id.strip_prefix(b"def ") {
                        Some(covered) => self.covered_ids.push(covered),
                        None => self.module_ids.push(id),
                    }
                }
            }
            // The host's references to kernels, device variables or constants, with internal or external linkage.
            [b'.', b'n', b'v', b'H', b'R', kind @ (b'K' | b'D' | b'C'), b'I' | b'E'] => {
                self.has_references = true;
                let patterns = if *kind == b'K' { &mut self.kernels } else { &mut self.variables };
                patterns.extend(strings()?);
            }
            name if name.starts_with(b".gnu.lto_.symtab") => self.lto_symbols = data()?,
            _ => {}
        }
        Ok(())
    }

    /// Whether the object has device code, but gcc's `-flto` has left no section with it.
    pub fn is_hidden_by_lto(&self) -> bool {
        self.fatbins.is_empty() && memchr::memmem::find(self.lto_symbols, REGISTER_PREFIX.as_bytes()).is_some()
    }
}
