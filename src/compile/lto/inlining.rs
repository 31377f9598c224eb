//! Where all callers of a function pass one constant, the optimiser puts that in before it inlines the function, and it
//! inlines one with a single caller early. It may do so in a partition and not in the whole program. For most code the
//! order makes no difference; this finds the rest.

use foldhash::HashSet;

use super::outline::{Item, Kind};

/// `item` is unoptimised.
pub fn constants_could_change(item: &Item) -> bool {
    // One of the C library, such as `expf`, is then computed by its name, with other last bits than from its code.
    let has_c_name = !item.name.starts_with("_Z");
    item.kind == Kind::Function && (has_c_name || has_loop(&item.text) && branches_on_loaded_values(&item.text))
}

/// Whether these functions may have a variable that stays in memory. Such variables lie in the order of inlining.
pub fn may_keep_a_frame(code: &[&Item]) -> bool {
    let is_indexing = |line: &str| line.starts_with("\tadd.s64") && registers(line).count() == 3;
    let pins = |item: &&Item| item.text.lines().any(|line| is_indexing(line) || line.contains(".volatile"));
    code.iter().any(|item| item.text.contains("\t.local ")) && code.iter().any(pins)
}

fn has_loop(text: &str) -> bool {
    let mut labels = HashSet::default();
    text.lines().any(|line| {
        labels.extend(line.strip_suffix(':'));
        let target = line.trim_end_matches(';').split_whitespace().next_back();
        line.contains("bra") && target.is_some_and(|target| labels.contains(target))
    })
}

fn registers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter != '%' && !letter.is_ascii_alphanumeric()).filter(|word| word.starts_with('%'))
}

/// Arguments are loaded too. A loop that none of them steers is unrolled in the same way either time.
fn branches_on_loaded_values(text: &str) -> bool {
    let mut loaded = HashSet::default();
    loop {
        let known = loaded.len();
        for line in text.lines().map(str::trim) {
            if line.starts_with("ld.") || registers(line).any(|register| loaded.contains(register)) {
                if line.starts_with('@') || line.starts_with("brx") {
                    return true;
                }
                // What it writes comes first, and is one register or a list of them.
                let end = line.find('}').filter(|_| line.find('{') < line.find(',')).or(line.find(','));
                loaded.extend(registers(&line[..end.unwrap_or(0)]).filter(|_| !line.starts_with("st.")));
            }
        }
        if loaded.len() == known {
            return false;
        }
    }
}
