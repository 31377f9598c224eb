"""Each way in which we knowingly differ from nvlink. docs/compatibility.md holds the tables that this prints.

A reported line is excused only if the job matches `job`, the cause is present, and the line matches `lines`, in which
{S} stands for the names that the cause affects. The tests run each `example`, and fail once it no longer differs in
that way, or if the entry hides a fault that they plant elsewhere in the link.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from kit.judging.evidence import Evidence, is_dynamic
from kit.judging.verify import SHARED, STO_KERNEL

MENDED, HARMLESS = "mended", "harmless"


class Known(NamedTuple):
    name: str
    group: str
    reason: str
    example: str
    job: str
    subjects: Callable[[Evidence], set[str]]
    lines: str


def ALL(_: Evidence) -> set[str]:
    return {"the whole link"}


BLACKWELL, EXTENSIBLE, S = r"sm_1\d\d[af]?", 0xFF00, "(?:SUBJECT)"
# The verifier checks our code against the inputs, so these leave only the relocated fields unchecked.
CODE = rf"(\.nv\.capmerc)?\.text\.{S}(#\d+)?: (\w+ +bytes|first at)"
SYMBOL = rf"(\.nv\.merc)?\.symtab: \w+ +symbol (\S*\.)?{S}<"
SEGMENT = rf"segment: .* loads \S*\.{S}(#\d+)?$"
# This holds only if the frames of all other functions agree.
FRAMES = r"(\.nv\.merc)?(\.rela?)?\.debug_frame:"
OTHER_CODE = rf"(\.nv\.capmerc)?\.text\.{S}:|\.nv\.info\.{S}:|\.nv\.info(\.\S+)?: .* {S}<|\.rela\.text\.\S+: .* {S}<|{SYMBOL}|{FRAMES}"
MORE_CODE = (
    rf"\S*\.{S}(#\d+)?: extra|(\.nv\.merc)?\.(symtab|nv\.info|nv\.callgraph|nv\.prototype): extra .*[ .]{S}<|{SEGMENT}|{FRAMES}"
    r"|(\.nv\.merc)?\.nv\.prototype: extra +header|(\.nv\.merc)?\.symtab: extra +symbol \.nv\.prototype<"
)
KNOWN = [
    Known(
        "misaligned-dynamic-shared",
        MENDED,
        "Before 13.1 nvlink aligns dynamic shared memory to 16 bytes, whatever it asks for, and later it heeds only the first declaration. We honour each alignment that a cubin or its PTX records.",
        "edges/aligned-dynamic-shared 13.0 sm_90",
        "",
        Evidence.misaligned,
        rf"{CODE}|\.nv\.shared\.{S}:|\.nv_debug\.shared:|{SYMBOL}",
    ),
    Known(
        "addresses-under-r",
        MENDED,
        "nvlink -r fills in the offsets of constant and shared data, so that code reads other data once the output is linked again. We keep those relocations.",
        "corpus/constants 13.0 sm_90 : -r",
        r" -r\b",
        lambda found: found.users_of_data() | found.data_with_offsets(),
        rf"{CODE}|{S}: (\w+ +bytes|first at)|\S*\.rela?\.\S+: extra +(header|relocation .* (other=0x[48].>|\.nv\.ptx\.const0\.size<))",
    ),
    Known(
        "texture-slots-under-r",
        MENDED,
        "nvlink -r drops the relocations of texture references and writes slot 0, so linking its output again reads the wrong texture.",
        "ptx/texture-initialiser 13.0 sm_90 : -r",
        r" -r\b",
        Evidence.users_of_images,
        rf"{CODE}|\S*\.rela?\.text\.{S}(#\d+)?: extra",
    ),
    Known(
        "dynamic-and-static-shared",
        MENDED,
        "nvlink gives the offset -1 to an unsized `extern __shared__` array that another file defines with a size. We use the definition.",
        "ptx/dynamic-and-static-shared 13.0 sm_90",
        "",
        lambda found: (
            found.users_of_dynamic_memory()
            if found.symbols(is_dynamic) & found.symbols(lambda symbol: symbol.size)
            else set()
        ),
        rf"{CODE}|\.nv\.shared\.{S}:|(segment: .* )?\.nv_debug\.shared|{SYMBOL}|{SEGMENT}",
    ),
    Known(
        "mixed-texture-modes",
        MENDED,
        "Where files differ in their texture mode, nvlink leaves a sampler's slot unset in kernels that do not use it.",
        "ptx/texture-modes 13.0 sm_90",
        "",
        lambda found: found.symbols(lambda symbol: symbol.info & 0xF == 11),
        rf"\S*\.nv\.constant\S*: extra +relocation .* {S}<",
    ),
    Known(
        "r-of-cuda-12",
        MENDED,
        "CUDA 12's nvlink ignores -r and writes an executable. We write a relocatable file.",
        "corpus/calls 12.9 sm_90 : -r",
        r" 12\.\d .* -r\b",
        ALL,
        "nvlink writes no relocatable file",
    ),
    Known(
        "local-kernels-of-one-name",
        MENDED,
        "Before sm_100 nvlink joins the parameter banks of local kernels with one name. nvcc makes no such kernels.",
        "ptx/local-kernels-of-one-name 13.0 sm_90",
        "",
        lambda found: found.namesakes() & found.symbols(lambda symbol: symbol.other & STO_KERNEL),
        rf"\.nv\.constant0\.{S}[#:]|\.symtab: .*\.nv\.constant0\.{S}<|{SEGMENT}",
    ),
    Known(
        "null-pointers-to-weak-copies",
        MENDED,
        "nvlink removes a weak function to which only a later file's variable points, and leaves the pointer null. We keep it.",
        "ptx/pointer-to-a-later-weak-copy 13.0 sm_90",
        "",
        Evidence.kept_for_pointers,
        rf"{MORE_CODE}|\S*\.rela?\.nv\.\S+: extra +(header|relocation .* {S}<)",
    ),
    Known(
        "jump-tables-of-replaced-copies",
        MENDED,
        "From sm_100, where a later weak copy replaces one with a jump table, nvlink keeps both copies' relocations and can fill the table with zeros.",
        "ptx/replaced-copy-with-a-jump-table 13.0 sm_100",
        BLACKWELL,
        Evidence.twice_relocated_tables,
        rf"(\.nv\.constant2|\.nv\.merc\.rela\.nv\.constant\.optimizer)\.{S}:",
    ),
    Known(
        "sm-101-in-fatbins",
        MENDED,
        "nvlink 13.0 and 13.1 pass over a fatbin's sm_101 code in an sm_110 link. We take it, as they take a bare cubin and as 13.3 does.",
        "known/sm-101-in-fatbins 13.0 sm_110",
        r" 13\.[01] sm_110",
        Evidence.only_ours,
        rf"missing line: .*SM Arch|{MORE_CODE}|\.note\.nv\.tkinfo: extra|\.note\.nv\.cuinfo:|\.nv\.compat:|segment: extra +\d \d",
    ),
    Known(
        "callees-of-launched-kernels",
        MENDED,
        "If the host launches one kernel and that takes another's address, nvlink removes what the other calls. We keep it, so that it can be launched, and warn if its stack has no bound.",
        "wide/70062 13.0 sm_80",
        "",
        Evidence.launched_from_kernels,
        rf"{MORE_CODE}|\.nv\.(info|shared|constant[02])\.{S}:|\.nv\.info: .* {S}<|\S*\.rela?\.text\.{S}: extra|extra line: .*Stack size",
    ),
    Known(
        "relinked-namesakes",
        MENDED,
        "From sm_100, linking a -r output again, nvlink confuses the relocations and attributes of local functions with one name, so their callers can lose shared memory.",
        "wide/70356 13.0 sm_120",
        rf"{BLACKWELL} .*merged\.o",
        lambda found: found.with_callers(found.namesakes()),
        rf"(\.nv\.merc)?\.(rela\.text|nv\.info|nv\.shared)\.{S}[#:]|{CODE}|(segment: .* )?\.nv_debug\.shared|{SYMBOL}|{SEGMENT}",
    ),
    Known(
        "relinked-dynamic-arrays",
        MENDED,
        "nvlink refuses a -r output that shares an `extern __shared__` array with an earlier input, as a multiple definition. We link it.",
        "wide/192 13.0 sm_90",
        r"merged\.o",
        lambda found: found.symbols(is_dynamic),
        rf"status 0, not 1|extra line: .*Stack size|missing line: .*(Multiple definition of '{S}'|merge_elf failed)",
    ),
    Known(
        "constants-past-the-bank",
        MENDED,
        "Before 13.5 nvlink folds equal constant sections but not their symbols, so variables lose their values or lie past the bank's end.",
        "random/147 13.0 sm_80 : --kernels-used=e1",
        r" (12\.\d|13\.[0-4]) ",
        Evidence.lost_constants,
        r"(\.nv\.merc)?(\.rela?)?\.nv\.constant(3|\.user):",
    ),
    Known(
        "nvlink-crashes",
        MENDED,
        "nvlink ends with a signal or an internal error; our output is only verified.",
        "ptx/alias-target-alone 13.0 sm_90",
        "",
        ALL,
        "nvlink crashes",
    ),
    Known(
        "tables-of-namesakes-under-r",
        HARMLESS,
        "From sm_100 nvlink -r leaves the function's name out of the literal banks of local functions with one name.",
        "random/73 13.0 sm_120 : -r",
        rf"{BLACKWELL} .*-r\b",
        Evidence.namesakes,
        rf"(\.rela)?\.nv\.constant2\.{S}?(#\d+)?:|\.symtab: .*\.nv\.constant2\.{S}?[#+]",
    ),
    Known(
        "applied-relocations-of-namesakes",
        HARMLESS,
        "nvlink --preserve-relocs lists the relocations of local functions with one name under the first one's section.",
        "random/10 13.0 sm_90 : --preserve-relocs",
        "--preserve-relocs",
        Evidence.namesakes,
        rf"(\.nv\.merc)?\.nv\.resolvedrela\.text\.{S}[#:]",
    ),
    Known(
        "debug-tables-of-weak-copies",
        HARMLESS,
        "From sm_100 nvlink compiles each weak copy's debug entries again, from the chosen copy's code.",
        "random/17 13.0 sm_120 -g : -g",
        rf"{BLACKWELL} -[gG] ",
        Evidence.weak_copies,
        rf"{FRAMES}|(\.rela)?\.(debug_line|nv_debug_line_sass|nv_debug_info_reg_sass):",
    ),
    Known(
        "optimised-code-in-debug-links",
        HARMLESS,
        "From sm_100 nvlink -g generates other code for optimised objects, such as libcudadevrt.",
        "corpus/child-kernels 13.0 sm_120 -G",
        rf"{BLACKWELL} -G",
        Evidence.of_device_runtime,
        rf"{OTHER_CODE}|(\.rela)?\.text\.{S}:|\.rela\.nv\.global\.init: .* {S}<|\.nv\.callgraph: .*{S}<",
    ),
    Known(
        "shortened-fences",
        HARMLESS,
        "From sm_100 nvlink drops part of the fence that ptxas emits for `__threadfence()`. We keep it.",
        "ptx/device-fence 13.0 sm_100",
        BLACKWELL,
        Evidence.with_fences,
        OTHER_CODE,
    ),
    Known(
        "frames-of-replaced-copies",
        HARMLESS,
        "From sm_100 nvlink writes a second debug frame for a weak function without relocations that a later copy replaces.",
        "ptx/weak-and-strong-kernel-banks 13.0 sm_100",
        BLACKWELL,
        Evidence.weak_copies,
        FRAMES,
    ),
    Known(
        "alias-after-its-user",
        HARMLESS,
        "From sm_100 nvlink gives an alias that was declared before its target another size and debug frame.",
        "ptx/alias-after-its-user 13.0 sm_100",
        BLACKWELL,
        Evidence.aliases,
        rf"{FRAMES}|{SYMBOL}|\.nv\.(callgraph|prototype): .* {S}<",
    ),
    Known(
        "barriers-under-v",
        HARMLESS,
        "From 13.1 nvlink -v can print a garbage count of barriers.",
        "corpus/calls 13.1 sm_90 : -v",
        r" 13\.[1-9] .* -v\b",
        ALL,
        r"\w+ line: .* barriers",
    ),
    Known(
        "alignment-in-extensible-debug-links",
        HARMLESS,
        "For -ewp -G code nvlink aligns a kernel's shared section to 1 byte, and we keep the input's alignment.",
        "edges/extensible-whole-program 13.0 sm_90 -G",
        " -G",
        lambda found: found.functions(lambda file, code, used: file.cubin.kind == EXTENSIBLE),
        rf"\.nv\.shared\.{S}: \w+ +header",
    ),
    Known(
        "jump-tables-of-weak-copies",
        HARMLESS,
        "From sm_100 nvlink fills the unused jump tables of a weak function's losing copies from the chosen copy.",
        "ptx/weak-copies-with-other-jump-tables 13.0 sm_100",
        BLACKWELL,
        Evidence.weak_copies_with_literals,
        rf"\.nv\.constant2\.{S}:",
    ),
    Known(
        "blackwell-code-of-cuda-12",
        HARMLESS,
        "nvlink 13 compiles CUDA 12's code for sm_100 and later again, and can order its instructions otherwise.",
        "known/blackwell-code-of-cuda-12 13.0 sm_100",
        rf" 13\.\d {BLACKWELL}",
        Evidence.of_cuda_12,
        OTHER_CODE,
    ),
    Known(
        "applied-relocations-of-dead-code",
        HARMLESS,
        "Where dead code uses static and dynamic shared memory, nvlink --preserve-relocs crashes or lists a stray relocation of the latter.",
        "wide/70162 13.0 sm_90",
        "--preserve-relocs",
        Evidence.users_of_dynamic_memory,
        rf"\.nv\.resolvedrela\.text\.{S}: missing (header|relocation .*\+0x3ff size=0x0)",
    ),
    Known(
        "relinked-dynamic-shared",
        HARMLESS,
        "Linking a -r output again, nvlink --preserve-relocs can keep one internal symbol of dynamic shared memory, at an offset that is no place.",
        "wide/160114 13.0 sm_90",
        r"--preserve-relocs.*merged\.o",
        Evidence.users_of_dynamic_memory,
        r"(\.nv\.merc)?\.symtab: missing symbol externsharedinstance<\.nv_debug\.shared\+0x3ff ",
    ),
    Known(
        "relinked-shared-sections",
        HARMLESS,
        "From 13.4, linking a -r output again, nvlink leaves unused room at the start of the shared memory of a kernel that has no variables of its own.",
        "wide/170028 13.5 sm_90",
        r" 13\.[4-9] .*merged\.o",
        lambda found: (
            found.with_callers(found.users_of_data()) | found.symbols(lambda symbol: symbol.other & 0xE0 == SHARED)
        ),
        rf"\.nv\.shared\.{S}:|{SYMBOL}|{CODE}|{SEGMENT}|\.symtab: \w+ +symbol <\+",
    ),
    Known(
        "applied-relocations-of-cuda-12",
        HARMLESS,
        "From sm_100 CUDA 12's nvlink --preserve-relocs keeps other internal symbols, and lists fewer of the relocations that it applied.",
        "wide/173 12.9 sm_120",
        rf" 12\.\d {BLACKWELL} .*--preserve-relocs",
        lambda found: found.users_of_data() | found.symbols(lambda symbol: symbol.other & 3 == 1),
        rf"(\.nv\.merc)?\.(symtab: .* other=0x[48]?1>|nv\.resolvedrela\.\S*{S}[#:]|nv\.info\.\w+: \w+ +attribute 0x17 )",
    ),
]


def explain(evidence: Evidence, lines: list[str]) -> tuple[list[str], list[str]]:
    """The names of the entries that account for some of the lines, and the lines that none accounts for."""
    names, framed = set(), set[str]()
    frame_lines = [line for line in lines if re.match(FRAMES, line)]
    lines = [line for line in lines if line not in frame_lines]
    for entry in KNOWN:
        if (lines or frame_lines) and re.search(entry.job, evidence.label) and (subjects := entry.subjects(evidence)):
            pattern = re.compile(entry.lines.replace("SUBJECT", "|".join(map(re.escape, subjects))))
            rest = [line for line in lines if not pattern.match(line)]
            if frame_lines and pattern.match(frame_lines[0]) and not evidence.other_frames_agree(framed):
                framed |= subjects
                names.add(entry.name)
            names |= {entry.name} if rest != lines else set()
            lines = rest
    is_framed = any(
        re.match(entry.lines, ".debug_frame:") for entry in KNOWN if entry.name in names
    ) and evidence.other_frames_agree(framed)
    return sorted(names), lines + ([] if is_framed else frame_lines)


def table(group: str) -> str:
    return "".join(f"| {entry.name} | {entry.reason} |\n" for entry in KNOWN if entry.group == group)


if __name__ == "__main__":
    print(table(MENDED), table(HARMLESS), sep="\n", end="")
