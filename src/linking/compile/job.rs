//! A compile as a pure job: bytes and options in, bytes and messages out.

use super::cache::Key;

#[derive(Debug, Clone, Copy, PartialEq, Eq, enum_map::Enum)]
pub enum Tool {
    /// ptxas, or the host's own compiler: PTX to a cubin.
    Assembler,
    /// nvJitLink: LTO IR to PTX.
    Optimizer,
    /// nvJitLink: LTO IR to a cubin.
    Both,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Tool::Assembler => "ptxas",
            Tool::Optimizer | Tool::Both => "nvJitLink",
        }
    }
}

/// All that a result depends on, beside the tool's own file. No name of an input is part of it.
pub struct CompileJob<'j> {
    pub tool: Tool,
    pub options: Vec<Vec<u8>>,
    pub inputs: Vec<&'j [u8]>,
}

impl CompileJob<'_> {
    pub fn key(&self, tool: Key) -> Key {
        let count = (self.options.len() as u64).to_le_bytes();
        let name = if self.tool == Tool::Both { "nvJitLink and its ptxas" } else { self.tool.name() };
        let head = [name.as_bytes(), tool.as_bytes(), &count];
        Key::of(head.into_iter().chain(self.options.iter().map(Vec::as_slice)).chain(self.inputs.iter().copied()))
    }
}

#[derive(Clone)]
pub struct Compiled {
    pub bytes: Vec<u8>,
    /// What the tool said, with a [`placeholder`] for each input's name.
    pub messages: String,
}

/// The error is what the tool said.
pub type ToolResult<T> = Result<T, String>;

pub fn placeholder(input: usize) -> String {
    format!("<input {input}>")
}

pub fn with_names(messages: &str, names: &[impl AsRef<str>]) -> String {
    let mut pieces = messages.split("<input ");
    let start = pieces.next().unwrap_or_default().to_string();
    pieces.fold(start, |text, piece| {
        let named = piece
            .split_once('>')
            .and_then(|(number, rest)| Some((names.get(number.parse::<usize>().ok()?)?.as_ref(), rest)));
        let (name, rest) = named.unwrap_or(("<input ", piece));
        text + name + rest
    })
}
