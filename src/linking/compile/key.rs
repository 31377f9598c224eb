//! The hash under which the cache holds a result.

#[derive(Clone, Copy)]
pub struct Key(pub(super) blake3::Hash);

impl Key {
    /// Hashes the parts, each after its length.
    pub fn of<'p>(parts: impl IntoIterator<Item = &'p [u8]>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        Key(hasher.finalize())
    }

    pub fn as_bytes(&self) -> &[u8; blake3::OUT_LEN] {
        self.0.as_bytes()
    }
}
