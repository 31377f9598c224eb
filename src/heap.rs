//! Has glibc's heaps use huge pages, since page faults would be a fifth of a link's time. This changes the whole
//! process, so only a command does it. All of it is advice: if a step fails, the heap works as usual.

pub const HUGE_PAGE: usize = 2 << 20;
/// A heap that stays within this does not pay for a huge page.
const SMALL_PAGES: usize = 3 << 20;

#[cfg_attr(not(target_env = "gnu"), allow(dead_code))]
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
/// glibc gives each further thread a heap of at most 64 MiB.
pub const HELPER: Tuning = Tuning { reserve: 48 << 20, small_pages: SMALL_PAGES };

impl Tuning {
    #[cfg(not(target_env = "gnu"))]
    pub fn apply(&self) {}

    /// Grows the calling thread's heap at once, and marks the new part.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    pub fn apply(&self) {
        if crate::containment::memory::is_limited() {
            return; // the reserve would count against the limit
        }
        // SAFETY: these calls into the C library change how memory is obtained, and never its contents.
        unsafe {
            libc::mallopt(libc::M_MMAP_MAX, 0);
            libc::mallopt(libc::M_TRIM_THRESHOLD, libc::c_int::MAX);
            let reserve = std::hint::black_box(libc::malloc(self.reserve));
            if reserve.is_null() {
                return;
            }
            let start = reserve.map_addr(|address| (address + self.small_pages).next_multiple_of(HUGE_PAGE));
            libc::madvise(start, self.reserve - self.small_pages - HUGE_PAGE, libc::MADV_HUGEPAGE);
            // What lies before the first huge page stays allocated and untouched, unless small pages are wanted.
            match start.addr() - reserve.addr() {
                gap @ 1.. if self.small_pages == 0 => _ = std::hint::black_box(libc::realloc(reserve, gap)),
                _ => libc::free(reserve),
            }
        }
    }
}
