//! Has the command's heap use huge pages, since page faults would be a fifth of a link's time.
//! The library leaves the heap to its host.

#[cfg(not(target_env = "gnu"))]
pub fn use_huge_pages() {}

/// Makes glibc grow its main heap once, by address space that is marked for huge pages and is touched only as needed.
/// All of this is advice: if a step fails, the heap works as usual.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn use_huge_pages() {
    use rustix::process::{Resource, getrlimit};

    const RESERVE: usize = 256 << 20;
    const THREAD_HEAP: libc::c_int = 16 << 20;
    /// A small link stays within this, and so does not pay for a huge page.
    const SMALL_PAGES: usize = 2 << 20;

    if [Resource::As, Resource::Data].into_iter().any(|resource| getrlimit(resource).current.is_some()) {
        return; // the reserve would count against the limit
    }
    // SAFETY: these calls into the C library change how memory is obtained, and never its contents.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, libc::c_int::MAX);
        // Otherwise the heaps of other threads grow by one system call for each page.
        libc::mallopt(libc::M_TOP_PAD, THREAD_HEAP);
        let reserve = std::hint::black_box(libc::malloc(RESERVE));
        if !reserve.is_null() {
            let start = reserve.map_addr(|address| (address + SMALL_PAGES).next_multiple_of(SMALL_PAGES));
            libc::madvise(start, RESERVE - 2 * SMALL_PAGES, libc::MADV_HUGEPAGE);
            libc::free(reserve);
        }
    }
}
