//! A compile as a pure job: bytes and options in, bytes and messages out.

use super::key::Key;
use crate::foundations::diagnostics::Stop;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    /// ptxas, or the caller's own compiler: PTX to a cubin.
    Assembler,
    /// nvJitLink: LTO IR to PTX.
    Optimizer,
    /// nvJitLink with its own copy of ptxas: LTO IR to a cubin.
    OptimizerAndAssembler,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Tool::Assembler => "ptxas",
            Tool::Optimizer | Tool::OptimizerAndAssembler => "nvJitLink",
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
    /// The hash of the job, and of the file of the tool that is to do it.
    pub fn key(&self, tool_identity: Key) -> Key {
        let count = (self.options.len() as u64).to_le_bytes();
        let name = if self.tool == Tool::OptimizerAndAssembler { "nvJitLink and its ptxas" } else { self.tool.name() };
        let head = [name.as_bytes(), tool_identity.as_bytes(), &count];
        Key::of(head.into_iter().chain(self.options.iter().map(Vec::as_slice)).chain(self.inputs.iter().copied()))
    }
}

#[derive(Clone)]
pub struct Compiled {
    pub bytes: Vec<u8>,
    /// What the tool said, with a [`placeholder`] for each input's name.
    pub messages: String,
}

/// Why a tool gave no result.
pub enum ToolFailure {
    /// What it said, or why it could not be run.
    Said(String),
    /// The link ends for a reason of its own, such as a cancellation.
    Stop(Stop),
}

impl From<Stop> for ToolFailure {
    fn from(stop: Stop) -> Self {
        ToolFailure::Stop(stop)
    }
}

pub type ToolResult<T> = Result<T, ToolFailure>;

/// What stands for the name of a job's input in messages.
pub fn placeholder(input: usize) -> String {
    format!("<input {input}>")
}

/// Replaces each [`placeholder`] in `messages` by its input's name.
pub fn with_names(messages: &str, names: &[impl AsRef<str>]) -> String {
    let mut pieces = messages.split("<input ");
    let mut text = pieces.next().unwrap_or_default().to_string();
    for piece in pieces {
        if let Some((number, rest)) = piece.split_once('>')
            && let Ok(input) = number.parse::<usize>()
            && let Some(name) = names.get(input)
        {
            text.extend([name.as_ref(), rest]);
        } else {
            text.extend(["<input ", piece]);
        }
    }
    text
}
