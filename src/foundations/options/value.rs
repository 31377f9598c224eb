//! Turns the text of a value into a checked value.

use std::ffi::OsString;

use super::error::{MAX_VALUES, ParseError};
use super::spec::{Kind, Spec};
use super::text::lossy;
use crate::foundations::sys;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Text(Vec<u8>),
}

impl Value {
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Value::Boolean(value) => value.to_string().into_bytes(),
            Value::Integer(value) => value.to_string().into_bytes(),
            Value::Text(text) => text.clone(),
        }
    }

    /// A boolean as 0 or 1, and text as 0.
    pub fn integer(&self) -> i64 {
        match *self {
            Value::Boolean(value) => value.into(),
            Value::Integer(value) => value,
            Value::Text(_) => 0,
        }
    }
}

/// A value, and its place among all values on the command line, counted from 1.
#[derive(Debug, Clone)]
pub struct Item {
    pub value: Value,
    pub position: u32,
}

impl Item {
    pub fn to_os_string(&self) -> OsString {
        sys::text::os_string(self.value.to_bytes())
    }
}

/// Reads `text` as a value of the option, and checks that it is an allowed one.
pub(super) fn convert(spec: &Spec, text: &[u8]) -> Result<Value, ParseError> {
    let value = read(spec.kind, text)?;
    // Numbers and booleans are compared by value, so `0x10` matches the keyword `16`.
    let equals_value = |keyword: &str| match &value {
        Value::Text(text) => keyword.as_bytes() == text,
        _ => read(spec.kind, keyword.as_bytes()).is_ok_and(|allowed| allowed == value),
    };
    if spec.keywords.is_empty() || spec.allowed_values().any(equals_value) {
        Ok(value)
    } else {
        Err(ParseError::NotAllowed { option: spec.long.to_string(), value: lossy(text) })
    }
}

/// Reads `text` as a value of this kind, and checks a number's range.
fn read(kind: Kind, text: &[u8]) -> Result<Value, ParseError> {
    let (name, range) = match kind {
        Kind::Text | Kind::FileList => return Ok(Value::Text(text.to_vec())),
        Kind::Boolean if text == b"true" || text == b"false" => return Ok(Value::Boolean(text == b"true")),
        Kind::Boolean => return Err(ParseError::NotABoolean(lossy(text))),
        Kind::Integer => ("32-bit integer", i32::MIN.into()..=i32::MAX.into()),
        Kind::Integer64 => ("64-bit integer", i64::MIN.into()..=i64::MAX.into()),
        Kind::Hex => ("32-bit hex", 0..=u32::MAX.into()),
        Kind::Hex64 => ("64-bit hex", 0..=i128::from(u64::MAX)),
    };
    let is_hex = matches!(kind, Kind::Hex | Kind::Hex64);
    match c_integer(text, is_hex) {
        Some(number) if range.contains(&number) => Ok(Value::Integer(number as i64)),
        Some(_) => Err(ParseError::OutOfRange(name, lossy(text))),
        None => Err(ParseError::NotANumber(lossy(text))),
    }
}

/// Reads all of `text` as C's `strtol` does: leading blanks, a sign, and `0x` or `0` for the base. Empty text is 0.
fn c_integer(text: &[u8], is_hex: bool) -> Option<i128> {
    if text.is_empty() {
        return Some(0);
    }
    let (sign, unsigned) = match text.trim_ascii_start() {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    };
    let (base, digits) = match unsigned {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        _ if is_hex => (16, unsigned),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let add_digit = |sum: i128, &digit: &u8| {
        Some(sum.saturating_mul(base.into()).saturating_add(char::from(digit).to_digit(base)?.into()))
    };
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0, add_digit).map(|magnitude| sign * magnitude)
}

/// Splits a list at commas outside double quotes. Quotes, outer blanks and empty items are dropped.
pub(super) fn split_list(text: &[u8]) -> Result<Vec<Vec<u8>>, ParseError> {
    let mut items = Vec::new();
    let mut item = Vec::new();
    let mut quoted = false;
    // The added comma ends the last item.
    for &byte in text.iter().chain(b",") {
        match byte {
            b'"' => quoted = !quoted,
            _ if items.len() > MAX_VALUES => return Err(ParseError::TooManyValues),
            b',' if !quoted => {
                let trimmed = item.trim_ascii();
                if !trimmed.is_empty() {
                    items.push(trimmed.to_vec());
                }
                item.clear();
            }
            _ => item.push(byte),
        }
    }
    if quoted {
        return Err(ParseError::Stray("\""));
    }
    Ok(items)
}
