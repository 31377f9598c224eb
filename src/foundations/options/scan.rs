//! Walks the arguments and gives each value to its option.

use std::path::Path;

use super::{Count, Item, Kind, MAX_VALUES, ParseError, Parser, Redefinition, Typed, Value, file, flags, lossy, value};
use crate::foundations::sys;

/// How deep options files may nest. A cycle ends here too.
const MAX_NESTING: usize = 16;
/// Bounds the work of files that each name the next many times.
const MAX_FILES: usize = 10_000;
const POSITIONAL_INDEX: usize = 0;
const UNKNOWN_INDEX: usize = 1;

struct Scanner<'p> {
    parser: &'p mut Parser,
    position: u32,
    bytes_left: u64,
    values_read: usize,
}

/// The option that an argument names, and the value that the same argument gives it.
struct Named<'t> {
    index: usize,
    given: Option<&'t [u8]>,
}

impl Parser {
    /// Parses a whole `argv`, the program's name included.
    pub fn parse(&mut self, argv: Vec<Vec<u8>>) -> Result<(), ParseError> {
        let mut arguments = argv.into_iter();
        self.program_path = arguments.next().unwrap_or_default();
        if let Some(argument) = arguments.as_slice().iter().find(|argument| sys::text::os_str(argument).is_none()) {
            return Err(ParseError::NotUnicode(lossy(argument)));
        }
        Scanner { parser: self, position: 0, bytes_left: file::MAX_SIZE, values_read: 0 }.scan(arguments, 0)
    }

    /// Parses its own options out of another program's command line, and gives all the other words as they are.
    /// A word after an option such as `-Xlinker` is that option's.
    pub fn parse_among_foreign(&mut self, words: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, ParseError> {
        let mut scanner = Scanner { parser: self, position: 0, bytes_left: file::MAX_SIZE, values_read: 0 };
        let (mut words, mut foreign) = (words.into_iter(), Vec::<Vec<u8>>::new());
        while let Some(word) = words.next() {
            let is_passed_on = foreign.last().is_some_and(|last| last.starts_with(b"-X"));
            let name = word.split(|&byte| byte == b'=').next().unwrap_or_default();
            if !is_passed_on && word.starts_with(b"-") && scanner.find(name).is_some() {
                scanner.option(&word, &mut words, 0)?;
            } else {
                foreign.push(word);
            }
        }
        Ok(foreign)
    }
}

fn names_existing_file(argument: &[u8]) -> bool {
    Path::new(&sys::text::os_string(argument.to_vec())).exists()
}

impl Scanner<'_> {
    /// Reads arguments that are `depth` options files deep. After an error the rest are kept as unread.
    fn scan(&mut self, mut arguments: std::vec::IntoIter<Vec<u8>>, depth: usize) -> Result<(), ParseError> {
        while let Some(argument) = arguments.next() {
            let result = match argument.as_slice() {
                [b'-', _, ..] => self.option(&argument, &mut arguments, depth),
                // `@path` names an options file, unless a file has that very name, with the `@`.
                [b'@', path @ ..] if !path.is_empty() && !names_existing_file(&argument) => self.include(path, depth),
                _ => {
                    self.store(POSITIONAL_INDEX, Value::Text(argument));
                    continue;
                }
            };
            if result.is_err() {
                self.parser.unread.extend(arguments);
                return result;
            }
        }
        Ok(())
    }

    /// Reads the option in `argument`, notes how it was typed, and stores its values. It takes its value from `rest` if
    /// it needs one and has none attached. An unknown option is collected or refused.
    fn option(
        &mut self,
        argument: &[u8],
        rest: &mut std::vec::IntoIter<Vec<u8>>,
        depth: usize,
    ) -> Result<(), ParseError> {
        let (name, assigned) = match memchr::memchr(b'=', argument) {
            Some(at) => (&argument[..at], Some(&argument[at + 1..])),
            None => (argument, None),
        };
        let named = self.find(name).map(|index| Named { index, given: assigned });
        let Some(Named { index, given }) = named.or_else(|| self.find_attached(argument)) else {
            if !self.parser.collect_unknown {
                return Err(ParseError::UnknownOption(lossy(&name[1..])));
            }
            self.store(UNKNOWN_INDEX, Value::Text(argument.to_vec()));
            return Ok(());
        };
        let spec = &self.parser.entries[index].spec;
        if spec.takes_rest {
            self.parser.rest.extend(&mut *rest);
        }
        let next_is_value = rest.as_slice().first().is_some_and(|next| !next.starts_with(b"-"));
        let count_before = rest.len();
        // The value is `true` for a switch. Otherwise it is the attached text or the next argument. An option with a
        // default keyword takes that keyword if no value follows.
        let text = match (spec.count, given, &spec.default_keyword) {
            (Count::None, Some(_), _) => return Err(ParseError::UnexpectedValue(lossy(name))),
            (Count::None, None, _) => b"true".to_vec(),
            (_, Some(text), _) => text.to_vec(),
            (_, None, Some(keyword)) if !next_is_value => keyword.as_bytes().to_vec(),
            (_, None, _) => rest.next().ok_or_else(|| ParseError::MissingValue(lossy(name)))?,
        };
        self.parser.typed.push(Typed { entry: index, word: argument.into() });
        // A value that was an argument of its own is noted as typed too.
        if rest.len() < count_before {
            self.parser.typed.push(Typed { entry: index, word: text.clone() });
        }
        self.store_values(index, text, depth)
    }

    /// Gives an option the value or the list in `text`. Options files are read at once.
    fn store_values(&mut self, index: usize, text: Vec<u8>, depth: usize) -> Result<(), ParseError> {
        let spec = &self.parser.entries[index].spec;
        let texts =
            if spec.count == Count::Many && spec.splits_at_commas { value::split_list(&text)? } else { vec![text] };
        // The first value stands for the argument itself, so only the further ones are counted here.
        self.count_values(texts.len().saturating_sub(1))?;
        self.parser.entries[index].specified = true;
        for text in texts {
            let spec = &self.parser.entries[index].spec;
            if spec.kind == Kind::FileList {
                self.include(&text, depth)?;
            } else {
                let value = value::convert(spec, &text)?;
                self.store(index, value);
            }
        }
        Ok(())
    }

    /// The index of the option that `-short` or `--long` names, if a command line may give it.
    fn find(&self, name: &[u8]) -> Option<usize> {
        let index = match name {
            [b'-', b'-', long @ ..] => self.parser.by_long_name.get(long),
            _ => self.parser.by_short_name.get(name.get(1..)?),
        };
        let index = *index?;
        let is_locked = self.has_flag(index, flags::INTERNAL) && !self.parser.internal;
        if is_locked || self.parser.entries[index].spec.is_absent { None } else { Some(index) }
    }

    /// Reads an argument such as `-lfoo` as a one-letter option and its value.
    fn find_attached<'t>(&self, argument: &'t [u8]) -> Option<Named<'t>> {
        let (name, text) = argument.split_at(2);
        let index = self.find(name).filter(|&index| self.has_flag(index, flags::ATTACHED))?;
        Some(Named { index, given: Some(text) })
    }

    fn has_flag(&self, index: usize, flag: u32) -> bool {
        self.parser.entries[index].spec.flags & flag != 0
    }

    /// Reads the arguments of an options file.
    fn include(&mut self, path: &[u8], depth: usize) -> Result<(), ParseError> {
        self.parser.files.push(path.into());
        if depth == MAX_NESTING || self.parser.files.len() > MAX_FILES {
            return Err(ParseError::TooManyFiles(lossy(path)));
        }
        let arguments = file::read_arguments(path, &mut self.bytes_left)?;
        self.count_values(arguments.len())?;
        self.scan(arguments.into_iter(), depth + 1)
    }

    /// Counts further values, and fails once there are too many.
    fn count_values(&mut self, values: usize) -> Result<(), ParseError> {
        self.values_read += values;
        if self.values_read > MAX_VALUES { Err(ParseError::TooManyValues) } else { Ok(()) }
    }

    /// Gives an option a value. Unless it is a list, this replaces an earlier value, and notes if that was another.
    fn store(&mut self, index: usize, value: Value) {
        let entry = &mut self.parser.entries[index];
        self.position = self.position.saturating_add(1);
        if entry.spec.count != Count::Many
            && let Some(earlier) = entry.items.pop()
            && earlier.value != value
        {
            let (option, position) = (entry.spec.long.to_string(), self.position);
            self.parser.redefined.push(Redefinition { option, earlier, position });
        }
        entry.specified = true;
        entry.items.push(Item { value, position: self.position });
    }
}
