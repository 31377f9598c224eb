//! What the parser sees in a function, and what aliases hide.

use super::*;

const HEAD: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

fn with_body<T>(body: &str, look: impl Fn(Result<Module, Unknown>) -> T) -> T {
    let text = format!("{HEAD}.global .align 4 .u32 n;\n.func f() {{ ret; }}\n.visible .entry k() {{ {body} }}");
    look(parse(text.as_bytes()))
}

#[test]
fn a_name_is_a_use_only_where_it_means_the_item() {
    let uses = |body| with_body(body, |module| module.unwrap().items[2].uses.clone());
    assert_eq!(uses("ld.global.u32 %r1, [n+4]; call.uni f, ();"), [0, 1]);
    assert_eq!(uses("// n\n /* f } */ .pragma \"n } \\\" f\"; mov.b32 %r1, %tid.n;"), [0; 0]);
    assert_eq!(uses("{ .reg .u32 m, n; mov.u32 n, 1; }"), [0; 0]);
    assert_eq!(uses("{ .reg .u32 n; } mov.u64 %rd1, n;"), [0]);
}

#[test]
fn pointers_and_own_variables_are_seen() {
    let traits = |body| {
        with_body(body, |module| {
            let kernel = &module.unwrap().items[2];
            (kernel.addresses.len(), kernel.calls_indirectly, kernel.has_own_variables)
        })
    };
    assert_eq!(traits("{ .param .b32 r; @!%p1 call.uni (r),\nf, (); }"), (0, false, false));
    assert_eq!(traits("st.u64 [%rd1], f;"), (1, false, false));
    assert_eq!(traits("p: .callprototype _ (); call %rd1, (), p;"), (0, true, false));
    assert_eq!(traits("{ .global .u32 next = 100; }"), (0, false, true));
}

#[test]
fn what_is_not_known_is_named() {
    for (body, word) in
        [("\n#define X", "#"), (".novel 1;", ".novel"), ("n: bra n;", "n"), ("} .alias g, f; {", ".alias")]
    {
        assert_eq!(with_body(body, |module| module.err().unwrap().word), word);
    }
    let whole = format!("{HEAD}.entry k(.param .u32 a) .maxntid 1, 1, 1 {{ .loc 1 2 3\nret; }}\n.file 1 \"a\"");
    assert!(parse(whole.as_bytes()).is_ok());
    assert!((HEAD.len() + 1..whole.find('}').unwrap()).all(|end| parse(&whole.as_bytes()[..end]).is_err()));
}

#[test]
fn aliases_hide_numbering_and_keep_the_order_of_functions() {
    let written = |names: [&str; 3]| {
        let [one, two, label] = names;
        let text = format!("{HEAD}.func {one}() {{ {label}: bra {label}; }} .func {two}() {{ call {one}; // 7\n }}");
        let module = parse(text.as_bytes()).unwrap();
        let mut writer = Writer::new(&module, &[0, 1], Some(Aliases::default()));
        (0..2).for_each(|at| writer.item(at));
        let (text, aliases) = writer.finish();
        let restored = String::from_utf8(aliases.restore(text.as_bytes()).unwrap()).unwrap();
        assert!(names.iter().all(|name| restored.contains(name)) && !restored.contains("_nvl_"));
        text
    };
    assert_eq!(written(["_Z1f$3", "_Z1g", "$L__BB1_1"]), written(["_Z1f$45", "_Z1h", "$L__BB9_1"]));
    assert_ne!(written(["_Z1f", "_Z1g", "L"]), written(["_Z1g", "_Z1f", "L"]));
}
