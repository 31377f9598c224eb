//! Ends the process without making its caller wait while the kernel frees memory and replaced outputs, which would
//! take a tenth of a large link.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, IntoRawFd};

/// Less is freed too soon to be worth a process.
const LEAST_RESIDENT: usize = 16 << 20;
const STACK_SIZE: usize = 64 << 10;

pub fn quickly(status: u8) -> ! {
    if resident_bytes().is_some_and(|bytes| bytes >= LEAST_RESIDENT) {
        // Without an heir, this process frees it all.
        let _ = start_heir();
    }
    // SAFETY: all output has been flushed. The exit handlers that this skips are nvJitLink's, which are slow.
    unsafe { libc::_exit(status.into()) }
}

fn resident_bytes() -> Option<usize> {
    let pages: usize = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

/// A process that shares our address space and ends just after us, so that the freeing falls to it.
fn start_heir() -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    let (reader, stack) = (Box::leak(Box::new(reader)), Vec::leak(vec![0u128; STACK_SIZE / size_of::<u128>()]));
    let _open_until_we_end = writer.into_raw_fd();
    // SAFETY: the stack and the reader are leaked for the heir alone, and it touches no other memory but `errno`.
    unsafe {
        libc::clone(outlive, stack.as_mut_ptr_range().end.cast(), libc::CLONE_VM, std::ptr::from_mut(reader).cast())
    };
    Ok(())
}

extern "C" fn outlive(reader: *mut c_void) -> c_int {
    // SAFETY: this is the leaked reader. The descriptors are the heir's own copies, and a caller that reads our
    // output to its end must not wait for them.
    unsafe {
        let reader = &mut *reader.cast::<PipeReader>();
        let kept = reader.as_raw_fd();
        let close = |first: c_int, last: c_int| libc::syscall(libc::SYS_close_range, first, last, 0) == 0;
        // Where the kernel cannot close them, the heir would itself hold the pipe open.
        if close(0, kept - 1) && close(kept + 1, c_int::MAX) {
            let _ = reader.read(&mut [0]);
        }
    }
    0
}
