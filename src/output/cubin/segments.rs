//! Groups the loaded sections into segments.

use enum_map::EnumMap;

use super::section::Rank;
use crate::target::Dialect;

const PT_LOAD: u32 = 1;
const PT_PHDR: u32 = 6;
const READ: u32 = 4;
const READ_EXECUTE: u32 = 5;
const READ_WRITE: u32 = 6;

pub const SEGMENT_SIZE: u64 = 56;

#[derive(Clone, Copy)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
}

/// Where the sections of one rank lie in the file, and the zeroed memory that they add.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub zeroed: u64,
}

pub type Spans = EnumMap<Rank, Option<Span>>;

pub fn segments(dialect: &Dialect, spans: &Spans, table_offset: u64) -> Vec<Segment> {
    let load = |flags: u32, ranks: &[Rank]| {
        let spans = ranks.iter().filter_map(|&rank| spans[rank]);
        let Span { start, end, zeroed } = spans.reduce(|first, last| Span { start: first.start, ..last })?;
        Some(Segment { kind: PT_LOAD, flags, offset: start, file_size: end - start, memory_size: end - start + zeroed })
    };
    let data = load(READ_WRITE, &[Rank::Initialized, Rank::Zeroed]);
    let loads = if dialect.separates_segments {
        [load(READ, &[Rank::Constant]), load(READ_EXECUTE, &[Rank::Code]), data, load(READ, &[Rank::Parameters])]
    } else {
        [load(READ_EXECUTE, &[Rank::Constant, Rank::Code]), data, None, None]
    };
    let mut segments: Vec<_> = loads.into_iter().flatten().collect();
    let size = SEGMENT_SIZE * (segments.len() as u64 + 2);
    let (flags, position) = if dialect.separates_segments { (READ, 0) } else { (READ_EXECUTE, segments.len()) };
    let table = Segment { kind: PT_LOAD, flags, offset: table_offset, file_size: size, memory_size: size };
    segments.insert(position, table);
    segments.insert(0, Segment { kind: PT_PHDR, ..table });
    segments
}
