//! Reads the statements of a function, and tells its own names from the module's.

use foldhash::HashMap;

use super::item::Item;
use super::lexer::{Lexer, Token, Unknown};

/// The place in which a name stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Where the item itself is declared.
    Own,
    Label,
    Operand,
    Callee,
    /// The name of an inlined function, in line information.
    String,
}

/// A name that no scope of the function declares.
pub struct Mention<'t> {
    pub token: Token<'t>,
    pub role: Role,
}

/// An item as it was read, before all the module's names are known.
pub struct Unresolved<'t> {
    pub item: Item<'t>,
    /// Where its text starts in the module.
    pub start: usize,
    pub mentions: Vec<Mention<'t>>,
}

enum Declared<'t> {
    Name(&'t str),
    /// `r<4>` declares r0 to r3.
    Range(&'t str),
}

#[derive(Default)]
pub struct Scopes<'t> {
    /// What all open scopes declare, and where each scope's part starts.
    declared: Vec<Declared<'t>>,
    starts: Vec<usize>,
    /// How many of those scopes declare each name.
    names: HashMap<&'t str, usize>,
    /// For each stem, the length of the longest range so far, as each range was declared.
    ranges: HashMap<&'t str, Vec<u64>>,
}

impl<'t> Scopes<'t> {
    /// Declares a name in the innermost scope. No item's name starts with `%`, so such names need no care.
    pub fn declare(&mut self, name: &'t str) {
        if !name.starts_with('%') {
            self.declared.push(Declared::Name(name));
            *self.names.entry(name).or_default() += 1;
        }
    }

    /// Declares `stem<length>`, the names from `stem0` up, in the innermost scope. A stem with `%` needs no care.
    fn declare_range(&mut self, stem: &'t str, length: u64) {
        if !stem.starts_with('%') {
            self.declared.push(Declared::Range(stem));
            let lengths = self.ranges.entry(stem).or_default();
            // A shorter range does not hide the rest of a longer one around it.
            lengths.push(length.max(lengths.last().copied().unwrap_or(0)));
        }
    }

    /// Ends the innermost scope, and forgets what it has declared.
    fn close(&mut self) {
        let start = self.starts.pop().unwrap_or(0);
        for declared in self.declared.drain(start..) {
            match declared {
                Declared::Name(name) => *self.names.entry(name).or_insert(1) -= 1,
                Declared::Range(stem) => _ = self.ranges.entry(stem).or_default().pop(),
            }
        }
    }

    /// Whether `name` is the function's own: a register, or a name that an open scope declares.
    fn declares(&self, name: &str) -> bool {
        if name.starts_with('%') || self.names.get(name).is_some_and(|&count| count > 0) {
            return true;
        }
        // Otherwise it may be in a range: `r3` is declared by `r<4>` or a longer one.
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let Some(&length) = self.ranges.get(stem).and_then(|lengths| lengths.last()) else { return false };
        name[stem.len()..].parse::<u64>().is_ok_and(|number| number < length)
    }

    /// Reads a function's body from brace to brace. It notes in `read` each label and each name that the function does
    /// not declare, and whether it calls through a register or declares a variable in global or constant memory.
    pub fn read_body(mut self, lexer: &mut Lexer<'t>, read: &mut Unresolved<'t>) -> Result<(), Unknown> {
        loop {
            let token = lexer.take()?;
            match token.text {
                "{" => self.starts.push(self.declared.len()),
                "}" => {
                    self.close();
                    if self.starts.is_empty() {
                        return Ok(());
                    }
                }
                ";" => {}
                ".loc" => {
                    let strings = location(lexer)?;
                    read.mentions.extend(strings.into_iter().map(|token| Mention { token, role: Role::String }));
                }
                ".reg" | ".param" | ".local" | ".shared" | ".global" | ".const" => {
                    read.item.has_own_variables |= matches!(token.text, ".global" | ".const");
                    self.declaration(lexer, read)?;
                }
                ".pragma" | ".callprototype" | ".calltargets" | ".branchtargets" => {
                    self.operands(lexer, read, token.text)?
                }
                // A guard, `@p` or `@!p`.
                "@" => {
                    lexer.accept("!");
                    self.mention(lexer.word()?, Role::Operand, read);
                }
                _ if !token.is_word() => return Err(lexer.unknown(token)),
                _ if lexer.accept(":") => read.mentions.push(Mention { token, role: Role::Label }),
                opcode => self.operands(lexer, read, opcode)?,
            }
        }
    }

    /// Notes a name that is not the function's own. A call through one of its own is an indirect call.
    fn mention(&self, token: Token<'t>, role: Role, read: &mut Unresolved<'t>) {
        if !self.declares(token.text) {
            read.mentions.push(Mention { token, role });
        } else if role == Role::Callee {
            read.item.calls_indirectly = true;
        }
    }

    /// Reads the rest of a statement, and notes its names. The first name of a call that is outside parentheses is what
    /// it calls.
    fn operands(&self, lexer: &mut Lexer<'t>, read: &mut Unresolved<'t>, opcode: &str) -> Result<(), Unknown> {
        let mut is_in_list = false;
        let mut seeks_callee = opcode == "call";
        loop {
            let token = lexer.take()?;
            match token.text {
                ";" => return Ok(()),
                "(" => is_in_list = true,
                ")" => is_in_list = false,
                _ if !token.is_word() => {}
                _ if seeks_callee && !is_in_list => {
                    seeks_callee = false;
                    self.mention(token, Role::Callee, read);
                }
                _ => self.mention(token, Role::Operand, read),
            }
        }
    }

    /// Reads the rest of a declaration. It declares the new names, and notes those in their values.
    fn declaration(&mut self, lexer: &mut Lexer<'t>, read: &mut Unresolved<'t>) -> Result<(), Unknown> {
        let mut is_in_values = false;
        let mut depth = 0;
        loop {
            let token = lexer.take()?;
            match token.text {
                ";" => return Ok(()),
                "=" => is_in_values = true,
                "," if depth == 0 => is_in_values = false,
                "{" | "(" | "[" => depth += 1,
                "}" | ")" | "]" => depth -= 1,
                _ if !token.is_word() => {}
                _ if is_in_values || depth > 0 => self.mention(token, Role::Operand, read),
                // A range, such as `r<4>`.
                stem if lexer.accept("<") => {
                    // If the stem ends in a digit, it is not plain where a register's number starts.
                    if !stem.starts_with('%') && stem.ends_with(|letter: char| letter.is_ascii_digit()) {
                        return Err(lexer.unknown(token));
                    }
                    self.declare_range(stem, lexer.number()?);
                }
                name => self.declare(name),
            }
        }
    }
}

/// Reads the operands of `.loc`: `FILE LINE COLUMN`, and any number of `, function_name LABEL, inlined_at FILE LINE
/// COLUMN`. Gives the labels, which name strings of `.debug_str`.
pub fn location<'t>(lexer: &mut Lexer<'t>) -> Result<Vec<Token<'t>>, Unknown> {
    let mut strings = Vec::new();
    loop {
        for _ in ["file", "line", "column"] {
            lexer.number()?;
        }
        if !lexer.accept(",") {
            return Ok(strings);
        }
        lexer.expect("function_name")?;
        strings.push(lexer.word()?);
        lexer.expect(",")?;
        lexer.expect("inlined_at")?;
    }
}
