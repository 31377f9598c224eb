//! Turns a finished link into a [`CubinPlan`]: a plan of the cubin, with the size and place of every section.
//! Code and data are copied, and the tables are made, only as the file is written.

mod attributes;
mod calls;
mod content_writer;
mod contents;
mod executable;
mod file_kind;
mod function_sections;
mod headers;
mod names;
mod notes;
mod numbering;
mod pieces;
mod placement;
mod relocatable;
mod section;
mod sections;
mod symbol_table;
mod symbols;

pub use executable::Executable;
pub use file_kind::FileKind;
pub use relocatable::Relocatable;

use super::canvas::{Canvas, Render, Scratch};
use crate::formats::cubin::Plane;
use crate::formats::cubin::elf::SYMBOL_SIZE;
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::workers::Workers;
use crate::linking::config::Config;
use crate::linking::input::Arena;
use crate::linking::link::ids::{Id, ModuleId, SectionId};
use crate::linking::link::program::Program;
use crate::linking::link::{Linked, history};
use attributes::AttributeWriter;
use calls::Calls;
use content_writer::ContentWriter;
use names::{Names, Speller};
use pieces::{Batch, Pieces};
use placement::Placement;
use section::Info;
use sections::Sections;
use symbols::{Count, Symbols};

const MODULES_PER_THREAD: usize = 16;
/// A few modules with this much in them are worth threads too.
const LARGE_CONTENTS: usize = 4 << 20;
const MAX_SYMBOLS: usize = 1 << 24;
const MAX_FILE_SIZE: u64 = 1 << 36;

/// What can be written independently of the rest.
enum WriteTask {
    Headers,
    SectionNames,
    SymbolNames,
    Symbols(Plane),
    Calls,
    Pieces(Batch),
}

pub struct CubinPlan<'l, 'a> {
    file_kind: &'l dyn FileKind,
    linked: &'l Linked<'a>,
    sections: Sections<'a>,
    symbols: Symbols<'l, 'a>,
    calls: Calls,
    pieces: Pieces<'l>,
    placement: Placement,
    names: Names<'l, 'a>,
    tasks: Vec<WriteTask>,
}

impl<'l, 'a> CubinPlan<'l, 'a> {
    /// Plans the cubin: it chooses the sections and symbols, works out their contents and names, and places them.
    pub fn new(
        config: &'l Config,
        file_kind: &'l dyn FileKind,
        linked: &'l Linked<'a>,
        nv_host_file: Option<&'l [u8]>,
        arena: &Arena<'l>,
        workers: &Workers,
    ) -> Result<Self> {
        let program = &linked.program;
        let mut sections = Sections::new(file_kind, linked, nv_host_file.is_some());
        let ((symbols, speller), (events, is_wide)) = workers.join(
            program.is_large(),
            || (numbering::number(config, file_kind, linked, &sections), Speller::new(program)),
            || (history::replay(config, linked), sections::is_wide_before_removal(linked)),
        );
        if symbols.entries.len() > MAX_SYMBOLS {
            return Err(Problem::Limit("The output would have more than 2^24 symbols".into()).into());
        }
        let write_module = |(relocated, out): &mut (_, _), index| {
            let writer = ContentWriter {
                config,
                file_kind,
                linked,
                sections: &sections,
                symbols: &symbols,
                relocated,
                arena,
                out,
            };
            writer.write_module(ModuleId::new(index))
        };
        let mut contents = workers.map(program.modules.len(), modules_per_thread(program), write_module)?;
        let mut program_wide = notes::contents(config, linked, &sections, nv_host_file, arena.storage);
        let attributes = AttributeWriter { is_executable: file_kind.is_executable(), linked, symbols: &symbols };
        let stack_sizes = arena.storage.keep(attributes.stack_sizes());
        for section in sections.attributes.into_values().flatten() {
            program_wide.prepend(section, None, stack_sizes);
        }
        contents.insert(0, program_wide);
        let mut pieces = Pieces::new(contents, &mut sections);
        sections.add_wide_tables(&linked.dialect, is_wide);

        let mut names = names::assign(&sections, &symbols, speller, &events);
        drop(events);
        let calls = Calls::new(file_kind, &symbols, |signature| names.intern(signature, &sections));
        size_tables(&mut sections, &symbols, &calls, &names);
        let placement = Placement::new(file_kind, linked, &sections, &names);
        let largest_table = names.section_table.size.max(names.symbol_table.size);
        if placement.trailer.section_headers > MAX_FILE_SIZE || largest_table > u32::MAX.into() {
            return Err(Problem::Limit("The output would be larger than 64 GiB, or its names than 4 GiB".into()).into());
        }
        let tasks = schedule(pieces.arrange(&sections, &placement));
        Ok(CubinPlan { file_kind, linked, sections, symbols, calls, pieces, placement, names, tasks })
    }

    /// Moves `canvas` to the start of `section`.
    fn enter<'s, 'c>(&self, section: SectionId, canvas: &'s mut Canvas<'c>) -> &'s mut Canvas<'c> {
        canvas.move_to(self.placement.offsets[section]);
        canvas
    }
}

/// How many modules are worth a thread: fewer if their sections are large in all.
fn modules_per_thread(program: &Program) -> usize {
    let mut total = 0;
    for section in program.modules.iter().flat_map(|module| &module.sections) {
        total += section.data.len();
        if total >= LARGE_CONTENTS {
            return MODULES_PER_THREAD / 4;
        }
    }
    MODULES_PER_THREAD
}

/// Sizes the sections that have no pieces, and marks them as generated. Each symbol table also gets its count of local
/// symbols.
fn size_tables(sections: &mut Sections, symbols: &Symbols, calls: &Calls, names: &Names) {
    let mut generate = |id: SectionId, size| {
        sections.all[id].is_generated = true;
        sections.all[id].extent.size = size;
    };
    generate(sections.section_names, names.section_table.size);
    generate(sections.strings, names.symbol_table.size);
    for (plane, Count { all: count, .. }) in symbols.counts {
        let sizes = [
            (sections.symbol_tables, count * SYMBOL_SIZE),
            (sections.wide_tables, count * size_of::<u32>()),
            (sections.call_graph, calls.graph.len()),
            (sections.prototypes, calls.prototypes.len()),
        ];
        for (twins, size) in sizes {
            if let Some(section) = twins[plane] {
                generate(section, size as u64);
            }
        }
    }
    for (plane, Count { locals, .. }) in symbols.counts {
        if let Some(table) = sections.symbol_tables[plane] {
            sections.all[table].info = Info::Number(locals);
        }
    }
}

/// Lists the tasks of writing. Tables take long to make and pieces long to write, so they are spread among each other.
fn schedule(batches: Vec<Batch>) -> Vec<WriteTask> {
    let symbols = [Plane::Machine, Plane::Mercury].map(WriteTask::Symbols);
    let tables: Vec<_> = symbols
        .into_iter()
        .chain([WriteTask::Headers, WriteTask::SectionNames, WriteTask::SymbolNames, WriteTask::Calls])
        .collect();
    let share = batches.len() / (tables.len() + 1);
    let mut batches = batches.into_iter().map(WriteTask::Pieces);
    let mut tasks = Vec::new();
    for table in tables {
        tasks.push(table);
        tasks.extend(batches.by_ref().take(share));
    }
    tasks.extend(batches);
    tasks
}

impl Render for CubinPlan<'_, '_> {
    fn size(&self) -> u64 {
        self.placement.file_size()
    }

    fn part_count(&self) -> usize {
        self.tasks.len()
    }

    fn render(&self, part: usize, canvas: &mut Canvas, scratch: &mut Scratch) -> Result<()> {
        let sections = &self.sections;
        let Names { section_table, symbol_table, speller, .. } = &self.names;
        match &self.tasks[part] {
            WriteTask::Headers => self.write_headers(canvas),
            WriteTask::SectionNames => {
                section_table.write(speller, sections, self.enter(sections.section_names, canvas))
            }
            WriteTask::SymbolNames => symbol_table.write(speller, sections, self.enter(sections.strings, canvas)),
            WriteTask::Symbols(plane) => self.write_symbols(*plane, canvas),
            WriteTask::Calls => {
                let tables = [(sections.call_graph, &self.calls.graph), (sections.prototypes, &self.calls.prototypes)];
                for (twins, bytes) in tables {
                    for section in twins.into_values().flatten() {
                        self.enter(section, canvas).put_patched(bytes, []);
                    }
                }
            }
            WriteTask::Pieces(batch) => return self.pieces.render(batch, sections, &self.placement, canvas, scratch),
        }
        Ok(())
    }
}
