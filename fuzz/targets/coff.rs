//! COFF objects and `.lib` files, which a link reads only on Windows.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    nvlink_rs::for_fuzzing::coff_entries(data);
});
