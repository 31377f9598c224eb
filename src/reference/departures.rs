//! The differences of docs/compatibility.md whose cause is present in a link, each with what it may change.

use crate::config::Config;
use crate::cubin::{Part, Plane, instruction};
use crate::link::Linked;
use crate::link::ids::NodeId;
use crate::link::program::Body;

/// What nvlink gives to all dynamic shared memory.
const USUAL_ALIGNMENT: u32 = 16;

pub struct Departure {
    pub name: &'static str,
    /// The sections of code and data that may differ, or be ours alone.
    pub sections: Vec<Vec<u8>>,
    /// Symbols, relocations, attributes and frames follow from code and data, so they may differ too.
    pub changes_tables: bool,
}

pub fn departures(config: &Config, linked: &Linked) -> Vec<Departure> {
    let Linked { program, live, dialect, graph, .. } = linked;
    let bodies = Vec::from_iter(
        program.nodes.ids().filter(|&node| live.has(node)).filter_map(|node| Some((node, program.body(node)?))),
    );
    let select = |test: &dyn Fn(NodeId, &Body) -> bool| {
        Vec::from_iter(bodies.iter().filter(|(node, body)| test(*node, body)).map(|&(node, _)| node))
    };
    let uses_dynamic = |body: &Body, test: &dyn Fn(u32) -> bool| {
        let mut used =
            body.part(Plane::Machine, Part::Code).into_iter().flat_map(|code| body.module.relocations_of(code));
        used.any(|entry| body.module.symbol(Plane::Machine, entry.symbol).is_dynamic_shared() && test(entry.symbol))
    };
    let is_aligned =
        linked.layout.shared.kernels.iter().flatten().any(|extent| extent.align > u64::from(USUAL_ALIGNMENT));
    let dynamic_users = select(&|_, body| uses_dynamic(body, &|_| true));
    let with_kernels =
        |users: Vec<NodeId>| if users.is_empty() { users } else { [users, live.kernels.clone()].concat() };
    let is_weak = |node: NodeId| program.symbol(program.nodes[node].symbol).is_weak();
    let (mut reached, mut seen) = (Vec::from_iter(live.spared_kernels.iter().copied()), foldhash::HashSet::default());
    while let Some(node) = reached.pop() {
        reached.extend(graph.callees(node).into_iter().filter(|&callee| seen.insert(callee)));
    }
    let (code, all) = (&[".text."][..], &[".text.", ".nv.shared.", ".nv.constant0.", ".nv.constant2."][..]);
    let sized = select(&|_, body| uses_dynamic(body, &|symbol| program.symbol(program.id(body.id, symbol)).size > 0));
    let mut causes = vec![
        ("misaligned-dynamic-shared", code, if is_aligned { dynamic_users.clone() } else { Vec::new() }),
        (
            "misaligned-dynamic-shared",
            &[".nv.shared."],
            if is_aligned { with_kernels(dynamic_users) } else { Vec::new() },
        ),
        ("dynamic-and-static-shared", code, sized.clone()),
        ("dynamic-and-static-shared", &[".nv.shared."], with_kernels(sized)),
        ("callees-of-launched-kernels", all, seen.into_iter().chain(live.spared_kernels.iter().copied()).collect()),
        (
            "null-pointers-to-weak-copies",
            all,
            select(&|node, _| is_weak(node) && graph.is_address_taken(node) && live.reasons[node].is_idle()),
        ),
    ];
    if dialect.has_mercury {
        let has_fence = |body: &Body| {
            body.part(Plane::Machine, Part::Code)
                .is_some_and(|code| code.packed_at.is_some() || instruction::has_fence(code.data))
        };
        causes.extend([
            ("shortened-fences", code, select(&|_, body| has_fence(body))),
            (
                "blackwell-code-of-cuda-12",
                code,
                select(&|_, body| body.module.release.major() != dialect.release.major()),
            ),
            ("jump-tables-of-weak-copies", &[".nv.constant2."], select(&|node, _| is_weak(node))),
            (
                "optimised-code-in-debug-links",
                code,
                select(&|_, body| {
                    config.debug && !body.module.sections.iter().any(|section| section.name == b".debug_info")
                }),
            ),
            ("debug-tables-of-weak-copies", &[], select(&|node, _| config.debug && is_weak(node))),
            ("frames-of-replaced-copies", &[], select(&|node, _| is_weak(node))),
            ("alias-after-its-user", &[], live.aliases.iter().map(|&(_, alias)| alias).collect()),
        ]);
    }
    let departure = |(name, prefixes, functions): (_, &[&str], Vec<NodeId>)| {
        let sections = functions
            .iter()
            .flat_map(|&node| prefixes.iter().map(move |prefix| [prefix.as_bytes(), program.name(node)].concat()));
        (!functions.is_empty()).then(|| Departure { name, sections: sections.collect(), changes_tables: true })
    };
    let mask = dialect.has_mercury.then(|| Departure {
        name: "the fast-path mask",
        sections: vec![b".nv.compat".into()],
        changes_tables: false,
    });
    causes.into_iter().filter_map(departure).chain(mask).collect()
}
