//! Reads the statements of a function, and tells its own names from the module's.

use foldhash::HashMap;

use super::Unknown;
use super::lexer::{Lexer, Token};
use super::parser::Unresolved;

/// The place in which a name stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mention {
    /// Where the item itself is declared.
    Own,
    /// Some scope of the function has declared it.
    Local,
    Label,
    Operand,
    Callee,
    File,
    String,
}

#[derive(Default)]
pub struct Scopes<'t> {
    /// The names of all open scopes, and where each scope's start.
    names: Vec<&'t str>,
    starts: Vec<usize>,
    /// How many of those scopes declare each name.
    counts: HashMap<&'t str, usize>,
}

impl<'t> Scopes<'t> {
    /// No item's name starts with `%`, so such names need no care.
    pub fn declare(&mut self, name: Token<'t>, mentions: &mut Vec<(Token<'t>, Mention)>) {
        if !name.text.starts_with('%') {
            self.names.push(name.text);
            *self.counts.entry(name.text).or_default() += 1;
            mentions.push((name, Mention::Local));
        }
    }

    pub fn read_body(mut self, lexer: &mut Lexer<'t>, read: &mut Unresolved<'t>) -> Result<(), Unknown> {
        loop {
            let token = lexer.take()?;
            match token.text {
                "{" => self.starts.push(self.names.len()),
                "}" => {
                    for name in self.names.split_off(self.starts.pop().unwrap_or(0)) {
                        self.counts.entry(name).and_modify(|count| *count -= 1);
                    }
                    if self.starts.is_empty() {
                        return Ok(());
                    }
                }
                ";" => {}
                ".loc" => location(lexer, &mut read.mentions)?,
                ".reg" | ".param" | ".local" | ".shared" | ".global" | ".const" => {
                    read.item.has_own_variables |= matches!(token.text, ".global" | ".const");
                    self.declaration(lexer, read)?;
                }
                ".pragma" | ".callprototype" | ".calltargets" | ".branchtargets" => {
                    self.operands(lexer, read, false)?
                }
                "@" => {
                    lexer.accept("!");
                    self.mention(lexer.word()?, Mention::Operand, read);
                }
                _ if !token.is_word() => return Err(lexer.unknown(token)),
                _ if lexer.accept(":") => read.mentions.push((token, Mention::Label)),
                "div" | "rem" | "sqrt" | "rsqrt" | "rcp" => {
                    while lexer.ahead.text.starts_with('.') && lexer.take().is_ok() {}
                    read.item.expanded.push(&lexer.text[token.start..lexer.end]);
                    self.operands(lexer, read, false)?
                }
                opcode => self.operands(lexer, read, opcode == "call")?,
            }
        }
    }

    fn mention(&self, token: Token<'t>, place: Mention, read: &mut Unresolved<'t>) {
        let is_register = token.text.starts_with('%');
        let is_local = !is_register && self.counts.get(token.text).is_some_and(|&count| count > 0);
        read.item.calls_indirectly |= place == Mention::Callee && (is_register || is_local);
        read.mentions.extend((!is_register).then_some((token, if is_local { Mention::Local } else { place })));
    }

    /// The first name of a call that is outside parentheses is what it calls.
    fn operands(&self, lexer: &mut Lexer<'t>, read: &mut Unresolved<'t>, is_call: bool) -> Result<(), Unknown> {
        let (mut is_in_list, mut seeks_callee) = (false, is_call);
        loop {
            match lexer.take()? {
                Token { text: ";", .. } => return Ok(()),
                Token { text: bracket @ ("(" | ")"), .. } => is_in_list = bracket == "(",
                token if token.is_word() => {
                    let is_callee = !is_in_list && std::mem::take(&mut seeks_callee);
                    self.mention(token, if is_callee { Mention::Callee } else { Mention::Operand }, read);
                }
                _ => {}
            }
        }
    }

    fn declaration(&mut self, lexer: &mut Lexer<'t>, read: &mut Unresolved<'t>) -> Result<(), Unknown> {
        let (mut is_in_values, mut depth) = (false, 0);
        loop {
            let token = lexer.take()?;
            match token.text {
                ";" => return Ok(()),
                "=" => is_in_values = true,
                "," if depth == 0 => is_in_values = false,
                "{" | "(" | "[" => depth += 1,
                "}" | ")" | "]" => depth -= 1,
                _ if !token.is_word() => {}
                _ if is_in_values || depth > 0 => self.mention(token, Mention::Operand, read),
                // `r<4>` declares r0 to r3. Those are left as they are, and at worst taken for the module's.
                _ if lexer.ahead.text == "<" => {}
                _ => self.declare(token, &mut read.mentions),
            }
        }
    }
}

/// `FILE LINE COLUMN`, perhaps with `, function_name STRING, inlined_at FILE LINE COLUMN`.
fn location<'t>(lexer: &mut Lexer<'t>, mentions: &mut Vec<(Token<'t>, Mention)>) -> Result<(), Unknown> {
    loop {
        mentions.push((lexer.take()?, Mention::File));
        lexer.number().and_then(|_| lexer.number())?;
        if !lexer.accept(",") {
            return Ok(());
        }
        lexer.expect("function_name")?;
        mentions.push((lexer.word()?, Mention::String));
        lexer.expect(",").and_then(|()| lexer.expect("inlined_at"))?;
    }
}
