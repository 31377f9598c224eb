//! What the parser sees in a function, and what the writer changes.

use super::*;

const HEAD: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

/// Parses a module of a variable `n`, a function `f` and a kernel with this `body`, and gives the result to `look`.
fn with_body<T>(body: &str, look: impl Fn(Result<Module, Unknown>) -> T) -> T {
    let text = format!("{HEAD}.global .align 4 .u32 n;\n.func f() {{ ret; }}\n.visible .entry k() {{ {body} }}");
    look(parse(text.as_bytes()))
}

#[test]
fn a_name_is_a_use_only_where_it_means_the_item() {
    // The items that the kernel uses: 0 is `n`, and 1 is `f`.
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
            (kernel.takes_addresses, kernel.calls_indirectly, kernel.has_own_variables)
        })
    };
    assert_eq!(traits("{ .param .b32 r; @!%p1 call.uni (r),\nf, (); }"), (false, false, false));
    assert_eq!(traits("st.u64 [%rd1], f;"), (true, false, false));
    assert_eq!(traits("p: .callprototype _ (); call %rd1, (), p;"), (false, true, false));
    assert_eq!(traits("{ .global .u32 next = 100; }"), (false, false, true));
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
    // Cut anywhere inside the kernel, the module is refused.
    assert!((HEAD.len() + 1..whole.find('}').unwrap()).all(|end| parse(&whole.as_bytes()[..end]).is_err()));
}

#[test]
fn a_range_of_registers_hides_only_its_own_names() {
    // This is 1 if the kernel uses the variable `t1`, and 0 if a register hides it.
    let uses = |body: &str| {
        let text = format!("{HEAD}.global .align 4 .u32 t1;\n.entry k() {{ {body} }}");
        parse(text.as_bytes()).unwrap().items[1].uses.len()
    };
    assert_eq!(uses("{ .reg .b32 t<2>; mov.b32 t1, 2; }"), 0);
    assert_eq!(uses("{ .reg .b32 t<1>; mov.u64 %rd1, t1; }"), 1);
    assert_eq!(uses("{ .reg .b32 t<2>; } mov.u64 %rd1, t1;"), 1);
}

#[test]
fn the_writer_changes_only_names_and_linkage() {
    let body = "{ // n\n { .reg .u32 n; mov.u32 n, 1; } $L__BB7_1: ld.u32 %r1, [NAME]; }";
    let text = format!("{HEAD}.weak .global .align 4 .u32 n = 3;\n.visible .func f() {}", body.replace("NAME", "n"));
    let module = parse(text.as_bytes()).unwrap();
    // The variable `n` becomes the external `other`, and `f` becomes private.
    let selected = Selected::from([
        (0, Form { name: "other", linkage: Linkage::External }),
        (1, Form { name: "f", linkage: Linkage::Private }),
    ]);
    let expected = format!("{HEAD}.extern .global .align 4 .u32 other;\n.func f() {}\n", body.replace("NAME", "other"));
    assert_eq!(write(&module, &selected), expected);
}

#[test]
fn statements_have_their_operands() {
    with_body("l: @!%p1 ld.v2.u32 {%r1, %r2}, [n+4]; call.uni (r), f, (a, b);", |module| {
        let found = statements(&module.unwrap().items[2]).unwrap();
        let words = |at: usize| Vec::from_iter(found[at].operands.iter().map(|operand| operand.words.join(" ")));
        assert_eq!((found[0].opcode, &found[0].modifiers[..]), ("ld", &[".v2", ".u32"][..]));
        assert_eq!(words(0), ["%r1 %r2", "n"]);
        assert_eq!(words(1), ["r", "f", "a b"]);
    });
}
