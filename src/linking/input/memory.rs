//! Inputs that the caller holds in memory, and their places among those of the command line.

use std::collections::VecDeque;
use std::path::{Component, Path, PathBuf};

use foldhash::HashMap;

use super::InputKind;

#[derive(Clone, Copy)]
pub struct MemoryInput<'a> {
    pub name: &'a Path,
    pub bytes: &'a [u8],
    pub kind: Option<InputKind>,
}

#[derive(Clone, Copy)]
pub struct Named<'n, 'a> {
    pub path: &'n Path,
    pub held: Option<Held<'a>>,
}

#[derive(Clone, Copy)]
pub struct Held<'a> {
    pub input: MemoryInput<'a>,
    /// How many earlier inputs in memory have its name.
    pub namesakes: usize,
}

/// Joins `path` to `directory` and resolves each `..`, without looking at any file, so that names can be compared.
fn plain_spelling(path: &Path, directory: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in directory.join(path).components() {
        if component == Component::ParentDir { _ = plain.pop() } else { plain.push(component) }
    }
    plain
}

/// Takes the first item out of the queue, but leaves the last one there to be given again.
fn next_or_last(queue: &mut VecDeque<usize>) -> Option<usize> {
    if queue.len() > 1 { queue.pop_front() } else { queue.front().copied() }
}

/// All inputs in link order. Each name on the command line takes the next input in memory that has it, or the last
/// one again. Those that are left follow.
pub fn arrange<'n, 'a: 'n>(files: &'n [PathBuf], memory: &[MemoryInput<'a>]) -> Vec<Named<'n, 'a>> {
    if memory.is_empty() {
        return files.iter().map(|path| Named { path, held: None }).collect();
    }
    let directory = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let mut by_name = HashMap::<_, VecDeque<usize>>::default();
    let mut held = Vec::new();
    for (at, &input) in memory.iter().enumerate() {
        let namesakes = by_name.entry(plain_spelling(input.name, &directory)).or_default();
        held.push(Held { input, namesakes: namesakes.len() });
        namesakes.push_back(at);
    }
    let mut is_named = vec![false; memory.len()];
    let mut all = Vec::with_capacity(files.len());
    for path in files {
        let found = by_name.get_mut(&plain_spelling(path, &directory)).and_then(next_or_last);
        if let Some(at) = found {
            is_named[at] = true;
        }
        all.push(Named { path, held: found.map(|at| held[at]) });
    }
    let rest = held.iter().zip(is_named).filter(|&(_, is_named)| !is_named);
    all.extend(rest.map(|(&held, _)| Named { path: held.input.name, held: Some(held) }));
    all
}
