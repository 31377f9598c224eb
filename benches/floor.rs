//! Two measurements for `tools/benchmark`.
//!
//! `floor floor SM OUTPUT INPUT...` prints the seconds that one core needs to decompress the inputs' cubins for SM
//! and to write a file of OUTPUT's size. `floor peak FILE COMMAND...` writes the command's peak memory, in KiB.

use std::error::Error;
use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

const FATBIN_START: &[u8] = b"\x50\xed\x55\xba\x01\x00\x10\x00";
const CUBIN: usize = 2;

fn number(bytes: &[u8], at: usize, width: usize) -> usize {
    bytes[at..at + width].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

fn floor(sm: usize, output: &str, inputs: &[String]) -> Result<Duration, Box<dyn Error>> {
    let (mut zstd, mut buffer, mut total) = (zstd::bulk::Decompressor::new()?, vec![1; 256 << 20], Duration::ZERO);
    for input in inputs {
        let file = fs::read(input)?;
        for start in memchr::memmem::find_iter(&file, FATBIN_START) {
            let mut entries = &file[start + 16..][..number(&file, start + 8, 8)];
            while !entries.is_empty() {
                let payload = &entries[number(entries, 4, 4)..];
                if number(entries, 0, 2) == CUBIN && number(entries, 28, 4) == sm && number(entries, 16, 4) > 0 {
                    let began = Instant::now();
                    zstd.decompress_to_buffer(&payload[..number(entries, 16, 4)], buffer.as_mut_slice())?;
                    total += began.elapsed();
                }
                entries = &payload[number(entries, 8, 8)..];
            }
        }
    }
    let (size, mut file) = (fs::metadata(output)?.len() as usize, tempfile::tempfile_in(".")?);
    let began = Instant::now();
    (0..size).step_by(1 << 18).try_for_each(|done| file.write_all(&buffer[..(size - done).min(1 << 18)]))?;
    Ok(total + began.elapsed())
}

fn peak(command: &[String]) -> Result<i64, Box<dyn Error>> {
    use nix::sys::resource::{UsageWho, getrusage};
    if !std::process::Command::new(&command[0]).args(&command[1..]).status()?.success() {
        return Err("the command failed".into());
    }
    Ok(getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss())
}

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [mode, sm, output, inputs @ ..] if mode == "floor" => {
            println!("{}", floor(sm.parse()?, output, inputs)?.as_secs_f64())
        }
        [mode, file, command @ ..] if mode == "peak" => fs::write(file, peak(command)?.to_string())?,
        _ => return Err("usage: floor floor SM OUTPUT INPUT... | floor peak FILE COMMAND...".into()),
    }
    Ok(())
}
