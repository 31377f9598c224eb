//! CUDA releases, one row each.

use std::fmt;

/// Ten times the major number plus the minor number, as cubins store it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u16);

/// A version of PTX or of LTO IR.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FormatVersion {
    pub major: u16,
    pub minor: u16,
}

struct Row {
    release: Release,
    /// The last part of the version of the nvlink that was measured.
    patch: u16,
    /// The version of the PTX that its nvcc writes.
    ptx: FormatVersion,
    /// The same of LTO IR, as a fatbin's entry gives it.
    ir: FormatVersion,
}

const fn row(release: u16, patch: u16, ptx: (u16, u16), ir: (u16, u16)) -> Row {
    let ptx = FormatVersion { major: ptx.0, minor: ptx.1 };
    let ir = FormatVersion { major: ir.0, minor: ir.1 };
    Row { release: Release(release), patch, ptx, ir }
}

const ROWS: &[Row] = &[
    row(124, 131, (8, 4), (1, 61)),
    row(125, 82, (8, 5), (1, 62)),
    row(126, 85, (8, 5), (1, 62)),
    row(128, 93, (8, 7), (1, 64)),
    row(129, 86, (8, 8), (1, 64)),
    row(130, 88, (9, 0), (1, 65)),
    row(131, 115, (9, 1), (1, 66)),
    row(132, 86, (9, 2), (1, 66)),
    row(133, 73, (9, 3), (1, 67)),
    row(134, 92, (9, 4), (1, 67)),
    row(135, 37, (9, 5), (1, 67)),
];

impl Release {
    pub const OLDEST: Release = ROWS[0].release;
    pub const NEWEST: Release = ROWS[ROWS.len() - 1].release;
    /// What a link follows when nothing names a release.
    pub const DEFAULT: Release = Release(130);
    /// The end of a range that is still open.
    pub const FUTURE: Release = Release(u16::MAX);

    /// Reads `major.minor`.
    pub fn parse(text: &str) -> Option<Release> {
        let (major, minor) = text.split_once('.')?;
        let (major, minor) = (major.parse::<u8>().ok()?, minor.parse::<u8>().ok()?);
        if minor < 10 { Some(Release(10 * u16::from(major) + u16::from(minor))) } else { None }
    }

    /// Reads what one of NVIDIA's tools says to `--version`.
    pub fn of_banner(text: &str) -> Option<Release> {
        Release::parse(text.split_once("release ")?.1.split(',').next()?)
    }

    /// Every value of `--cuda-release`, separated by commas.
    pub fn option_values() -> String {
        ROWS.iter().map(|row| row.release.to_string()).collect::<Vec<_>>().join(",")
    }

    /// The first release whose nvcc writes this version of PTX.
    pub fn of_ptx(version: FormatVersion) -> Option<Release> {
        ROWS.iter().find(|row| row.ptx == version).map(|row| row.release)
    }

    pub fn first_to_read_ptx(version: FormatVersion) -> Option<Release> {
        ROWS.iter().find(|row| row.ptx >= version).map(|row| row.release)
    }

    /// The releases whose nvcc writes this version of LTO IR, in order.
    pub fn writers_of_ir(version: FormatVersion) -> impl Iterator<Item = Release> {
        ROWS.iter().filter(move |row| row.ir == version).map(|row| row.release)
    }

    /// The release with the next number, which need not exist.
    pub fn next(self) -> Release {
        Release(self.0.saturating_add(1))
    }

    pub fn major(self) -> u16 {
        self.0 / 10
    }

    pub fn is_too_old(self) -> bool {
        self < Release::OLDEST
    }

    /// Whether it is newer than every release in the table.
    pub fn is_unknown(self) -> bool {
        self > Release::NEWEST
    }

    /// Whether this release's nvlink refuses what `other` made.
    pub fn predates(self, other: Release) -> bool {
        self < other
    }

    /// The line of `--version` and of the tool note that build tools look for.
    pub fn banner(self) -> String {
        let patch = ROWS.iter().find(|row| row.release == self).map_or(0, |row| row.patch);
        format!("Cuda compilation tools, release {self}, V{self}.{patch}")
    }

    /// The major numbers of the libraries that a toolkit may hold, the newest first.
    pub fn majors() -> impl Iterator<Item = u16> {
        (Release::OLDEST.major()..=Release::NEWEST.major()).rev()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.major(), self.0 % 10)
    }
}
