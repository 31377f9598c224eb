//! What a module's id tells of its source file.

use std::ops::Range;

use crate::foundations::diagnostics::lossy;

/// The name of a module's source file, or the id itself if it does not tell.
pub fn source_name(id: &[u8]) -> String {
    source_of(id).unwrap_or_else(|| lossy(id))
}

/// Where the name of the source file stands in an id. nvcc's ids read `_HASH_LENGTH_NAME_…`, with an underscore for
/// each dot in the name.
fn place_of_source(id: &[u8]) -> Option<Range<usize>> {
    let (_, rest) = str::from_utf8(id).ok()?.strip_prefix('_')?.split_once('_')?;
    let (length, rest) = rest.split_once('_')?;
    let start = id.len() - rest.len();
    Some(start..start + rest.get(..length.parse().ok()?)?.len())
}

/// The name of a module's source file, if its id tells.
pub fn source_of(id: &[u8]) -> Option<String> {
    let (stem, extension) = str::from_utf8(&id[place_of_source(id)?]).ok()?.rsplit_once('_')?;
    Some(format!("{stem}.{extension}"))
}

/// The part of an id that stays wherever its file is compiled. An id of another form stands for itself.
pub fn source_in_id(id: &[u8]) -> &[u8] {
    place_of_source(id).map_or(id, |place| &id[place.start - 1..place.end])
}

/// The part of an id that all compiles of one file have in common.
pub fn source_key(id: &[u8]) -> Option<&[u8]> {
    Some(&id[..place_of_source(id)?.end])
}
