//! The records of `.nv.info` and `.nv.compat`.

mod table;

pub use table::*;

use super::{Checked, Flaw, u32_at};

/// How a record holds its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Flag = 1,
    Byte = 2,
    Half = 3,
    Sized = 4,
}

/// One record: a form, a code, and either a 16-bit value or that many bytes of payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attribute<'a> {
    pub form: Form,
    pub code: u8,
    pub short: u16,
    pub payload: &'a [u8],
}

impl<'a> Attribute<'a> {
    /// A record without a payload.
    pub fn small(form: Form, code: u8, short: u16) -> Self {
        Attribute { form, code, short, payload: &[] }
    }

    /// The value of a record that holds one number. A flag counts as 1.
    pub fn value(&self) -> u32 {
        match self.form {
            Form::Flag => 1,
            Form::Sized => self.word(0),
            Form::Byte | Form::Half => self.short.into(),
        }
    }

    /// A word of the payload, or 0 past its end.
    pub fn word(&self, index: usize) -> u32 {
        u32_at(self.payload, 4 * index).unwrap_or(0)
    }

    /// Appends the record to `out`, as a section stores it.
    pub fn write(&self, out: &mut Vec<u8>) {
        let [low, high] = self.short.to_le_bytes();
        out.extend_from_slice(&[self.form as u8, self.code, low, high]);
        out.extend_from_slice(self.payload);
    }

    /// Splits off the first record, if it is whole and has a known form.
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[form, code, low, high], rest) = bytes.split_first_chunk()?;
        let short = u16::from_le_bytes([low, high]);
        let (form, size) = match form {
            1 => (Form::Flag, 0),
            2 => (Form::Byte, 0),
            3 => (Form::Half, 0),
            4 => (Form::Sized, short.into()),
            _ => return None,
        };
        let (payload, rest) = rest.split_at_checked(size)?;
        Some((Attribute { form, code, short, payload }, rest))
    }
}

/// The most words that one record holds.
const MAX_WORDS: usize = 0xffff / 4;

/// Appends `words` as records with this code: as many as they need, and none for no words.
pub fn write_words(out: &mut Vec<u8>, code: u8, words: &[u32]) {
    for record in words.chunks(MAX_WORDS) {
        Attribute::small(Form::Sized, code, 4 * record.len() as u16).write(out);
        for word in record {
            out.extend_from_slice(&word.to_le_bytes());
        }
    }
}

/// The records of a section that [`visit`] has accepted.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Attribute<'_>> + Clone {
    std::iter::from_fn(move || {
        let (attribute, rest) = Attribute::split(bytes)?;
        bytes = rest;
        Some(attribute)
    })
}

/// Checks the framing of each record and passes it on.
pub fn visit<'a>(mut bytes: &'a [u8], mut each: impl FnMut(Attribute<'a>) -> Checked<()>) -> Checked<()> {
    while !bytes.is_empty() {
        let Some((attribute, rest)) = Attribute::split(bytes) else {
            return Err(match *bytes {
                [form @ (0 | 5..), code, ..] => Flaw::Malformed(format!("attribute {code:#x} has the form {form}")),
                _ => "an attribute is cut short".into(),
            });
        };
        each(attribute)?;
        bytes = rest;
    }
    Ok(())
}
