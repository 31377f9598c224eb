//! The small sections that describe the link as a whole.

use super::contents::Contents;
use super::sections::Sections;
use crate::config::Config;
use crate::cubin::note::{self, NEWEST_RELEASE};
use crate::diagnostics::Result;
use crate::input::Storage;
use crate::link::{Linked, compat};

/// Describes relocation type 115 to drivers that predate it: 17 bits at bit 37, then 5 bits at bit 54.
const RELOCATION_ACTIONS: [u8; 16] = [115, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 17, 37, 0, 5, 54];

/// These go before the modules' contents, since our entry is the first of the tool note.
pub fn contents<'l>(
    config: &Config,
    linked: &Linked,
    sections: &Sections,
    host_file: Option<&'l [u8]>,
    storage: &'l Storage,
) -> Result<Contents<'l>> {
    let (program, mut contents) = (&linked.program, Contents::default());
    let mut add = |section, bytes: Vec<u8>| contents.append(section, None, storage.keep(bytes));
    let output_name = config.outputs.cubin.file_name().filter(|_| config.verbose_note).unwrap_or_default();
    add(sections.tool_note, note::tool_note(output_name.as_encoded_bytes(), &config.recorded_options));
    let virtual_sm = program.modules.iter().map(|module| module.virtual_sm).min().unwrap_or(config.arch.sm as u16);
    add(sections.cuda_note, note::cuda_note(virtual_sm, program.release()));
    if let Some(section) = sections.compat {
        add(section, compat::merge(program, &linked.live, config.arch, program.release().min(NEWEST_RELEASE))?);
    }
    if let Some(section) = sections.actions {
        add(section, RELOCATION_ACTIONS.into());
    }
    for section in sections.host.into_iter().flatten() {
        contents.append(section, None, host_file.unwrap_or_default());
    }
    Ok(contents)
}
