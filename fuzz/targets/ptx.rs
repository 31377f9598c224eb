//! The parser and the writer of PTX, which thin LTO uses.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| nvlink_rs::for_fuzzing::ptx_round_trip(data));
