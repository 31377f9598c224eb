//! Limits on memory, and advice on its pages.

use memmap2::{Advice, Mmap, MmapMut, UncheckedAdvice};
use rustix::process::{Resource, getrlimit};

pub const HUGE_PAGE: usize = 2 << 20;

/// Whether this process has a limit on its memory. Without one, Linux grants any allocation of a plausible size.
pub fn is_limited() -> bool {
    [Resource::As, Resource::Data].into_iter().any(|resource| getrlimit(resource).current.is_some())
}

pub fn can_allocate(bytes: usize) -> bool {
    MmapMut::map_anon(bytes).is_ok()
}

/// Asks for huge pages. This is only advice, so a refusal is harmless.
pub fn prefer_huge_pages(memory: &MmapMut) {
    let _ = memory.advise(Advice::HugePage);
}

/// Takes the pages of a mapped file out of this process's memory until they are read again.
#[allow(unsafe_code)]
pub fn shed(file: &Mmap) {
    // SAFETY: the map is of a file and was never written, so it reads the same afterwards.
    let _ = unsafe { file.unchecked_advise(UncheckedAdvice::DontNeed) };
}

#[cfg(not(target_env = "gnu"))]
pub fn give_heap_huge_pages(_size: usize, _small_pages: usize) {}

/// Grows the calling thread's heap by `size` at once, and asks for huge pages in all of that but the first
/// `small_pages` bytes. Does nothing if memory is limited.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub fn give_heap_huge_pages(size: usize, small_pages: usize) {
    if is_limited() {
        return; // the reserve would count against the limit
    }
    // SAFETY: these calls into the C library change how memory is obtained, and never its contents.
    unsafe {
        // From now on large blocks come from the heap too, and the heap never shrinks.
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, libc::c_int::MAX);
        // Allocating one large block grows the heap. The advice stays with its pages when the block is given back.
        let reserve = std::hint::black_box(libc::malloc(size));
        if reserve.is_null() {
            return;
        }
        let start = reserve.map_addr(|address| (address + small_pages).next_multiple_of(HUGE_PAGE));
        libc::madvise(start, size - small_pages - HUGE_PAGE, libc::MADV_HUGEPAGE);
        // What lies before the first huge page stays allocated and untouched, unless small pages are wanted.
        let gap = start.addr() - reserve.addr();
        if gap > 0 && small_pages == 0 {
            std::hint::black_box(libc::realloc(reserve, gap));
        } else {
            libc::free(reserve);
        }
    }
}
