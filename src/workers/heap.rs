//! Has glibc's heaps use huge pages, since page faults would be a fifth of a link's time. This changes the whole
//! process, so only a command does it. All of it is advice: if a step fails, the heap works as usual.

/// The address space to mark for the main thread. It is touched only as it is needed.
pub const MAIN_RESERVE: usize = 256 << 20;
/// glibc gives each further thread a heap of at most 64 MiB.
pub const HELPER_RESERVE: usize = 48 << 20;

#[cfg(not(target_env = "gnu"))]
pub fn use_huge_pages(_: usize) {}

/// Grows the calling thread's heap at once, and marks the new part.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn use_huge_pages(size: usize) {
    use rustix::process::{Resource, getrlimit};

    const HUGE_PAGE: usize = 2 << 20;
    /// A small link stays within this, and so does not pay for a huge page.
    const SMALL_PAGES: usize = 3 << 20;
    if [Resource::As, Resource::Data].into_iter().any(|resource| getrlimit(resource).current.is_some()) {
        return; // the reserve would count against the limit
    }
    // SAFETY: these calls into the C library change how memory is obtained, and never its contents.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, libc::c_int::MAX);
        let reserve = std::hint::black_box(libc::malloc(size));
        if !reserve.is_null() {
            let start = reserve.map_addr(|address| (address + SMALL_PAGES).next_multiple_of(HUGE_PAGE));
            libc::madvise(start, size - SMALL_PAGES - HUGE_PAGE, libc::MADV_HUGEPAGE);
            libc::free(reserve);
        }
    }
}
