//! The files that this process has mapped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The first file for which `is_wanted` holds, given the addresses of a mapping and the file's path.
fn mapped(is_wanted: impl Fn(std::ops::Range<usize>, &[u8]) -> bool) -> Option<PathBuf> {
    std::fs::read("/proc/self/maps").ok()?.split(|&byte| byte == b'\n').find_map(|line| {
        // A line is `START-END`, further fields, and the file's path.
        let (fields, path) = line.split_at(memchr::memchr(b'/', line)?);
        let mut addresses = str::from_utf8(fields).ok()?.split(['-', ' ']).map(|text| usize::from_str_radix(text, 16));
        let (start, end) = (addresses.next()?.ok()?, addresses.next()?.ok()?);
        if is_wanted(start..end, path) { Some(OsStr::from_bytes(path).into()) } else { None }
    })
}

/// The command or the library that holds this code.
pub fn ours() -> Option<PathBuf> {
    mapped(|addresses, _| addresses.contains(&(ours as *const ()).addr()))
}

/// The dynamic loader that has loaded this process.
pub fn dynamic_loader() -> Option<PathBuf> {
    mapped(|_, path| path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"ld-")))
}

/// The nvJitLink that the caller has loaded itself. Its file's name may be longer than those that it is loaded by.
pub fn nvjitlink(_names: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    mapped(|_, path| memchr::memmem::find(path, b"/libnvJitLink.so").is_some())
}

/// The path by which the command was started, with no link resolved. nvcc passes only a bare name as `argv[0]`.
pub fn started_as() -> PathBuf {
    OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()).into()
}
