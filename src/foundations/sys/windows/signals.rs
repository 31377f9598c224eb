//! No write raises a signal here, and no limit on the size of files can be set.

use std::io;

pub fn without_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    write()
}

pub fn check_file_size(_size: u64) -> io::Result<()> {
    Ok(())
}
