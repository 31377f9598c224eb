//! Explains two symbols of one name that do not agree.

use crate::formats::cubin::{Space, Symbol};
use crate::foundations::diagnostics::{Problem, demangle, lossy};
use crate::linking::link::program::{Program, Site};
use crate::linking::link::resolve::{Conflict, ConflictKind};

const ONE_HEADER: &str = "declare it once, in a header that both files include";

/// The error that reports a conflict.
pub fn problem(program: &Program, conflict: &Conflict) -> Problem {
    let file = |site: Site| program.modules[site.module].name.clone();
    let (name, new, old) = (lossy(program.at(conflict.new).name), file(conflict.new), file(conflict.old));
    match conflict.kind {
        // nvlink does not keep track of where a texture comes from.
        ConflictKind::Duplicate if program.at(conflict.old).is_texture_like() => {
            Problem::MultipleDefinition(name, new, "<input>".into())
        }
        ConflictKind::Duplicate => Problem::MultipleDefinition(name, new, old),
        ConflictKind::Managed => Problem::ManagedMismatch(name, new, old),
        ConflictKind::Kernel => Problem::KernelMismatch(name),
        ConflictKind::ParameterBank => Problem::ParameterBankMismatch(name),
        ConflictKind::Size => Problem::SizeMismatch(name, new, old),
        ConflictKind::Space => Problem::SpaceMismatch(name, new, old),
        ConflictKind::CommonTooLarge => {
            Problem::CommonTooLarge(name, if program.at(conflict.new).is_common() { new } else { old })
        }
        ConflictKind::Prototype { .. } => Problem::PrototypeMismatch(name, new, old),
    }
}

/// The notes on a conflict: what each file has, and what to do.
pub fn notes(program: &Program, conflict: &Conflict) -> Vec<String> {
    let name = demangle(program.at(conflict.new).name);
    let both = file_line(program, conflict.old, &describe(program.at(conflict.old)))
        + &file_line(program, conflict.new, &describe(program.at(conflict.new)));
    vec![match conflict.kind {
        ConflictKind::Duplicate => format!("{name} is defined twice{both}\n{}", duplicate_cure(program, conflict)),
        ConflictKind::Kernel => format!(
            "the files disagree about {name}{both}\nif their declarations differ, {ONE_HEADER}\n\
             if clang -fgpu-rdc compiled the file that only declares it, that is clang's doing: \
             take the kernel's address, or launch it from device code, only in the file that defines it"
        ),
        ConflictKind::Prototype { new, old } => {
            let first = first_prototype(program, conflict.new);
            format!(
                "{name} has two signatures{}{}\n{}",
                file_line(program, first.unwrap_or(conflict.old), &signature(old)),
                file_line(program, conflict.new, &signature(new)),
                prototype_cure(old, new)
            )
        }
        ConflictKind::ParameterBank => {
            format!(
                "the copies of {name} take different parameters{both}\n\
                 if the files saw different headers or macros, rebuild both from the same\n\
                 if each file has a type of its own with one name, put each type in a namespace"
            )
        }
        _ => format!("the files disagree about {name}{both}\n{ONE_HEADER}"),
    }]
}

/// A line which says that the file of `site` defines or declares the symbol as `what`.
fn file_line(program: &Program, site: Site, what: &str) -> String {
    let verb = if program.at(site).is_defined() { "defines" } else { "declares" };
    format!("\n'{}' {verb} it as {what}", program.modules[site.module].name)
}

/// The advice for a symbol that is defined twice, chosen by the names of the two files.
fn duplicate_cure(program: &Program, conflict: &Conflict) -> String {
    let files = [conflict.old, conflict.new].map(|site| program.modules[site.module].name.as_str());
    if files[0] == files[1] {
        return "the same file seems to be on the command line twice".into();
    }
    let header = "if a header defines it, make it inline or static, or move the definition into one source file";
    let flavours = match files.map(archive_of) {
        [Some(one), Some(other)] if one != other => {
            format!("if '{one}' and '{other}' are two builds of one library, link only one of them")
        }
        _ => "if one source file was compiled into both, link only one of them".into(),
    };
    format!("{flavours}\n{header}")
}

/// The advice for two signatures that differ. It blames a struct if they have equally many types, and a struct is among
/// those that differ.
fn prototype_cure(old: &[u8], new: &[u8]) -> &'static str {
    let is_struct = |kind: &str| kind.starts_with("struct");
    let (old, new) = (types(old), types(new));
    let mut differing = old.iter().zip(&new).filter(|(old, new)| old != new);
    if old.len() == new.len() && differing.any(|(old, new)| is_struct(old) || is_struct(new)) {
        "a struct that it takes or returns by value has another size in each file\n\
         define that struct once, and compile both files with the same macros and packing"
    } else {
        ONE_HEADER
    }
}

/// The symbol of the function at `site` in the first module that gives a signature for it.
fn first_prototype(program: &Program, site: Site) -> Option<Site> {
    let id = program.id(site.module, site.index);
    program.modules.entries().find_map(|(module, found)| {
        let mut sites = found.calls.prototypes.iter().map(|prototype| Site { module, index: prototype.function });
        sites.find(|site| program.id(module, site.index) == id)
    })
}

/// What a symbol is, in words, as in "a __shared__ variable of 4 bytes".
fn describe(symbol: &Symbol) -> String {
    let kind = match symbol.space() {
        _ if symbol.is_kernel() => "a kernel",
        _ if symbol.is_function() => "a function",
        _ if symbol.is_managed() => "a __managed__ variable",
        _ if symbol.is_texture_like() => "a texture or a surface",
        Space::Shared => "a __shared__ variable",
        Space::Constant => "a __constant__ variable",
        _ => "a __device__ variable",
    };
    if symbol.size == 0 { kind.into() } else { format!("{kind} of {} bytes", symbol.size) }
}

/// The types of a signature in words, the result first. ptxas spells a signature as `#` and then, for each type, a
/// letter and perhaps a size. Anything after a `|` is ignored.
fn types(encoded: &[u8]) -> Vec<String> {
    let text = lossy(encoded);
    let mut rest = text.trim_start_matches('#').split('|').next().unwrap_or_default();
    let mut types = Vec::new();
    while let Some(letter) = rest.chars().next() {
        let after = &rest[letter.len_utf8()..];
        let (digits, after) = after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
        types.push(match (letter, digits) {
            ('v', "") => "void".to_string(),
            ('i', "") => "32-bit".to_string(),
            ('l', "") => "64-bit".to_string(),
            (_, "") => letter.to_string(),
            ('b', _) => format!("struct of {digits} bytes"),
            _ => format!("{letter}{digits}"),
        });
        rest = after;
    }
    types
}

/// A signature for people to read, as in `(32-bit, 64-bit) -> void`.
fn signature(encoded: &[u8]) -> String {
    match types(encoded).split_first() {
        Some((result, parameters)) => format!("({}) -> {result}", parameters.join(", ")),
        None => lossy(encoded),
    }
}

/// The archive in a name of the form `archive:member`.
fn archive_of(name: &str) -> Option<&str> {
    let (start, ending) = [".a:", ".lib:"].into_iter().find_map(|ending| Some((name.rfind(ending)?, ending)))?;
    // The archive's name includes the ending, but not its colon.
    Some(&name[..start + ending.len() - 1])
}

#[cfg(test)]
mod tests {
    use super::{ONE_HEADER, prototype_cure};

    #[test]
    fn a_struct_is_blamed_only_where_one_differs() {
        assert_ne!(prototype_cure(b"#vb16", b"#vb24"), ONE_HEADER);
        assert_eq!(prototype_cure(b"#vb16i", b"#vb16l"), ONE_HEADER);
        assert_eq!(prototype_cure(b"#ii", b"#iii"), ONE_HEADER);
    }
}
