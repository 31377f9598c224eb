//! Arguments are bytes, which need not be Unicode.

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| std::path::is_separator(byte.into())).next().unwrap_or(path)
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
