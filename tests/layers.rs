//! Each room imports only from those that docs/architecture.md lists before it.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|&end| end == "rs").map(|_| path.into())),
    }
}

/// The names that follow `crate::`, alone or in braces.
fn imports(text: &str) -> Vec<&str> {
    let is_end = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let lists =
        paths.map(|rest| rest.strip_prefix('{').map_or(rest.split(is_end).next(), |list| list.split('}').next()));
    lists.flatten().flat_map(|list| list.split(is_end)).collect()
}

#[test]
fn rooms_import_downwards_only() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let table = page.split("## The rooms").nth(1).unwrap().split("\n## ").next().unwrap();
    let rooms = Vec::from_iter(table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
    for entry in fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().path()) {
        let room = entry.file_stem().unwrap().to_str().unwrap();
        let place = rooms.iter().position(|&listed| listed == room).unwrap_or_else(|| panic!("the page lacks {room}"));
        // The command is a crate of its own.
        for file in sources(&entry).into_iter().filter(|_| room != "command") {
            let text = fs::read_to_string(&file).unwrap();
            let upwards = Vec::from_iter(imports(&text).into_iter().filter(|name| rooms[place + 1..].contains(name)));
            assert!(upwards.is_empty(), "{} imports {upwards:?}", file.display());
        }
    }
}

#[test]
fn imports_are_found() {
    assert_eq!(imports("use crate::{a, b};\n// crate::c\nlet x = crate::d::e();"), ["a", "", "b", "d"]);
}
