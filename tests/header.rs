//! The committed header is the one that cbindgen makes from the source.

use std::path::Path;

#[test]
fn header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let mut generated = Vec::new();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/interfaces/capi/mod.rs"));
    builder.generate().unwrap().write(&mut generated);
    let header = root.join("include/nvlink_rs.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(std::fs::read(header).unwrap() == generated, "stale: run UPDATE_HEADER=1 cargo test --test header");
}
