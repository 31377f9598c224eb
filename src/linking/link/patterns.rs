//! Matches symbol names against many wildcard patterns without trying each pattern on each name.

use foldhash::HashMap;

/// Patterns in which `*` stands for any text, indexed by the text before their first `*`.
#[derive(Default)]
pub struct Patterns<'p> {
    tails: HashMap<&'p [u8], Vec<&'p [u8]>>,
    /// The distinct lengths of the keys, in order.
    lengths: Vec<usize>,
}

impl<'p> FromIterator<&'p [u8]> for Patterns<'p> {
    fn from_iter<I: IntoIterator<Item = &'p [u8]>>(patterns: I) -> Self {
        let mut set = Patterns::default();
        for pattern in patterns {
            let (head, tail) = pattern.split_at(memchr::memchr(b'*', pattern).unwrap_or(pattern.len()));
            let tails = set.tails.entry(head).or_default();
            if tails.last() != Some(&tail) {
                tails.push(tail);
            }
        }
        set.lengths = set.tails.keys().map(|head| head.len()).collect();
        set.lengths.sort_unstable();
        set.lengths.dedup();
        set
    }
}

impl Patterns<'_> {
    /// Whether any of the patterns matches the whole of `name`.
    pub fn matches(&self, name: &[u8]) -> bool {
        // Each start of `name` that is as long as some key is looked up, and the rest is tried on that key's tails.
        self.lengths.iter().map_while(|&length| name.split_at_checked(length)).any(|(head, rest)| {
            self.tails.get(head).is_some_and(|tails| tails.iter().any(|tail| tail_matches(tail, rest)))
        })
    }
}

/// Whether `text` matches the `tail` of a pattern, which is empty or starts with `*`.
fn tail_matches(tail: &[u8], mut text: &[u8]) -> bool {
    let Some(last_star) = memchr::memrchr(b'*', tail) else { return text.is_empty() };
    // The pieces between stars must appear in order, and what follows the last star must end the text.
    for piece in tail[..last_star].split(|&byte| byte == b'*').filter(|piece| !piece.is_empty()) {
        let Some(at) = memchr::memmem::find(text, piece) else { return false };
        text = &text[at + piece.len()..];
    }
    text.ends_with(&tail[last_star + 1..])
}

#[cfg(test)]
mod tests {
    use super::Patterns;

    #[test]
    fn stars_match_any_text_and_the_rest_matches_exactly() {
        let patterns: Patterns = [&b"exact"[..], b"_Z3run*", b"static_*4step*x"].into_iter().collect();
        for name in ["exact", "_Z3run", "_Z3runPx", "static__Z4stepPx"] {
            assert!(patterns.matches(name.as_bytes()), "{name}");
        }
        for name in ["exac", "exactly", "_Z3ru", "static__Z4stepPi", "static_x4step"] {
            assert!(!patterns.matches(name.as_bytes()), "{name}");
        }
    }
}
