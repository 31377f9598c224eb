//! Each room imports only from those that docs/architecture.md lists before it, and only `sys` knows the
//! operating system.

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

/// They, and all below them, may use Linux as they please.
const LINUX_ONLY: [&str; 7] =
    ["check", "host", "host_link", "libraries", "size", "driver/host_tasks", "command/stand_ins"];
const GATE: &str = r#"#[cfg(target_os = "linux")]"#;
const GATE_WITH_SUBSTITUTE: &str = r#"#[cfg_attr(not(target_os = "linux"), path = "#;
const UNUSED_ELSEWHERE: &str = r#"#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]"#;

/// Whether `next`, the line after a gate, declares a part that is Linux-only or hands one to the command.
fn is_gated_part(next: &str) -> bool {
    let mut names = LINUX_ONLY.iter().filter_map(|part| Path::new(part).file_stem()?.to_str());
    names.any(|name| next == format!("mod {name};") || next.starts_with(&format!("pub use crate::{name}::")))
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
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in sources(&root) {
        if !LINUX_ONLY.iter().chain(&["sys"]).any(|part| file.starts_with(root.join(part))) {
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

#[test]
fn imports_are_found() {
    assert_eq!(imports("use crate::{a, b};\n// crate::c\nlet x = crate::d::e();"), ["a", "", "b", "d"]);
}
