//! The instructions of a function, for those who follow a value through it.

use super::body::location;
use super::item::Item;
use super::lexer::{Lexer, Unknown};

/// An instruction, or a declaration. Its guard is left out.
pub struct Statement<'t> {
    /// Such as `ld`, or `.reg`.
    pub opcode: &'t str,
    /// Such as `.param` and `.u64`.
    pub modifiers: Vec<&'t str>,
    pub operands: Vec<Operand<'t>>,
}

#[derive(Default)]
pub struct Operand<'t> {
    /// The registers and names in it.
    pub words: Vec<&'t str>,
    /// It stands in parentheses, as the results and the arguments of a call do.
    pub is_list: bool,
}

/// The statements of a function's body, without its labels, braces and line information.
pub fn statements<'t>(function: &Item<'t>) -> Result<Vec<Statement<'t>>, Unknown> {
    let mut lexer = Lexer::new(function.contents());
    let mut statements = Vec::new();
    while !lexer.ahead.text.is_empty() {
        match lexer.take()?.text {
            "{" | "}" | ";" => {}
            ".loc" => _ = location(&mut lexer)?,
            // A guard, `@p` or `@!p`.
            "@" => {
                lexer.accept("!");
                lexer.word()?;
            }
            // A label.
            _ if lexer.accept(":") => {}
            opcode => statements.push(rest_of_statement(opcode, &mut lexer)?),
        }
    }
    Ok(statements)
}

/// Reads the modifiers and the operands that follow `opcode`, and the closing `;`.
fn rest_of_statement<'t>(opcode: &'t str, lexer: &mut Lexer<'t>) -> Result<Statement<'t>, Unknown> {
    let mut statement = Statement { opcode, modifiers: Vec::new(), operands: Vec::new() };
    while lexer.ahead.text.starts_with('.') {
        statement.modifiers.push(lexer.take()?.text);
    }
    let mut operand = Operand::default();
    let mut depth = 0;
    loop {
        let token = lexer.take()?;
        match token.text {
            ";" => {
                statement.operands.push(operand);
                return Ok(statement);
            }
            "," if depth == 0 => statement.operands.push(std::mem::take(&mut operand)),
            "{" | "[" | "(" => {
                operand.is_list |= token.text == "(";
                depth += 1;
            }
            "}" | "]" | ")" => depth -= 1,
            word if token.is_word() => operand.words.push(word),
            _ => {}
        }
    }
}
