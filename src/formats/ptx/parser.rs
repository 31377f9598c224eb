//! Reads a module's declarations, and then finds what each name stands for.

use foldhash::{HashMap, HashSet};

use super::body::{Mention, Role, Scopes, Unresolved};
use super::item::{Item, Kind, Linkage, Module, Naming};
use super::lexer::{Lexer, Token, Unknown};
use crate::foundations::target::FormatVersion;

const LINKAGES: [(&str, Linkage); 3] =
    [(".extern", Linkage::External), (".weak", Linkage::Weak), (".visible", Linkage::Visible)];
const KINDS: [(&str, Kind); 5] = [
    (".entry", Kind::Kernel),
    (".func", Kind::Function),
    (".global", Kind::Global),
    (".const", Kind::Constant),
    (".shared", Kind::Shared),
];

#[derive(Default)]
struct Parser<'t> {
    lexer: Lexer<'t>,
    module: Module<'t>,
    read: Vec<Unresolved<'t>>,
    prototypes: HashSet<&'t str>,
    items: HashMap<&'t str, usize>,
    /// Those of them that are functions or kernels.
    code: HashSet<usize>,
    strings: HashMap<&'t str, usize>,
}

/// Parses a whole module, and finds which items each item names. Fails at the first thing that is not known.
pub fn parse(ptx: &[u8]) -> Result<Module<'_>, Unknown> {
    let text = str::from_utf8(ptx).or(Err(Unknown { word: "a byte that is not UTF-8".into(), line: 1 }))?;
    let mut parser = Parser { lexer: Lexer::new(text), ..Parser::default() };
    parser.head()?;
    while !parser.lexer.ahead.text.is_empty() {
        match parser.lexer.ahead.text {
            ".file" => parser.file()?,
            ".section" => parser.strings()?,
            _ => parser.item()?,
        }
    }
    for read in std::mem::take(&mut parser.read) {
        let item = parser.resolve(read)?;
        parser.module.items.push(item);
    }
    Ok(parser.module)
}

/// The numbers of `.version`, if the module starts with that.
pub fn version(ptx: &[u8]) -> Option<FormatVersion> {
    const SEARCHED: usize = 64 << 10;
    let mut lexer = Lexer::new(ptx[..ptx.len().min(SEARCHED)].utf8_chunks().next()?.valid());
    lexer.expect(".version").ok()?;
    let (major, minor) = lexer.take().ok()?.text.split_once('.')?;
    Some(FormatVersion { major: major.parse().ok()?, minor: minor.parse().ok()? })
}

/// The items that a module declares as `.extern`. This passes over all else, known or not.
pub fn declarations(ptx: &[u8]) -> Vec<Item<'_>> {
    let text = ptx.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let mut parser = Parser { lexer: Lexer::new(text), ..Parser::default() };
    loop {
        // Where no item can be read, one token is skipped. The end of the text, or a `#`, ends the search.
        let has_read_item = parser.lexer.ahead.text == ".extern" && parser.item().is_ok();
        if !has_read_item && parser.lexer.take().is_err() {
            return parser.read.into_iter().map(|read| read.item).collect();
        }
    }
}

/// Takes the next token if it is one of these words, and gives what that word stands for.
fn accept_one_of<T: Copy>(lexer: &mut Lexer, words: &[(&str, T)]) -> Option<T> {
    for &(word, meaning) in words {
        if lexer.accept(word) {
            return Some(meaning);
        }
    }
    None
}

/// The size in bytes of a type such as `.u32`.
fn size_of_element(element: &str) -> Option<u64> {
    let bits = element.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?;
    Some(bits.parse::<u64>().ok()? / 8)
}

impl<'t> Parser<'t> {
    /// Reads the version, the target and the size of addresses. A second word in `.target` asks for debug information
    /// or another mode of textures, and is not known.
    fn head(&mut self) -> Result<(), Unknown> {
        let start = self.lexer.ahead.start;
        for directive in [".version", ".target", ".address_size"] {
            // Skips the comma, so that the error names the word after it.
            self.lexer.accept(",");
            self.lexer.expect(directive)?;
            self.lexer.take()?;
        }
        self.module.head = &self.lexer.text[start..self.lexer.end];
        Ok(())
    }

    /// Reads a `.file` directive, and keeps its text. It has a number, a path, and perhaps more values after commas.
    fn file(&mut self) -> Result<(), Unknown> {
        let lexer = &mut self.lexer;
        let start = lexer.take()?.start;
        lexer.number()?;
        lexer.take()?;
        while lexer.accept(",") {
            lexer.take()?;
        }
        self.module.files.push(&lexer.text[start..lexer.end]);
        Ok(())
    }

    /// Reads the section `.debug_str`, and keeps each label with its data.
    fn strings(&mut self) -> Result<(), Unknown> {
        let lexer = &mut self.lexer;
        for text in [".section", ".debug_str", "{"] {
            lexer.expect(text)?;
        }
        while !lexer.accept("}") {
            let label = lexer.word()?;
            lexer.expect(":")?;
            while lexer.accept(".b8") || lexer.accept(",") {
                lexer.number()?;
            }
            self.strings.insert(label.text, self.module.strings.len());
            self.module.strings.push(&lexer.text[label.start..lexer.end]);
        }
        Ok(())
    }

    /// Reads a function or a variable, and adds it to those that wait to be resolved. Of a prototype that is not
    /// `.extern` only the name is noted. A name that is taken, or starts with `%`, is refused.
    fn item(&mut self) -> Result<(), Unknown> {
        let lexer = &mut self.lexer;
        let linkage = accept_one_of(lexer, &LINKAGES).unwrap_or(Linkage::Private);
        let start = lexer.ahead.start;
        let Some(kind) = accept_one_of(lexer, &KINDS) else {
            return Err(lexer.unknown(lexer.ahead));
        };
        let mut read = Unresolved { item: Item { kind, linkage, ..Item::default() }, start, mentions: Vec::new() };
        let name = if read.item.is_code() { self.function(&mut read)? } else { self.variable(&mut read)? };
        read.item.name = name.text;
        read.item.text = &self.lexer.text[start..self.lexer.end];
        if read.item.is_code() && read.item.contents() == ";" {
            self.prototypes.insert(name.text);
            // A prototype that is not `.extern` is no item: its definition follows.
            if linkage != Linkage::External {
                return Ok(());
            }
        }
        let index = self.read.len();
        if name.text.starts_with('%') || self.items.insert(name.text, index).is_some() {
            return Err(self.lexer.unknown(name));
        }
        if read.item.is_code() {
            self.code.insert(index);
        }
        read.mentions.push(Mention { token: name, role: Role::Own });
        self.read.push(read);
        Ok(())
    }

    /// Reads a definition or a prototype into `read`, from its results to its end, and gives its name.
    fn function(&mut self, read: &mut Unresolved<'t>) -> Result<Token<'t>, Unknown> {
        read.item.results = self.parameters()?;
        let name = self.lexer.word()?;
        read.item.parameters = self.parameters()?;
        let lexer = &mut self.lexer;
        read.item.parameters_end = lexer.end - read.start;
        // This passes over directives such as `.maxntid`. A pragma among them has a `;` of its own.
        while !matches!(lexer.ahead.text, "{" | ";") {
            let token = lexer.take()?;
            if token.is_word() {
                return Err(lexer.unknown(token));
            }
            if token.text == ".pragma" {
                while lexer.take()?.text != ";" {}
            }
        }
        read.item.declaration_end = lexer.end - read.start;
        // A prototype ends here, and its declaration reaches up to the `;`.
        if lexer.ahead.text == ";" {
            read.item.declaration_end = lexer.take()?.start - read.start;
            return Ok(name);
        }
        read.item.has_prototype = self.prototypes.contains(name.text);
        let mut scopes = Scopes::default();
        for parameter in read.item.results.iter().chain(&read.item.parameters) {
            scopes.declare(parameter);
        }
        scopes.read_body(lexer, read)?;
        Ok(name)
    }

    /// The names in a list of parameters, if one follows.
    fn parameters(&mut self) -> Result<Vec<&'t str>, Unknown> {
        let lexer = &mut self.lexer;
        let mut names = Vec::new();
        // There is a first parameter if a list opens and does not close at once.
        let mut goes_on = lexer.accept("(") && !lexer.accept(")");
        while goes_on {
            // A parameter's name is its last word.
            let mut name = None;
            while !matches!(lexer.ahead.text, "," | ")") {
                let token = lexer.take()?;
                if token.is_word() {
                    name = Some(token);
                }
            }
            names.push(name.ok_or_else(|| lexer.unknown(lexer.ahead))?.text);
            goes_on = lexer.take()?.text == ",";
        }
        Ok(names)
    }

    /// Reads a variable into `read`, from its attributes to its `;`, and gives its name.
    fn variable(&mut self, read: &mut Unresolved<'t>) -> Result<Token<'t>, Unknown> {
        let lexer = &mut self.lexer;
        let item = &mut read.item;
        if lexer.accept(".attribute") {
            for text in ["(", ".managed", ")"] {
                lexer.expect(text)?;
            }
        }
        lexer.expect(".align")?;
        item.align = lexer.number()?;
        let element = lexer.take()?;
        item.size = size_of_element(element.text).ok_or_else(|| lexer.unknown(element))?;
        item.element = element.text;
        let name = lexer.word()?;
        // Each dimension multiplies the size. An external array may leave its length out, and then has the size 0.
        while lexer.accept("[") {
            let has_no_length = lexer.ahead.text == "]" && item.linkage == Linkage::External;
            item.size = item.size.saturating_mul(if has_no_length { 0 } else { lexer.number()? });
            lexer.expect("]")?;
        }
        item.declaration_end = lexer.end - read.start;
        // Each name in the initial value is noted as a mention.
        if lexer.accept("=") {
            while lexer.ahead.text != ";" {
                let token = lexer.take()?;
                if token.is_word() {
                    read.mentions.push(Mention { token, role: Role::Operand });
                }
            }
        }
        lexer.expect(";")?;
        Ok(name)
    }

    /// Finishes an item by looking up the names that it mentions. It notes which items and strings those are, where the
    /// items' names stand in its text, and its use of function pointers. It refuses an unknown string, a function that
    /// is declared and never defined, and a label with an item's name.
    fn resolve(&self, Unresolved { mut item, start, mentions }: Unresolved<'t>) -> Result<Item<'t>, Unknown> {
        let mut used = HashSet::default();
        for Mention { token, role } in mentions {
            if role == Role::String {
                item.strings.push(*self.strings.get(token.text).ok_or_else(|| self.lexer.unknown(token))?);
                continue;
            }
            let Some(&named) = self.items.get(token.text) else {
                // Declared, but never defined.
                if self.prototypes.contains(token.text) {
                    return Err(self.lexer.unknown(token));
                }
                // Any other name is no item, so a call of it goes through a pointer.
                item.calls_indirectly |= role == Role::Callee;
                continue;
            };
            // A label can be used before its place, so one that hides an item would need a second pass.
            if role == Role::Label {
                return Err(self.lexer.unknown(token));
            }
            if role != Role::Own && used.insert(named) {
                item.uses.push(named);
            }
            item.takes_addresses |= role == Role::Operand && self.code.contains(&named);
            item.namings.push(Naming { range: token.start - start..token.range().end - start, item: named });
        }
        item.namings.sort_unstable_by_key(|naming| naming.range.start);
        Ok(item)
    }
}
