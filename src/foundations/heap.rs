//! Has glibc's heaps use huge pages, since page faults would be a fifth of a link's time. This changes the whole
//! process, so only a command does it. All of it is advice: if a call fails, the heap works as usual.

use crate::foundations::sys::memory;
pub use crate::foundations::sys::memory::HUGE_PAGE;

/// A heap that stays within this does not pay for a huge page.
const SMALL_PAGES: usize = 3 << 20;

pub struct Tuning {
    /// The address space to mark. It is touched only as it is needed.
    reserve: usize,
    /// How much of it keeps small pages.
    small_pages: usize,
}

/// For the main thread, before the size of the link is known.
pub const START: Tuning = Tuning { reserve: 256 << 20, small_pages: SMALL_PAGES };
/// For the main thread, once there are so many inputs that it will outgrow its small pages.
pub const LARGE_LINK: Tuning = Tuning { small_pages: 0, ..START };
/// For a helper thread. glibc gives each further thread a heap of at most 64 MiB.
pub const HELPER: Tuning = Tuning { reserve: 48 << 20, small_pages: SMALL_PAGES };

impl Tuning {
    /// Tunes the heap of the calling thread.
    pub fn apply(&self) {
        memory::give_heap_huge_pages(self.reserve, self.small_pages);
    }
}
