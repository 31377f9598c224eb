//! How a stand-in tells the `--host-link` above its driver that it has run, and with which status of our own.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use crate::foundations::containment::process;
use crate::foundations::diagnostics::Result;
use crate::tools::host_files::scratch;
use crate::tools::host_files::stand_in_names::RECEIPT;

pub struct Receipt(File);

impl Receipt {
    pub fn new() -> Result<Self> {
        process::scratch_file(&[]).map(Receipt).map_err(scratch::failure)
    }

    /// A path by which other processes can open it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn note(&self, status: u8) -> Result<()> {
        self.0.write_all_at(&[status], 0).map_err(scratch::failure)
    }

    /// What a stand-in has noted; `None` if none has run.
    pub fn status(&self) -> Option<u8> {
        let mut status = [0];
        self.0.read_exact_at(&mut status, 0).ok().map(|()| status[0])
    }
}

/// Notes a stand-in's status in the receipt that its environment names. `status` is 0 unless we ourselves have failed
/// the link. Without a receipt, the output is only examined once more.
pub fn sign(status: u8) {
    if let Some(path) = std::env::var_os(RECEIPT) {
        let _ = File::options().write(true).open(path).and_then(|mut file| file.write_all(&[status]));
    }
}
