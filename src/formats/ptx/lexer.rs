//! Splits PTX into tokens.

use std::ops::Range;

/// What the parser met, and does not know.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the parser does not know '{word}', in line {line} of the PTX")]
pub struct Unknown {
    pub(super) word: String,
    pub(super) line: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Token<'t> {
    /// Empty at the end of the module.
    pub text: &'t str,
    pub start: usize,
}

impl Token<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// Whether it is a name, a register or an opcode.
    pub fn is_word(&self) -> bool {
        matches!(self.text.as_bytes(), [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] | [b'%', _, ..])
    }
}

#[derive(Default)]
pub struct Lexer<'t> {
    pub text: &'t str,
    pub ahead: Token<'t>,
    /// Where the last token that was taken ends.
    pub end: usize,
}

impl<'t> Lexer<'t> {
    pub fn new(text: &'t str) -> Self {
        let mut lexer = Lexer { text, ..Lexer::default() };
        lexer.ahead = lexer.scan(0);
        lexer
    }

    /// The first token from `start` on, past white space and comments.
    fn scan(&self, mut start: usize) -> Token<'t> {
        loop {
            let rest = self.text.as_bytes()[start..].trim_ascii_start();
            start = self.text.len() - rest.len();
            let length = match rest {
                [] => 0,
                [b'/', b'/' | b'*', ..] => {
                    start += length_of_comment(rest);
                    continue;
                }
                [b'"', ..] => length_of_string(rest),
                // A directive or a modifier; then a number; then a name or a register; and else a single character.
                [b'.', ..] => length_of_word(rest, b"_:"),
                [b'0'..=b'9', ..] => length_of_word(rest, b"."),
                [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%', ..] => length_of_word(rest, b"_$"),
                _ => self.text[start..].chars().next().map_or(0, char::len_utf8),
            };
            return Token { text: &self.text[start..start + length], start };
        }
    }

    /// Gives the token ahead, and moves past it. The end of the text is an error.
    pub fn take(&mut self) -> Result<Token<'t>, Unknown> {
        let token = self.ahead;
        // `#` starts a line for the preprocessor, which may change what all that follows means.
        if matches!(token.text, "" | "#") {
            return Err(self.unknown(token));
        }
        self.end = token.range().end;
        self.ahead = self.scan(self.end);
        Ok(token)
    }

    /// Takes the next token if it is `text`, and says whether it was.
    pub fn accept(&mut self, text: &str) -> bool {
        self.ahead.text == text && self.take().is_ok()
    }

    pub fn expect(&mut self, text: &str) -> Result<(), Unknown> {
        if self.accept(text) { Ok(()) } else { Err(self.unknown(self.ahead)) }
    }

    pub fn word(&mut self) -> Result<Token<'t>, Unknown> {
        if self.ahead.is_word() { self.take() } else { Err(self.unknown(self.ahead)) }
    }

    /// Takes a decimal number. One with a leading zero would be octal, and is refused.
    pub fn number(&mut self) -> Result<u64, Unknown> {
        let token = self.take()?;
        let number = token.text.parse().ok().filter(|&number| number == 0 || !token.text.starts_with('0'));
        number.ok_or_else(|| self.unknown(token))
    }

    /// The error for `token`, with its line.
    pub fn unknown(&self, token: Token) -> Unknown {
        let line = 1 + memchr::memchr_iter(b'\n', &self.text.as_bytes()[..token.start]).count();
        Unknown { word: token.text.chars().take(80).collect(), line }
    }
}

/// The length of the word that starts `text`. After its first byte it has letters, digits and the bytes of `also`.
fn length_of_word(text: &[u8], also: &[u8]) -> usize {
    1 + text[1..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || also.contains(byte)).count()
}

/// The length of the comment that starts `text`, or of all `text` if it is not closed.
fn length_of_comment(text: &[u8]) -> usize {
    let (opening, rest) = text.split_at(2);
    let closing: &[u8] = if opening == b"//" { b"\n" } else { b"*/" };
    memchr::memmem::find(rest, closing).map_or(text.len(), |at| opening.len() + at + closing.len())
}

/// The length of the string that starts `text`, with both quotes, or of all `text` if it is not closed.
fn length_of_string(text: &[u8]) -> usize {
    let mut is_escaped = false;
    for (at, &byte) in text.iter().enumerate().skip(1) {
        if byte == b'"' && !is_escaped {
            return at + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}
