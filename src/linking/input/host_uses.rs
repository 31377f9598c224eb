//! What the host program uses of the device code, as far as that is known.

use super::{Storage, Unit};
use crate::linking::config::Config;

/// Patterns for kernels and variables. Kernels that match none may be removed.
pub struct HostUses<'a> {
    pub kernels: Vec<&'a [u8]>,
    pub variables: Vec<&'a [u8]>,
    /// nvlink has them as `--kernels-used` gives them. It makes such a list itself for the optimiser of a whole
    /// program.
    pub is_list: bool,
}

impl<'a> HostUses<'a> {
    /// What the host objects record, or else what the options name. `None` if the host may use anything.
    pub fn new(config: &Config, storage: &'a Storage, units: &[Unit<'a>]) -> Option<Self> {
        if config.use_host_info { Self::recorded(units) } else { Self::named(config, storage) }
    }

    /// The uses that the host objects record. `None` if some host code is unaccounted for, or if none names a kernel,
    /// as in a library.
    fn recorded(units: &[Unit<'a>]) -> Option<Self> {
        let kernels: Vec<_> = units.iter().flat_map(|unit| unit.host_kernels.iter().copied()).collect();
        let variables = units.iter().flat_map(|unit| unit.host_variables.iter().copied()).collect();
        // libcudadevrt names kernels of its own, which says nothing about the program.
        let names_a_kernel = units.iter().any(|unit| !unit.is_runtime && !unit.host_kernels.is_empty());
        if !names_a_kernel || units.iter().any(|unit| unit.hides_host_references) {
            return None;
        }
        Some(HostUses { kernels, variables, is_list: false })
    }

    /// The uses that `--kernels-used` and `--variables-used` name, if any. They give parts of symbols.
    fn named(config: &Config, storage: &'a Storage) -> Option<Self> {
        let containing = |parts: &[Vec<u8>]| -> Vec<_> {
            parts.iter().map(|part| storage.keep([b"*", part.as_slice(), b"*"].concat())).collect()
        };
        let (kernels, variables) = (containing(&config.kernels_used), containing(&config.variables_used));
        if kernels.is_empty() && variables.is_empty() {
            return None;
        }
        Some(HostUses { kernels, variables, is_list: true })
    }
}
