//! Rust aborts when its heap is exhausted. So large buffers are asked for in ways that can fail, and where memory
//! is limited each stage first makes sure that its tables will fit.

use crate::foundations::diagnostics::{Problem, Result, Stop};
use crate::foundations::sys::memory::can_allocate;
pub use crate::foundations::sys::memory::is_limited;

/// For the small allocations of a stage, and for reporting that it failed.
const SLACK: usize = 4 << 20;

pub fn exhausted(bytes: usize) -> Stop {
    Problem::OutOfMemory(bytes).into()
}

/// Fails if memory is limited, and `bytes` and some slack could not be allocated now.
pub fn check_room(bytes: usize) -> Result<()> {
    let fits = !is_limited() || can_allocate(bytes.saturating_add(SLACK));
    if fits { Ok(()) } else { Err(exhausted(bytes)) }
}

/// Grows `buffer` to at least `size` bytes, and gives the first `size`. Fails if there is no memory for that.
pub fn room(buffer: &mut Vec<u8>, size: usize) -> Result<&mut [u8]> {
    if buffer.len() < size {
        let more = size - buffer.len();
        buffer.try_reserve(more).or_else(|_| buffer.try_reserve_exact(more)).map_err(|_| exhausted(size))?;
        // The slack for small allocations must still be left.
        check_room(0)?;
        buffer.resize(size, 0);
    }
    Ok(&mut buffer[..size])
}
