//! The small sections that describe the link as a whole.

use super::contents::Contents;
use super::sections::Sections;
use crate::formats::cubin::note;
use crate::foundations::sys::text;
use crate::linking::config::Config;
use crate::linking::dialect::Header;
use crate::linking::input::Storage;
use crate::linking::link::{Linked, compat};

/// Describes relocation type 115 to drivers that predate it: 17 bits at bit 37, then 5 bits at bit 54.
const RELOCATION_ACTIONS: [u8; 16] = [115, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 17, 37, 0, 5, 54];

/// Makes the contents of the notes, `.nv.compat`, `.nv.rel.action` and `.nv.host`. They go before the modules', since
/// our entry is the first of the tool note.
pub fn contents<'l>(
    config: &Config,
    linked: &Linked,
    sections: &Sections,
    nv_host_file: Option<&'l [u8]>,
    storage: &'l Storage,
) -> Contents<'l> {
    let dialect = &linked.dialect;
    let mut contents = Contents::default();
    let mut add = |section, bytes: Vec<u8>| contents.append(section, None, storage.keep(bytes));
    if let Some(notes) = &sections.notes {
        let output_name = match &config.outputs.cubin {
            Some(path) if config.verbose_note => path.file_name().unwrap_or_default(),
            _ => Default::default(),
        };
        let has_version_note = dialect.header == Header::VersionNote;
        let name = &text::for_nvidia(output_name.as_encoded_bytes());
        let options = &config.recorded_options;
        add(notes.tools, note::tool_note(dialect.release, has_version_note, name, options));
        let sm = if dialect.note_names_real_target { dialect.arch.sm as u16 } else { linked.virtual_sm() };
        add(notes.cuda, if has_version_note { note::version_note(sm) } else { note::info_note(sm, dialect.release) });
    }
    if let Some(section) = sections.compat {
        add(section, compat::merge(linked));
    }
    if let Some(section) = sections.actions {
        add(section, RELOCATION_ACTIONS.into());
    }
    for section in sections.nv_host.into_values().flatten() {
        contents.append(section, None, nv_host_file.unwrap_or_default());
    }
    contents
}
