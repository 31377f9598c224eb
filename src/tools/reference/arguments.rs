//! The command line on which nvlink makes the same link.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::scratch;
use crate::foundations::diagnostics::Result;
use crate::linking::config::Config;
use crate::linking::input::{InputKind, MemoryInput, memory};

pub struct Arguments<'c> {
    pub config: &'c Config,
    pub memory: &'c [MemoryInput<'c>],
    pub nvlink: &'c Path,
    pub avoids_fusing: bool,
}

fn joined(option: &str, path: &Path) -> OsString {
    OsString::from_iter([option.as_ref(), path.as_os_str()])
}

impl Arguments<'_> {
    /// The options as they were typed, with what `--targets` and `--host-link` imply, and every output in `folder`.
    pub fn words(&self, folder: &Path) -> Result<Vec<OsString>> {
        let config = self.config;
        let mut words = config.nvlink_arguments.clone();
        words.push(format!("--arch={}", config.target_name()).into());
        if !self.memory.is_empty() {
            words.extend(self.implied_options().into_iter().map(OsString::from));
        }
        if self.avoids_fusing {
            words.push("-Xnvvm=-fma=0".into());
        }
        if config.compile.lto && config.compile.nvvm_path.is_none() {
            words.push(joined("-nvvmpath=", &self.nvlink.with_file_name("../nvvm")));
        }
        if config.inputs.skips_covered_modules {
            words.push(joined("--register-link-binaries=", &folder.join("modules.c")));
        }
        words.extend(self.input_files(folder)?);
        Ok(words)
    }

    /// The options for the settings that a link of inputs in memory has, though nobody has typed them.
    fn implied_options(&self) -> Vec<&'static str> {
        let config = self.config;
        let mut options = Vec::new();
        if config.compile.lto {
            options.push("-dlto");
        }
        if config.debug_requested {
            options.push("-g");
        }
        if config.inputs.keep_system_libraries {
            options.push("--keep-system-libraries");
        }
        let names_what_is_used = !config.kernels_used.is_empty() || !config.variables_used.is_empty();
        if !config.use_host_info && !names_what_is_used {
            options.push("--ignore-host-info");
        }
        options
    }

    /// The path of each input. Those that are in memory are saved in `folder` first.
    fn input_files(&self, folder: &Path) -> Result<Vec<OsString>> {
        let mut files = Vec::new();
        for (at, input) in memory::arrange(&self.config.inputs.files, self.memory).into_iter().enumerate() {
            let Some(MemoryInput { bytes, kind, .. }) = input.held.map(|held| held.input) else {
                files.push(input.path.into());
                continue;
            };
            // nvlink knows a file's kind by its extension.
            let kind = kind.or(InputKind::of_contents(bytes)).or(InputKind::of_name(input.path));
            let extension = kind.map_or("o", InputKind::extension);
            let name = Path::new(input.path.file_name().unwrap_or(OsStr::new("input"))).with_extension(extension);
            files.push(scratch::save(&folder.join(at.to_string()), name, bytes)?.into());
        }
        Ok(files)
    }
}
