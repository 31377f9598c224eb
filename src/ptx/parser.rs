//! Reads a module's declarations, and then finds what each name stands for.

use foldhash::{HashMap, HashSet};

use super::body::{Mention, Scopes};
use super::lexer::{Lexer, Token};
use super::{Item, Kind, Linkage, Meaning, Module, Parameter, Unknown};

/// An item as it was read, before all the module's names are known.
pub(super) struct Unresolved<'t> {
    pub item: Item<'t>,
    start: usize,
    pub mentions: Vec<(Token<'t>, Mention)>,
}

#[derive(Default)]
struct Parser<'t> {
    lexer: Lexer<'t>,
    module: Module<'t>,
    read: Vec<Unresolved<'t>>,
    prototypes: HashSet<&'t str>,
    items: HashMap<&'t str, usize>,
    /// Those of them that are functions or kernels.
    code: HashSet<usize>,
    files: HashMap<&'t str, usize>,
    strings: HashMap<&'t str, usize>,
}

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
pub fn version(ptx: &[u8]) -> Option<(u16, u16)> {
    let mut lexer = Lexer::new(ptx[..ptx.len().min(1 << 16)].utf8_chunks().next()?.valid());
    let (major, minor) = lexer.expect(".version").and_then(|()| lexer.take()).ok()?.text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Only what a module declares as `.extern`. This passes over all else, known or not.
pub fn declarations(ptx: &[u8]) -> Module<'_> {
    let text = ptx.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let mut parser = Parser { lexer: Lexer::new(text), ..Parser::default() };
    while parser.lexer.ahead.text == ".extern" && parser.item().is_ok() || parser.lexer.take().is_ok() {}
    Module { items: parser.read.into_iter().map(|read| read.item).collect(), ..Module::default() }
}

impl<'t> Parser<'t> {
    /// A second word in `.target` asks for debug information or another mode of textures.
    fn head(&mut self) -> Result<(), Unknown> {
        let start = self.lexer.ahead.start;
        for directive in [".version", ".target", ".address_size"] {
            self.lexer.accept(",");
            self.lexer.expect(directive)?;
            self.lexer.take()?;
        }
        self.module.head = &self.lexer.text[start..self.lexer.end];
        Ok(())
    }

    fn file(&mut self) -> Result<(), Unknown> {
        let lexer = &mut self.lexer;
        lexer.take()?;
        self.files.insert(lexer.take()?.text, self.module.files.len());
        let start = lexer.take()?.start;
        while lexer.accept(",") {
            lexer.take()?;
        }
        self.module.files.push(&lexer.text[start..lexer.end]);
        Ok(())
    }

    fn strings(&mut self) -> Result<(), Unknown> {
        let lexer = &mut self.lexer;
        [".section", ".debug_str", "{"].into_iter().try_for_each(|text| lexer.expect(text))?;
        while !lexer.accept("}") {
            self.strings.insert(lexer.word()?.text, self.module.strings.len());
            lexer.expect(":")?;
            let start = lexer.end;
            while lexer.accept(".b8") || lexer.accept(",") {
                lexer.number()?;
            }
            self.module.strings.push(&lexer.text[start..lexer.end]);
        }
        Ok(())
    }

    fn item(&mut self) -> Result<(), Unknown> {
        let (start, lexer) = (self.lexer.ahead.start, &mut self.lexer);
        lexer.comments.clear();
        let linkages = [(".extern", Linkage::External), (".weak", Linkage::Weak), (".visible", Linkage::Visible)];
        let linkage = linkages.into_iter().find(|(text, _)| lexer.accept(text)).map_or(Linkage::Private, |row| row.1);
        let kinds = [(".entry", Kind::Kernel), (".func", Kind::Function), (".global", Kind::Global)];
        let kinds = kinds.into_iter().chain([(".const", Kind::Constant), (".shared", Kind::Shared)]);
        let (_, kind) = { kinds }.find(|(text, _)| lexer.accept(text)).ok_or_else(|| lexer.unknown(lexer.ahead))?;
        let item = Item { kind, linkage, ..Item::default() };
        let mut read = Unresolved { item, start, mentions: Vec::new() };
        let name = if read.item.is_code() { self.function(&mut read)? } else { Some(self.variable(&mut read)?) };
        let (Some(name), lexer) = (name, &mut self.lexer) else { return Ok(()) };
        if name.text.starts_with('%') || self.items.insert(name.text, self.read.len()).is_some() {
            return Err(lexer.unknown(name));
        }
        self.code.extend(read.item.is_code().then_some(self.read.len()));
        read.mentions.push((name, Mention::Own));
        let comments = lexer.comments.iter().filter(|comment| comment.start < lexer.end);
        read.item.marks.extend(comments.map(|comment| (comment.start - start..comment.end - start, Meaning::Comment)));
        (read.item.name, read.item.written_name) = (name.text.into(), name.text);
        read.item.text = &lexer.text[start..lexer.end];
        self.read.push(read);
        Ok(())
    }

    /// Gives its name, unless this is only a prototype.
    fn function(&mut self, read: &mut Unresolved<'t>) -> Result<Option<Token<'t>>, Unknown> {
        let (lexer, mut scopes) = (&mut self.lexer, Scopes::default());
        let mut parameters = |lexer: &mut Lexer<'t>| {
            let mut list = Vec::new();
            let mut goes_on = lexer.accept("(") && !lexer.accept(")");
            while goes_on {
                let (start, mut name) = (lexer.ahead.start, None);
                while !matches!(lexer.ahead.text, "," | ")") {
                    name = Some(lexer.take()?).filter(Token::is_word).or(name);
                }
                let name = name.ok_or_else(|| lexer.unknown(lexer.ahead))?;
                scopes.declare(name, &mut read.mentions);
                list.push(Parameter { text: &lexer.text[start..lexer.end], name: name.text });
                goes_on = lexer.take()?.text == ",";
            }
            Ok(list)
        };
        let (results, name) = (parameters(lexer)?, lexer.word()?);
        let signature = [results, parameters(lexer)?];
        while !matches!(lexer.ahead.text, "{" | ";") {
            match lexer.take()? {
                token if token.is_word() => return Err(lexer.unknown(token)),
                token if token.text == ".pragma" => while lexer.take()?.text != ";" {},
                _ => {}
            }
        }
        if lexer.ahead.text == "{" {
            read.item.prototype_end = self.prototypes.contains(name.text).then_some(lexer.end - read.start);
            return scopes.read_body(lexer, read).map(|()| Some(name));
        }
        lexer.take()?;
        read.item.signature = signature;
        self.prototypes.insert(name.text);
        Ok((read.item.linkage == Linkage::External).then_some(name))
    }

    fn variable(&mut self, Unresolved { item, mentions, .. }: &mut Unresolved<'t>) -> Result<Token<'t>, Unknown> {
        let lexer = &mut self.lexer;
        if lexer.accept(".attribute") {
            ["(", ".managed", ")"].into_iter().try_for_each(|text| lexer.expect(text))?;
        }
        lexer.expect(".align")?;
        item.align = lexer.number()?;
        let element = lexer.take()?;
        let bits = element.text.strip_prefix('.').and_then(|text| text.strip_prefix(['b', 'u', 's', 'f']));
        item.size = bits.and_then(|bits| bits.parse::<u64>().ok()).ok_or_else(|| lexer.unknown(element))? / 8;
        let name = lexer.word()?;
        while lexer.accept("[") {
            let is_open = lexer.ahead.text == "]" && item.linkage == Linkage::External;
            item.size = item.size.saturating_mul(if is_open { 0 } else { lexer.number()? });
            lexer.expect("]")?;
        }
        if lexer.accept("=") {
            while lexer.ahead.text != ";" {
                mentions.extend(Some(lexer.take()?).filter(Token::is_word).map(|token| (token, Mention::Operand)));
            }
        }
        lexer.expect(";").map(|()| name)
    }

    fn resolve(&self, Unresolved { mut item, start, mentions }: Unresolved<'t>) -> Result<Item<'t>, Unknown> {
        let labels = mentions.iter().filter(|(_, mention)| *mention == Mention::Label);
        let (labels, mut seen): (HashSet<&str>, _) =
            (labels.map(|(token, _)| token.text).collect(), HashSet::default());
        for (token, mention) in mentions {
            let find = |table: &HashMap<&str, usize>| table.get(token.text).copied();
            let meaning = match mention {
                Mention::Local => Some(Meaning::Local),
                Mention::File => find(&self.files).map(Meaning::File),
                Mention::String => find(&self.strings).map(Meaning::String),
                // A label can be used before its place, so one that hides an item would need a second pass.
                _ if labels.contains(token.text) => find(&self.items).is_none().then_some(Meaning::Local),
                _ => match find(&self.items) {
                    Some(at) => Some(Meaning::Item(at)),
                    None if self.prototypes.contains(token.text) => None,
                    None => {
                        item.calls_indirectly |= mention == Mention::Callee;
                        continue;
                    }
                },
            };
            let meaning = meaning.ok_or_else(|| self.lexer.unknown(token))?;
            if let (Meaning::Item(at), Mention::Operand | Mention::Callee) = (meaning, mention) {
                item.uses.extend(seen.insert(at).then_some(at));
                item.addresses.extend((mention == Mention::Operand && self.code.contains(&at)).then_some(at));
            }
            item.marks.push((token.start - start..token.range().end - start, meaning));
        }
        item.marks.sort_unstable_by_key(|(range, _)| range.start);
        Ok(item)
    }
}
