//! Turns a finished link into an [`Image`]: a plan of the cubin, with the size and place of every section.
//! Code and data are copied, and the tables are made, only as the file is written.

mod attributes;
mod calls;
mod content_writer;
mod contents;
mod function_sections;
mod headers;
mod notes;
mod numbering;
mod pieces;
mod placement;
mod section;
mod sections;
mod strings;
mod symbol_table;
mod symbols;

use super::canvas::{Canvas, Render, Scratch};
use crate::config::Config;
use crate::cubin::Plane;
use crate::cubin::elf::SYMBOL_SIZE;
use crate::diagnostics::{Problem, Result};
use crate::input::Arena;
use crate::link::Linked;
use crate::link::ids::{Id, ModuleId, SectionId, Table};
use crate::workers::Workers;
use calls::Calls;
use content_writer::ContentWriter;
use pieces::{Batch, Pieces};
use placement::Placement;
use section::{Info, Name};
use sections::Sections;
use strings::Strings;
use symbols::Symbols;

const MODULES_PER_THREAD: usize = 16;
const MAX_SYMBOLS: usize = 1 << 24;
const MAX_FILE_SIZE: u64 = 1 << 36;

/// What can be written independently of the rest.
enum Job {
    Headers,
    SectionNames,
    SymbolNames,
    Symbols(Plane),
    Calls,
    Pieces(Batch),
}

pub struct Image<'l, 'a> {
    config: &'l Config,
    linked: &'l Linked<'a>,
    sections: Sections<'a>,
    symbols: Symbols<'l, 'a>,
    calls: Calls<'a>,
    pieces: Pieces<'l>,
    placement: Placement,
    /// The offsets in the string tables; for symbols, in each plane.
    section_names: Table<SectionId, u32>,
    symbol_names: Vec<[u32; 2]>,
    jobs: Vec<Job>,
}

impl<'l, 'a> Image<'l, 'a> {
    pub fn new(
        config: &'l Config,
        linked: &'l Linked<'a>,
        host_file: Option<&'l [u8]>,
        arena: &Arena<'l>,
        workers: &Workers,
    ) -> Result<Self> {
        let program = &linked.program;
        let mut sections = Sections::new(config, linked, host_file.is_some());
        let symbols = numbering::number(config, linked, &sections);
        if symbols.entries.len() > MAX_SYMBOLS {
            return Err(Problem::Limit("The output would have more than 2^24 symbols".into()).into());
        }
        let mut contents = workers.map(program.modules.len(), MODULES_PER_THREAD, |(relocated, out), index| {
            let writer =
                ContentWriter { config, linked, sections: &sections, symbols: &symbols, relocated, arena, out };
            writer.module(ModuleId::new(index))
        })?;
        contents.insert(0, notes::contents(config, linked, &sections, host_file, arena.storage)?);
        let mut pieces = Pieces::new(contents, &mut sections);
        sections.add_wide_tables(linked);

        let (mut section_strings, mut strings) = (Strings::new(None), Strings::new(None));
        let section_names = section_strings.add_section_names(&sections);
        let symbol_names = strings.add_symbol_names(program, &sections, &symbols);
        let calls = Calls::new(config, linked, &symbols, &mut strings);
        size_tables(&mut sections, &symbols, &calls, [section_strings.size, strings.size]);
        let placement = Placement::new(config, &sections);
        if placement.section_headers > MAX_FILE_SIZE || section_strings.size.max(strings.size) > u32::MAX.into() {
            return Err(Problem::Limit("The output would be larger than 64 GiB, or its names than 4 GiB".into()).into());
        }
        let jobs = schedule(pieces.arrange(&sections, &placement));
        Ok(Image { config, linked, sections, symbols, calls, pieces, placement, section_names, symbol_names, jobs })
    }

    /// Goes on at the start of `section`.
    fn enter<'s, 'c>(&self, section: SectionId, canvas: &'s mut Canvas<'c>) -> &'s mut Canvas<'c> {
        canvas.move_to(self.placement.offsets[section]);
        canvas
    }
}

/// Sizes the sections that have no pieces.
fn size_tables(sections: &mut Sections, symbols: &Symbols, calls: &Calls, [section_names, strings]: [u64; 2]) {
    let mut generate =
        |id: SectionId, size| (sections.all[id].is_generated, sections.all[id].extent.size) = (true, size);
    generate(sections.section_names, section_names);
    generate(sections.strings, strings);
    for (plane, (count, _)) in symbols.counts.into_iter().enumerate() {
        let sizes = [
            (sections.symbol_tables, count * SYMBOL_SIZE),
            (sections.wide_tables, count * size_of::<u32>()),
            (sections.call_graph, calls.graph.len()),
            (sections.prototypes, calls.prototypes.len()),
        ];
        for (twins, size) in sizes {
            twins[plane].into_iter().for_each(|section| generate(section, size as u64));
        }
    }
    for (plane, (_, locals)) in symbols.counts.into_iter().enumerate() {
        if let Some(table) = sections.symbol_tables[plane] {
            sections.all[table].info = Info::Number(locals);
        }
    }
}

/// Tables take long to make and pieces long to write, so they are spread among each other.
fn schedule(batches: Vec<Batch>) -> Vec<Job> {
    let symbols = [Plane::Machine, Plane::Mercury].map(Job::Symbols);
    let tables: Vec<_> =
        symbols.into_iter().chain([Job::Headers, Job::SectionNames, Job::SymbolNames, Job::Calls]).collect();
    let share = batches.len() / (tables.len() + 1);
    let (mut batches, mut jobs) = (batches.into_iter().map(Job::Pieces), Vec::new());
    for table in tables {
        jobs.push(table);
        jobs.extend(batches.by_ref().take(share));
    }
    jobs.extend(batches);
    jobs
}

impl Render for Image<'_, '_> {
    fn size(&self) -> u64 {
        self.placement.file_size()
    }

    fn part_count(&self) -> usize {
        self.jobs.len()
    }

    fn render(&self, part: usize, canvas: &mut Canvas, scratch: &mut Scratch) -> Result<()> {
        let sections = &self.sections;
        match &self.jobs[part] {
            Job::Headers => self.write_headers(canvas),
            Job::SectionNames => {
                Strings::new(Some(self.enter(sections.section_names, canvas))).add_section_names(sections);
            }
            Job::SymbolNames => {
                let mut strings = Strings::new(Some(self.enter(sections.strings, canvas)));
                strings.add_symbol_names(&self.linked.program, sections, &self.symbols);
                for &signature in &self.calls.signatures {
                    strings.add(Name::plain(signature));
                }
            }
            Job::Symbols(plane) => self.write_symbols(*plane, canvas),
            Job::Calls => {
                let tables = [(sections.call_graph, &self.calls.graph), (sections.prototypes, &self.calls.prototypes)];
                for (twins, bytes) in tables {
                    twins.into_iter().flatten().for_each(|section| self.enter(section, canvas).put_patched(bytes, []));
                }
            }
            Job::Pieces(batch) => return self.pieces.render(batch, sections, &self.placement, canvas, scratch),
        }
        Ok(())
    }
}
