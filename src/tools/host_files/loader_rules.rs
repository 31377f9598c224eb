//! What this system's dynamic loader does in a search, as it says itself.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::formats::cubin::{string_at, u32_at, u64_at};
use crate::foundations::containment::process;
use crate::foundations::toolkit;

const CACHE: &str = "/etc/ld.so.cache";
const CACHE_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const CACHE_HEADER_SIZE: usize = 48;
const CACHE_ENTRY_SIZE: usize = 24;
/// The offsets in an entry of its name, its path and the capabilities that it needs.
const NAME_AT: usize = 4;
const PATH_AT: usize = 8;
const CAPABILITIES_AT: usize = 16;
const HWCAPS: &str = "glibc-hwcaps";
const USUAL_DIRECTORIES: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// Each part is learnt when it is first needed.
#[derive(Default)]
pub struct LoaderRules {
    cache: OnceCell<Vec<u8>>,
    /// From `ld.so --list-diagnostics`, which came with glibc-hwcaps in glibc 2.33.
    diagnostics: OnceCell<String>,
}

impl LoaderRules {
    /// The values of those of the loader's settings whose names start with `name`.
    fn values(&self, name: &str) -> Vec<&str> {
        let ask = || {
            let finished = process::run(toolkit::dynamic_loader()?, ["--list-diagnostics"], &|| Ok(())).ok()?;
            Some(finished.output)
        };
        let lines = self.diagnostics.get_or_init(|| ask().unwrap_or_default()).lines();
        let settings = lines.filter(|line| line.starts_with(name)).filter_map(|line| line.split_once('='));
        settings.map(|(_, value)| value.trim_matches('"')).collect()
    }

    /// The subdirectories of glibc-hwcaps that suit this CPU, the best first.
    fn levels(&self) -> Vec<&str> {
        let active = self.values("dl_hwcaps_subdirs_active=").pop().unwrap_or_default();
        let active = u32::from_str_radix(active.trim_start_matches("0x"), 16).unwrap_or_default();
        let names = self.values("dl_hwcaps_subdirs=").pop().unwrap_or_default().split(':');
        // Bit n of `active` says whether the nth name suits this CPU.
        names.zip(0..u32::BITS).filter(|(_, bit)| active >> bit & 1 == 1).map(|(name, _)| name).collect()
    }

    /// Replaces `$ORIGIN`, `$LIB` and `$PLATFORM`, with or without braces, in an entry of a search path. As in the
    /// loader, any other name stays, and so does a longer one such as `$LIBDIR`.
    pub fn expand(&self, text: &str, origin: &str) -> String {
        let mut parts = text.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_string();
        for part in parts {
            let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
            let braced = part.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let (name, rest) =
                braced.unwrap_or(part.split_at(part.find(|letter| !is_in_name(letter)).unwrap_or(part.len())));
            let value = match name {
                "LIB" => self.values("dl_dst_lib=").pop().map_or_else(own_library_directory, String::from),
                "PLATFORM" => self.values("dl_platform=").pop().unwrap_or(std::env::consts::ARCH).into(),
                "ORIGIN" => origin.into(),
                _ => {
                    expanded.extend(["$", part]);
                    continue;
                }
            };
            expanded.extend([value.as_str(), rest]);
        }
        expanded
    }

    /// The paths at which the loader looks for `name` in one directory, in its order.
    pub fn places_in(&self, directory: &Path, name: &Path) -> Vec<PathBuf> {
        let better = directory.join(HWCAPS);
        let levels = if better.is_dir() { self.levels() } else { Vec::new() };
        levels.iter().map(|level| better.join(level).join(name)).chain([directory.join(name)]).collect()
    }

    /// The paths that its cache offers for `name`. Those in the glibc-hwcaps levels of this CPU come first, the best
    /// level first, and then those that need no capability.
    pub fn cached(&self, name: &[u8]) -> Vec<PathBuf> {
        let entries = cache_entries(self.cache.get_or_init(|| std::fs::read(CACHE).unwrap_or_default()), name);
        let levels = if entries.iter().any(|entry| entry.needs_capability) { self.levels() } else { Vec::new() };
        let mut paths = Vec::new();
        for level in levels {
            let is_of_level = |path: &&Path| path.with_file_name("").ends_with(Path::new(HWCAPS).join(level));
            paths.extend(entries.iter().map(|entry| entry.path).filter(is_of_level).map(PathBuf::from));
        }
        paths.extend(entries.iter().filter(|entry| !entry.needs_capability).map(|entry| entry.path.into()));
        paths
    }

    pub fn system_directories(&self) -> Vec<PathBuf> {
        let named = self.values("path.system_dirs[");
        let names = if named.is_empty() { &USUAL_DIRECTORIES[..] } else { &named };
        names.iter().map(PathBuf::from).collect()
    }
}

/// The value of `$LIB` for a loader that cannot tell it: that loader's directory, without a leading `/usr` or `/`.
fn own_library_directory() -> String {
    let loader = toolkit::dynamic_loader().unwrap_or_default();
    let directory = loader.parent().and_then(Path::to_str).unwrap_or("/lib64");
    directory.trim_start_matches("/usr").trim_start_matches('/').into()
}

struct CacheEntry<'c> {
    path: &'c Path,
    needs_capability: bool,
}

/// The entries of the loader's cache for this name, in its order. The older format may stand before the one that is
/// read.
fn cache_entries<'c>(cache: &'c [u8], name: &[u8]) -> Vec<CacheEntry<'c>> {
    let cache = memchr::memmem::find(cache, CACHE_MAGIC).map_or(&[][..], |start| &cache[start..]);
    let count = u32_at(cache, CACHE_MAGIC.len()).unwrap_or_default() as usize;
    let read = |entry: &[u8]| {
        if string_at(cache, u32_at(entry, NAME_AT)?)? != name {
            return None;
        }
        let path = Path::new(OsStr::from_bytes(string_at(cache, u32_at(entry, PATH_AT)?)?));
        Some(CacheEntry { path, needs_capability: u64_at(entry, CAPABILITIES_AT)? != 0 })
    };
    let entries = cache.get(CACHE_HEADER_SIZE..).unwrap_or_default().chunks_exact(CACHE_ENTRY_SIZE);
    entries.take(count).filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_are_expanded() {
        let expanded = LoaderRules::default().expand("$ORIGIN/${ORIGIN}x/$ORIGINAL/$LIBDIR/$", "/o");
        assert_eq!(expanded, "/o//ox/$ORIGINAL/$LIBDIR/$");
    }

    #[test]
    fn the_table_decides_the_order_and_not_the_strings() {
        // The strings have `/b` first, at `start`. The name is 3 bytes on, and `/a` is 11 bytes on.
        let (start, strings) = ((CACHE_HEADER_SIZE + 2 * CACHE_ENTRY_SIZE) as u32, b"/b/libk.so\0/a/libk.so\0");
        let mut cache = [CACHE_MAGIC, &2u32.to_le_bytes()].concat();
        cache.resize(CACHE_HEADER_SIZE, 0);
        // The table has `/a` first. An entry is its flags, its name, its path and three words of zero.
        for path in [start + 11, start] {
            cache.extend([0x303, start + 3, path, 0, 0, 0].iter().flat_map(|word: &u32| word.to_le_bytes()));
        }
        cache.extend(strings);
        let rules = LoaderRules { cache: cache.into(), ..LoaderRules::default() };
        assert_eq!(rules.cached(b"libk.so"), [Path::new("/a/libk.so"), Path::new("/b/libk.so")]);
        assert!(rules.cached(b"libk").is_empty());
    }
}
