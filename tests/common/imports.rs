//! Which file of the crate imports from which. A name that a module only passes on counts for the file that defines it.

use std::collections::{BTreeMap, BTreeSet};

/// Such as `["linking", "link", "graph"]`.
pub type ItemPath = Vec<String>;
pub type Imports = BTreeMap<ItemPath, BTreeSet<ItemPath>>;

/// Words, `::`, and single signs. Comments, strings and a module of tests are left out.
fn tokens(text: &str) -> Vec<&str> {
    let mut rest = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut tokens = Vec::new();
    let is_letter = |letter: char| letter.is_alphanumeric() || letter == '_';
    while let Some(first) = rest.chars().next() {
        let length = if rest.starts_with("//") {
            rest.find('\n').unwrap_or(rest.len())
        } else if rest.starts_with("'\"'") {
            3
        } else if first == '"' {
            length_of_string(rest)
        } else if is_letter(first) {
            rest.find(|letter| !is_letter(letter)).unwrap_or(rest.len())
        } else if rest.starts_with("::") {
            2
        } else {
            first.len_utf8()
        };
        let token = &rest[..length];
        if !first.is_whitespace() && first != '"' && !token.starts_with("//") {
            tokens.push(token);
        }
        rest = &rest[length..];
    }
    tokens
}

fn length_of_string(text: &str) -> usize {
    let mut letters = text.char_indices().skip(1);
    while let Some((at, letter)) = letters.next() {
        if letter == '"' {
            return at + 1;
        }
        if letter == '\\' {
            letters.next();
        }
    }
    text.len()
}

/// Reads `a::b` or `a::{b, c::{d}}` from the start of `tokens`, and adds each whole path.
fn read_paths(tokens: &mut &[&str], mut path: ItemPath, paths: &mut Vec<ItemPath>) {
    while let Some(&token) = tokens.split_off_first() {
        match token {
            "{" => {
                while tokens.first().is_some_and(|&next| next != "}") {
                    read_paths(tokens, path.clone(), paths);
                    while tokens.first().is_some_and(|&next| next != "}") && tokens.split_off_first() != Some(&",") {}
                }
                tokens.split_off_first();
                return;
            }
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            name => path.push(name.into()),
        }
        if tokens.first() != Some(&"::") {
            break;
        }
        tokens.split_off_first();
    }
    paths.push(path);
}

#[derive(Default)]
struct Mentions {
    used: Vec<ItemPath>,
    passed_on: Vec<ItemPath>,
}

fn mentions(module: &ItemPath, files: &BTreeMap<ItemPath, String>) -> Mentions {
    let (all, mut found) = (tokens(&files[module]), Mentions::default());
    let mut rest = &all[..];
    while let [first, second, ..] = *rest {
        let before = &all[..all.len() - rest.len()];
        let is_child = files.contains_key(&[&module[..], &[first.to_string()]].concat());
        let starts_path = second == "::" && before.last() != Some(&"::");
        if !starts_path || !is_child && !["crate", "super", "self"].contains(&first) {
            rest = &rest[1..];
        } else if matches!(before, [.., "pub" | ")", "use"]) {
            read_paths(&mut rest, module.clone(), &mut found.passed_on);
        } else {
            read_paths(&mut rest, module.clone(), &mut found.used);
        }
    }
    found
}

fn defining_file(path: &[String], mentions: &BTreeMap<ItemPath, Mentions>) -> ItemPath {
    let depth = (0..=path.len()).rfind(|&depth| mentions.contains_key(&path[..depth])).unwrap();
    let (file, name) = (&path[..depth], path.get(depth));
    let mut known = mentions[file].passed_on.iter().chain(&mentions[file].used);
    match known.find(|other| other.last() == name && other[..] != path[..] && !path.starts_with(other)) {
        Some(other) if name.is_some() && other.len() != depth + 1 || name.is_some() && !other.starts_with(file) => {
            defining_file(other, mentions)
        }
        _ => file.to_vec(),
    }
}

/// `files` has the text of each module, the crate's root included.
pub fn of(files: &BTreeMap<ItemPath, String>) -> Imports {
    let all = BTreeMap::from_iter(files.keys().map(|module| (module.clone(), mentions(module, files))));
    let mut imports = Imports::new();
    for (module, found) in &all {
        let definers = found.used.iter().map(|path| defining_file(path, &all));
        imports.insert(module.clone(), definers.filter(|file| file != module).collect());
    }
    imports
}

/// The groups of files in which each leads to every other.
pub fn circles(imports: &Imports) -> BTreeSet<Vec<String>> {
    let mut reached = BTreeMap::new();
    for start in imports.keys() {
        let (mut seen, mut open) = (BTreeSet::new(), Vec::from_iter(&imports[start]));
        while let Some(file) = open.pop() {
            if seen.insert(file) {
                open.extend(&imports[file]);
            }
        }
        reached.insert(start, seen);
    }
    let circle_of = |file| {
        Vec::from_iter(
            reached[file].iter().filter(|other| reached[**other].contains(file)).map(|other| other.join("::")),
        )
    };
    imports.keys().map(circle_of).filter(|circle| !circle.is_empty()).collect()
}
