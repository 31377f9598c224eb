//! Delivers the link map. With several targets it holds the maps of them all.
//!
//! nvcc may run one link for each target itself, even at once. A shadow's nvcc therefore leaves them a file without a
//! name, in which they gather their maps; each link then writes all that are there.

use std::fs::OpenOptions;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use super::delivery::{Delivery, PendingOutput};
use crate::foundations::containment::memory;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::outcome::OutputKind;
use crate::foundations::sys::files;
use crate::linking::config::{Destination, Outputs};
use crate::linking::output::file::PendingFile;
use crate::linking::output::reports::map::{Map, write_joined};
use crate::tools::shadow::GATHERED_MAPS;

impl Delivery {
    /// Adds one target's map to those that [`Delivery::write_gathered_maps`] will write.
    pub fn gather_map(&mut self, map: &Map, outputs: &Outputs) -> Result<()> {
        let rendered = PendingFile::in_memory("-".as_ref());
        rendered.stream(|out| map.write(outputs.map_as_json, out).and_then(|()| out.write_all(b"\0")))?;
        let bytes = rendered.into_bytes();
        // A vector that grows may briefly hold both its old buffer and one of twice the size.
        memory::check_room(3 * (self.maps.len() + bytes.len()))?;
        self.maps.extend(bytes);
        Ok(())
    }

    /// Takes the maps that were gathered, if any, and writes them joined as the map output.
    pub fn write_gathered_maps(&mut self, outputs: &Outputs) -> Result<()> {
        let gathered = std::mem::take(&mut self.maps);
        let maps: Vec<&[u8]> = gathered.split(|&byte| byte == 0).filter(|map| !map.is_empty()).collect();
        if maps.is_empty() {
            return Ok(());
        }
        self.write_map(outputs, |mut out| write_joined(&maps, outputs.map_as_json, &mut out))
    }

    /// Writes the map of a link of one target, with those of nvcc's other links if they share a file.
    pub fn add_map(&mut self, map: &Map, outputs: &Outputs, is_command: bool) -> Result<()> {
        let is_file = is_command && matches!(outputs.map, Some(Destination::File(_)));
        let shared_file = if is_file { std::env::var_os(GATHERED_MAPS) } else { None };
        let Some(path) = shared_file else {
            return self.write_map(outputs, |mut out| map.write(outputs.map_as_json, &mut out));
        };
        self.gather_map(map, outputs)?;
        let failed = |error: io::Error| Problem::WriteFailed(path.to_string_lossy().into(), error.to_string());
        self.exchange_maps(path.as_ref()).map_err(failed)?;
        self.write_gathered_maps(outputs)
    }

    /// Appends our maps to the shared file at `path`, and takes all that it then holds. The file stays locked.
    fn exchange_maps(&mut self, path: &Path) -> io::Result<()> {
        let file = self.shared_maps.insert(OpenOptions::new().read(true).append(true).open(path)?);
        files::lock(file)?;
        file.write_all(&std::mem::take(&mut self.maps))?;
        file.rewind()?;
        file.read_to_end(&mut self.maps).map(drop)
    }

    /// Has `write` make the map, and adds that to standard output or to the pending files, as `--map` asks.
    fn write_map(&mut self, outputs: &Outputs, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let Some(destination) = &outputs.map else { return Ok(()) };
        let file = match destination {
            Destination::Stdout => PendingFile::in_memory("-".as_ref()),
            Destination::File(name) => self.begin(name)?,
        };
        file.stream(|out| write(out))?;
        match destination {
            Destination::Stdout => {
                let bytes = file.into_bytes();
                memory::check_room(2 * bytes.len())?;
                self.outcome.stdout += &String::from_utf8_lossy(&bytes)
            }
            Destination::File(_) => self.files.push(PendingOutput { kind: OutputKind::Map, file }),
        }
        Ok(())
    }
}
