"""Makes a random program of several PTX modules from a seed.

The programs are for linking, not for running. They vary what a linker's rules depend on: call graphs,
linkages, address spaces, sizes, alignments, initialisers, function pointers, frames and registers.
"""

from __future__ import annotations

import random
from dataclasses import dataclass, field

# Each signature: the result and parameters as declared, and the sizes of the parameters.
SIGNATURES = [("", "()", []), ("", "(.param .b32 p0)", [32]), ("", "(.param .b64 p0, .param .b32 p1)", [64, 32])]
SYSTEM_CALLS = {
    "malloc": ("(.param .b64 r) malloc(.param .b64 a)", ".param .b64 x; .param .b64 y; call (y), malloc, (x);"),
    "free": ("free(.param .b64 a)", ".param .b64 x; call free, (x);"),
    "vprintf": (
        "(.param .b32 r) vprintf(.param .b64 a, .param .b64 b)",
        ".param .b64 x; .param .b64 y; .param .b32 z; call (z), vprintf, (x, y);",
    ),
}
# The oldest PTX for each target after sm_90, so that every toolkit that has the target reads it.
PTX_VERSIONS = {"100": "8.7", "101": "8.7", "103": "8.8", "107": "9.4", "110": "9.0", "120": "8.7", "121": "8.8"}
BANKED = ("literals", "switch", "helpers")
STORE = "st.volatile.global.u32 [a], r;"


@dataclass
class Entity:
    name: str
    kind: str  # func, entry, global, const, shared, dynamic, texref or surfref
    linkage: str  # visible, weak, common, or empty for local
    homes: list[int]
    size: int = 0
    align: int = 1
    signature: int = 0

    def visible_in(self, module: int) -> bool:
        return bool(self.linkage) or module in self.homes


@dataclass
class Module:
    rng: random.Random
    index: int
    entities: list[Entity]
    features: set[str]
    used: dict[str, Entity] = field(default_factory=dict)
    system_calls: dict[str, str] = field(default_factory=dict)

    def pick(self, *kinds: str, below: Entity | None = None) -> Entity | None:
        pool = self.entities if below is None else self.entities[: self.entities.index(below)]
        choices = [e for e in pool if e.kind in kinds and e.visible_in(self.index)]
        if not choices:
            return None
        chosen = self.rng.choice(choices)
        self.used[chosen.name] = chosen
        return chosen

    def text(self, arch: str) -> str:
        own = [e for e in self.entities if self.index in e.homes]
        self.rng.shuffle(own)
        functions = [e for e in own if e.kind in ("func", "entry")]
        variables = [e for e in self.entities if e in own and e not in functions]
        definitions = [self.variable(e) for e in variables] + [self.function(e) for e in functions]
        externs = [declaration(e, ".extern") for e in self.used.values() if e not in own]
        externs += [f".extern .func {prototype}" for prototype in self.system_calls.values()]
        forward = [declaration(e, linkage(e)) for e in functions]
        header = [
            f".version {PTX_VERSIONS.get(arch[3:].rstrip('a'), '8.4')}",
            f".target {arch}",
            ".address_size 64",
            *[".global .u32 anchor;"] * ("anchor" in self.features),
        ]
        return "\n".join([*header, *(f"{line};" for line in externs + forward), *definitions, ""])

    def variable(self, entity: Entity) -> str:
        rng, text = self.rng, declaration(entity, linkage(entity))
        if entity.kind not in ("global", "const") or entity.linkage == "common" or rng.random() < 0.35:
            return f"{text};"
        if entity.size % 8 == 0 and entity.align >= 8:
            words = [self.address_initialiser(entity) for _ in range(min(entity.size // 8, 3))]
        else:
            words = [str(rng.randrange(256)) for _ in range(min(entity.size, 5))]
        return f"{text} = {{{', '.join(words)}}};"

    def address_initialiser(self, holder: Entity) -> str:
        to_function = "pointers" in self.features and self.rng.random() < 0.3
        target = self.pick("func") if to_function else self.pick("global", "const", below=holder)
        # Avoids the known difference null-pointers-to-weak-copies, which would change the whole output.
        is_later_copy = target and target.linkage == "weak" and min(target.homes) < self.index
        if not target or (is_later_copy and (to_function or holder.kind == "const")) or self.rng.random() < 0.3:
            return str(self.rng.randrange(1000))
        return (
            target.name if to_function else self.rng.choice(["{}", "generic({})", "generic({})+1"]).format(target.name)
        )

    def function(self, entity: Entity) -> str:
        rng = self.rng
        limit = ""
        if entity.kind == "entry" and "limits" in self.features and rng.random() < 0.3:
            limit = rng.choice([" .maxnreg 64", " .maxntid 512"])
        statements = [f"{{ {self.statement(entity, at)} }}" for at in range(rng.randrange(8))]
        if entity.linkage == "weak":
            same = random.Random(f"{entity.name} {len(self.entities)}")
            kinds = [kind for kind in BANKED if kind in self.features and same.random() < 0.4]
            if "anchor" in self.features:
                # Avoids the known difference jump-tables-of-weak-copies.
                statements = [] if "switch" in kinds else statements
                statements.append(f"{{ ld.volatile.global.u32 r, [anchor]; {STORE} }}")
            statements += [f"{{ {self_contained(same, kind, 10 + at)} }}" for at, kind in enumerate(kinds)]
        registers = ".reg .b64 a, b, c; .reg .b32 r, v<4>; .reg .f64 d; mov.u64 a, 4096; mov.u32 r, %tid.x;"
        return "\n".join([f"{declaration(entity, linkage(entity))}{limit} {{", registers, *statements, "ret; }"])

    def statement(self, owner: Entity, at: int) -> str:
        rng, features = self.rng, self.features
        kind = rng.choice(["call"] * 5 + ["load"] * 5 + sorted(features))
        if kind in BANKED and owner.linkage == "weak":
            return STORE  # the copies of a weak function agree on these, as they would if made from one source
        if kind == "call" and (callee := self.pick("func", below=None if "recursion" in features else owner)):
            return call(callee.name, callee.signature, "")
        if kind in ("load", "shared") and (e := self.pick(*(["shared"] if kind == "shared" else ["global", "const"]))):
            return access(rng, e)
        if kind == "dynamic" and (e := self.pick("dynamic")):
            return access(rng, e)
        if kind == "scoped":
            scoped = Entity(f"scoped{at}", "shared", "", [], rng.choice([1, 4, 4, 8, 24]), rng.choice([1, 4, 4, 16]))
            return f"{declaration(scoped, '')}; {access(rng, scoped)}"
        if kind == "pointers" and (e := self.pick("func", "func", "entry")) and rng.random() < 0.5:
            return f"mov.u64 b, {e.name}; st.volatile.global.u64 [a], b;"
        if kind == "pointers":
            signature = rng.randrange(len(SIGNATURES))
            prototype = f"p{at}: .callprototype _ {SIGNATURES[signature][1]};"
            return f"ld.volatile.global.u64 b, [a]; {prototype} {call('b', signature, f', p{at}')}"
        if kind == "textures" and (e := self.pick("texref", "surfref")):
            if e.kind == "surfref":
                return f"sust.b.1d.b32.trap [{e.name}, {{r}}], {{r}};"
            return f"tex.1d.v4.u32.s32 {{r, v1, v2, v3}}, [{e.name}, {{r}}]; {STORE}"
        if kind == "system":
            name = rng.choice(list(SYSTEM_CALLS))
            self.system_calls[name], text = SYSTEM_CALLS[name]
            return text
        return self_contained(rng, kind, at)


def self_contained(rng: random.Random, kind: str, at: int) -> str:
    """A statement that names nothing outside its function."""
    if kind == "literals":
        literal = rng.choice([1.1, 2.3, rng.random()])
        return f"ld.volatile.global.f64 d, [a]; fma.rn.f64 d, d, d, {literal}; st.volatile.global.f64 [a], d;"
    if kind == "switch":
        labels = [f"L{at}_{case}" for case in range(rng.randrange(3, 7))]
        cases = " ".join(f"{label}: st.volatile.global.u32 [a+{4 * i}], r;" for i, label in enumerate(labels))
        return f"T{at}: .branchtargets {', '.join(labels)}; ld.volatile.global.u32 r, [a]; brx.idx r, T{at}; {cases}"
    if kind == "frames":
        return (
            f".local .align 4 .b8 frame{at}[{4 * rng.randrange(2, 99)}]; ld.volatile.global.u64 b, [a]; "
            f"mov.u64 c, frame{at}; add.u64 b, b, c; st.local.u32 [b], 1; ld.local.u32 r, [c]; {STORE}"
        )
    if kind == "registers":
        count = rng.randrange(4, 40)
        loads = " ".join(f"ld.volatile.global.u32 q{i}, [a];" for i in range(count))
        return f".reg .b32 q<{count}>; {loads} " + " ".join(f"st.volatile.global.u32 [a], q{i};" for i in range(count))
    if kind == "barriers":
        return f"bar.sync {rng.randrange(8)};"
    if kind == "helpers":
        return "ld.volatile.global.f64 d, [a]; sqrt.rn.f64 d, d; st.volatile.global.f64 [a], d;"
    return rng.choice([STORE, f"mov.u32 r, %ctaid.z; {STORE}"])


def linkage(entity: Entity) -> str:
    return f".{entity.linkage}" if entity.linkage else ""


def declaration(entity: Entity, prefix: str) -> str:
    if entity.kind in ("func", "entry"):
        return f"{prefix} .{entity.kind} {entity.name}{SIGNATURES[entity.signature][1]}"
    if entity.kind in ("texref", "surfref"):
        return f"{prefix} .global .{entity.kind} {entity.name}"
    if entity.kind == "dynamic":
        return f".extern .shared .align {entity.align} .b8 {entity.name}[]"
    wide = entity.size % 8 == 0 and entity.align >= 8
    array = f".u64 {entity.name}[{entity.size // 8}]" if wide else f".b8 {entity.name}[{entity.size}]"
    return f"{prefix} .{entity.kind} .align {entity.align} {array}"


def call(target: str, signature: int, prototype: str) -> str:
    sizes = SIGNATURES[signature][2]
    parameters = " ".join(f".param .b{size} x{i};" for i, size in enumerate(sizes))
    return f"{parameters} call {target}, ({', '.join(f'x{i}' for i in range(len(sizes)))}){prototype};"


def access(rng: random.Random, entity: Entity) -> str:
    space = "shared" if entity.kind == "dynamic" else entity.kind
    volatile = "" if space == "const" else ".volatile"
    form = rng.random()
    if form < 0.15:
        return f"cvta.{space}.u64 b, {entity.name}; st.volatile.global.u64 [a], b;"
    if form < 0.4:
        indexed = f"ld.volatile.global.u64 b, [a]; mov.u64 c, {entity.name}; add.u64 b, b, c;"
        return f"{indexed} ld{volatile}.{space}.u8 r, [b]; {STORE}"
    if entity.size >= 4 and entity.align >= 4:
        return f"ld{volatile}.{space}.u32 r, [{entity.name}+{4 * rng.randrange(entity.size // 4)}]; {STORE}"
    return f"ld{volatile}.{space}.u8 r, [{entity.name}+{rng.randrange(max(entity.size, 1))}]; {STORE}"


def make_entity(rng: random.Random, kind: str, number: int, modules: int) -> Entity:
    linkages = {"global": ["common"], "texref": None, "surfref": None, "dynamic": None}.get(kind, [])
    chosen = "visible" if linkages is None else rng.choice(["visible", "visible", "weak", "", *linkages])
    # Avoids the known difference local-kernels-of-one-name.
    copies = 1 if chosen == "visible" or (kind, chosen) == ("entry", "") else rng.randint(1, modules)
    homes = [] if kind == "dynamic" else rng.sample(range(modules), copies)
    entity = Entity(f"{kind[0]}{number}", kind, chosen, homes)
    if kind in ("func", "entry"):
        entity.signature = rng.randrange(len(SIGNATURES))
    elif kind in ("global", "const", "shared"):
        entity.size = rng.choice([1, 3, 4, 4, 8, 8, 16, 16, 24, 100, 1024])
        entity.align = rng.choice([1, 2, 4, 4, 8, 8, 16, 128])
    elif kind == "dynamic":
        entity.align = rng.choice([1, 4, 16, 16, 64])
    return entity


def program(seed: int, arch: str) -> list[str]:
    """The text of each module."""
    rng = random.Random(seed)
    common = ["shared", "scoped", "dynamic", "pointers", "literals", "switch", "frames", "registers", "barriers"]
    rare = ["recursion", "system", "helpers", "limits", "textures"]
    features = {name for name in common if rng.random() < 0.5} | {name for name in rare if rng.random() < 0.2}
    if int(arch[3:].rstrip("af")) >= 100:
        # Avoids the known difference frames-of-replaced-copies.
        features.add("anchor")
    modules = rng.randint(1, 4)
    counts = {"global": 6, "const": 4, "shared": 9, "dynamic": 3, "texref": 3, "surfref": 2, "func": 12, "entry": 7}
    if "textures" not in features:
        del counts["texref"], counts["surfref"]
    kinds = [kind for kind, most in counts.items() for _ in range(rng.randint(kind == "entry", most))]
    entities = [make_entity(rng, kind, number, modules) for number, kind in enumerate(kinds)]
    return [Module(rng, index, entities, features).text(arch) for index in range(modules)]
