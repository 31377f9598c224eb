//! Each room imports only from those that docs/architecture.md lists before it, no files import each other in a
//! circle, and only `sys` knows the operating system.

#[path = "common/imports.rs"]
mod imports;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use imports::{Imports, ItemPath};

const COMMAND: &str = "interfaces/command";

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|&end| end == "rs").map(|_| path.into())),
    }
}

/// The text of each module of the library, or of the command, which is a crate of its own.
fn modules(root: &Path, root_file: &str) -> BTreeMap<ItemPath, String> {
    let mut modules = BTreeMap::new();
    for file in sources(root) {
        let inside = file.strip_prefix(root).unwrap().with_extension("");
        let mut path = Vec::from_iter(inside.iter().map(|part| part.to_str().unwrap().to_string()));
        path.pop_if(|name| name == "mod" || name == root_file);
        if !inside.starts_with(COMMAND) && !inside.ends_with("tests") {
            modules.insert(path, fs::read_to_string(&file).unwrap());
        }
    }
    modules
}

fn source_tree() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The imports of a room from one that is listed after it.
fn upward_imports(imports: &Imports, rooms: &[&str]) -> Vec<String> {
    let place = |file: &ItemPath| {
        let room = file.get(1)?;
        Some(rooms.iter().position(|listed| listed == room).unwrap_or_else(|| panic!("the page lacks {room}")))
    };
    let mut upwards = Vec::new();
    for (file, imported) in imports {
        for other in imported.iter().filter(|other| place(file).is_some() && place(other) > place(file)) {
            upwards.push(format!("{} imports {}", file.join("::"), other.join("::")));
        }
    }
    upwards
}

#[test]
fn rooms_import_downwards_only() {
    let page = fs::read_to_string(source_tree().with_file_name("docs/architecture.md")).unwrap();
    let table = page.split("## The rooms").nth(1).unwrap().split("\n## ").next().unwrap();
    let rooms = Vec::from_iter(table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
    assert_eq!(upward_imports(&imports::of(&modules(&source_tree(), "lib")), &rooms), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut circles = imports::circles(&imports::of(&modules(&source_tree(), "lib")));
    circles.extend(imports::circles(&imports::of(&modules(&source_tree().join(COMMAND), "main"))));
    assert!(circles.is_empty(), "{circles:#?}");
}

fn planted(files: &[(&str, &str)]) -> Imports {
    let path = |name: &str| name.split_terminator("::").map(String::from).collect();
    imports::of(
        &files.iter().map(|&(name, text)| (path(name), text.into())).chain([(Vec::new(), String::new())]).collect(),
    )
}

#[test]
fn planted_circles_are_found() {
    let room = ("part::room", "mod a; mod b; pub use a::Thing;");
    let ways_back = [
        "use super::a::Thing;",
        "use super::Thing;",
        "use crate::part::{room::{self, a::{Thing}}};",
        "fn f() { super::a::g() }",
    ];
    for way_back in ways_back {
        let imports = planted(&[room, ("part::room::a", "use super::b;"), ("part::room::b", way_back)]);
        assert_eq!(Vec::from_iter(imports::circles(&imports)), [["part::room::a", "part::room::b"]], "{way_back}");
    }
    let harmless = "// super::a\nconst TEXT: &str = \"super::a\";";
    assert!(
        imports::circles(&planted(&[room, ("part::room::a", "use super::b;"), ("part::room::b", harmless)])).is_empty()
    );
}

#[test]
fn planted_upward_imports_are_found() {
    for way_up in ["use crate::part::{high::{Thing}};", "use super::high::Thing;"] {
        let imports = planted(&[("part::low", way_up), ("part::high", "")]);
        assert_eq!(upward_imports(&imports, &["low", "high"]), ["part::low imports part::high"]);
    }
}

/// They, and all below them, may use Linux as they please.
const LINUX_ONLY: [&str; 7] = [
    "tools/check",
    "tools/host_files",
    "tools/host_link",
    "tools/libraries",
    "tools/size",
    "interfaces/driver/host_tasks",
    "interfaces/command/stand_ins",
];
const GATE: &str = r#"#[cfg(target_os = "linux")]"#;
const GATE_WITH_SUBSTITUTE: &str = r#"#[cfg_attr(not(target_os = "linux"), path = "#;
const UNUSED_ELSEWHERE: &str = r#"#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]"#;

/// Whether `next`, the line after a gate, declares a part that is Linux-only or hands one to the command.
fn is_gated_part(next: &str) -> bool {
    let mut names = LINUX_ONLY.iter().filter_map(|part| Path::new(part).file_stem()?.to_str());
    names.any(|name| {
        next.ends_with(&format!("mod {name};")) || next.starts_with(&format!("pub use crate::tools::{name}::"))
    })
}

/// The lines that depend on a system, but for the gates.
fn system_lines(text: &str) -> Vec<&str> {
    const PATHS: [&str; 7] = ["libc::", "rustix::", "nix::", "landlock::", "windows_sys::", "std::os::", " os::"];
    const CONDITIONS: [&str; 6] = ["unix", "windows", "target_os", "target_family", "target_env", "target_vendor"];
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.starts_with("//")));
    let mut found = Vec::new();
    for (at, &line) in lines.iter().enumerate() {
        let is_gate = line == GATE || line.starts_with(GATE_WITH_SUBSTITUTE);
        if line == UNUSED_ELSEWHERE || is_gate && lines.get(at + 1).is_some_and(|next| is_gated_part(next)) {
            continue;
        }
        let has_condition = line.contains("cfg") && CONDITIONS.iter().any(|word| line.contains(word));
        if has_condition || PATHS.iter().any(|path| line.contains(path)) {
            found.push(line);
        }
    }
    found
}

#[test]
fn only_sys_knows_the_system() {
    let root = source_tree();
    for file in sources(&root) {
        if !LINUX_ONLY.iter().chain(&["foundations/sys"]).any(|part| file.starts_with(root.join(part))) {
            let text = fs::read_to_string(&file).unwrap();
            assert_eq!(system_lines(&text), [""; 0], "in {}", file.display());
        }
    }
}

#[test]
fn lines_that_depend_on_a_system_are_found() {
    for line in ["#[cfg(unix)]", "if cfg!(windows) {", "use std::os::fd;", "use std::{fs, os::fd};", "libc::exit(0)"] {
        assert_eq!(system_lines(line), [line]);
    }
    assert_eq!(system_lines(&format!("{GATE}\nmod check;\n{GATE}\nmod input;\n// libc::exit")), [GATE]);
}
