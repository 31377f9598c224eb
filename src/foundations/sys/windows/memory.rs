//! Limits on memory. Large pages need a privilege here, so no advice on pages is given.

use std::ptr::null;

use memmap2::{Mmap, MmapMut};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};

pub const HUGE_PAGE: usize = 2 << 20;

/// Whether an allocation can fail. Any can, since Windows never promises more memory than it has.
pub fn is_limited() -> bool {
    true
}

#[allow(unsafe_code)]
pub fn can_allocate(bytes: usize) -> bool {
    // SAFETY: the memory is new, and is given back untouched.
    unsafe {
        let memory = VirtualAlloc(null(), bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
        !memory.is_null() && VirtualFree(memory, 0, MEM_RELEASE) != 0
    }
}

pub fn prefer_huge_pages(_memory: &MmapMut) {}

pub fn shed(_file: &Mmap) {}

pub fn give_heap_huge_pages(_size: usize, _small_pages: usize) {}
