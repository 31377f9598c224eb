"""Each way in which we knowingly differ from nvlink. docs/compatibility.md holds the table that this prints.

A difference is allowed only where the job matches `job` and the reported line matches `lines`. The tests run each
`example`, and fail once it no longer differs in that way.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from typing import NamedTuple

from kit.judging.verify import STACK, STO_KERNEL, File, records


class Known(NamedTuple):
    name: str
    reason: str
    example: str
    job: str
    lines: str


BLACKWELL = r"sm_1\d\d[af]?"
CODE = r"\.text\.|\.nv\.capmerc\.text\.|\.nv\.info|(\.rela)?\.debug_frame"
KNOWN = [
    Known("nvlink-crashes", "nvlink ends with a signal or an internal error; our output is only verified.", "ptx/alias-target-alone 13.0 sm_90", "", "nvlink crashes"),
    Known("texture-slots-under-r", "nvlink -r drops the relocations of texture references and writes slot 0, so linking its output again reads the wrong texture.", "ptx/texture-initialiser 13.0 sm_90 : -r", r" -r\b.*\[textures\]", r"(\.nv\.(cap)?merc)?(\.rela?)?\.text\."),
    Known("tables-of-namesakes-under-r", "From sm_100 nvlink -r leaves the function's name out of the literal banks of local functions with one name.", "random/73 13.0 sm_120 : -r", rf"{BLACKWELL} .*-r\b.*\[local namesakes\]", r"(\.rela)?\.nv\.constant2\.|\.symtab: .*\.nv\.constant2\."),
    Known("applied-relocations-of-namesakes", "nvlink --preserve-relocs lists the relocations of local functions with one name under the first one's section.", "random/10 13.0 sm_90 : --preserve-relocs", r"--preserve-relocs.*\[local namesakes\]", r"(\.nv\.merc)?\.nv\.resolvedrela\.text\."),
    Known("debug-tables-of-weak-copies", "From sm_100 nvlink compiles each weak copy's debug entries again, from the chosen copy's code.", "random/17 13.0 sm_120 -g : -g", rf"{BLACKWELL} -[gG] .*\[weak copies\]", r"(\.rela)?\.(debug_frame|debug_line|nv_debug_line_sass|nv_debug_info_reg_sass):"),
    Known("optimised-code-in-debug-links", "From sm_100 nvlink -g generates other code for optimised objects, such as libcudadevrt.", "corpus/child-kernels 13.0 sm_120 -G", rf"{BLACKWELL} -G.*\[device runtime\]", rf"{CODE}|.*__nv_static_\w+_cuda_device_runtime_"),
    Known("shortened-fences", "From sm_100 nvlink drops part of the fence that ptxas emits for `__threadfence()`. We keep it.", "ptx/device-fence 13.0 sm_100", rf"(device-fence .*{BLACKWELL}|{BLACKWELL} .*--make-errors-visible-at-exit)", rf"{CODE}|\.symtab"),
    Known("frames-of-replaced-copies", "From sm_100 nvlink writes a second debug frame for a weak function without relocations that a later copy replaces.", "ptx/weak-and-strong-kernel-banks 13.0 sm_100", rf"weak-and-strong-kernel-banks .*{BLACKWELL}", r"(\.rela)?\.debug_frame"),
    Known("alias-after-its-user", "From sm_100 nvlink gives an alias that was declared before its target another size and debug frame.", "ptx/alias-after-its-user 13.0 sm_100", rf"alias-after-its-user .*{BLACKWELL}", r"\.(debug_frame|nv\.callgraph|nv\.prototype|symtab)"),
    Known("dynamic-and-static-shared", "nvlink gives the offset -1 to an unsized `extern __shared__` array that another file defines with a size. We use the definition.", "ptx/dynamic-and-static-shared 13.0 sm_90", "dynamic-and-static-shared", r"\.nv\.shared|\.nv_debug\.shared|(\.nv\.merc)?\.symtab|\.text|segment"),
    Known("mixed-texture-modes", "Where files differ in their texture mode, nvlink leaves a sampler's slot unset in kernels that do not use it.", "ptx/texture-modes 13.0 sm_90", "texture-modes ", r"\S*\.nv\.constant\S*: extra +relocation"),
    Known("r-of-cuda-12", "CUDA 12's nvlink ignores -r and writes an executable. We write a relocatable file.", "corpus/calls 12.9 sm_90 : -r", r" 12\.\d .* -r\b", r"\.|ELF header|segment|status|missing line"),
    Known("barriers-under-v", "From 13.1 nvlink -v can print a garbage count of barriers.", "corpus/calls 13.1 sm_90 : -v", r" 13\.[1-9] .* -v\b", r"\w+ line: .* barriers"),
    Known("alignment-in-extensible-debug-links", "For -ewp -G code nvlink aligns a kernel's shared section to 1 byte, and we keep the input's alignment.", "edges/extensible-whole-program 13.0 sm_90 -G", "extensible-whole-program .* -G", r"\.nv\.shared\.\w+: \w+ +header"),
    Known("local-kernels-of-one-name", "Before sm_100 nvlink joins the parameter banks of local kernels with one name. nvcc makes no such kernels.", "ptx/local-kernels-of-one-name 13.0 sm_90", "local-kernels-of-one-name", r"\.nv\.constant0|\.symtab|segment"),
    Known("null-pointers-to-weak-copies", "nvlink removes a weak function to which only a later file's variable points, and leaves the pointer null. We keep it.", "ptx/pointer-to-a-later-weak-copy 13.0 sm_90", "pointer-to-a-later-weak-copy", r"\.|segment"),
    Known("jump-tables-of-weak-copies", "From sm_100 nvlink fills the unused jump tables of a weak function's losing copies from the chosen copy.", "ptx/weak-copies-with-other-jump-tables 13.0 sm_100", rf"weak-copies-with-other-jump-tables .*{BLACKWELL}", r"\.nv\.constant2"),
    Known("jump-tables-of-replaced-copies", "From sm_100, where a later weak copy replaces one with a jump table, nvlink keeps both copies' relocations and can fill the table with zeros.", "ptx/replaced-copy-with-a-jump-table 13.0 sm_100", r"\[table relocated twice\]", r"\.nv\.constant2\.|\.nv\.merc\.rela\.nv\.constant\.optimizer\."),
    Known("blackwell-code-of-cuda-12", "nvlink 13 compiles CUDA 12's code for sm_100 and later again, and can order its instructions otherwise.", "known/blackwell-code-of-cuda-12 13.0 sm_100", "blackwell-code-of-cuda-12", CODE),
    Known("sm-101-in-fatbins", "nvlink 13.0 and 13.1 pass over a fatbin's sm_101 code in an sm_110 link. We take it, as they take a bare cubin and as 13.3 does.", "known/sm-101-in-fatbins 13.0 sm_110", "sm-101-in-fatbins", r"missing line: .*SM Arch"),
    Known("callees-of-launched-kernels", "If the host launches one kernel and that takes another's address, nvlink removes what the other calls. We keep it, so that it can be launched, and warn if its stack has no bound.", "wide/70062 13.0 sm_80", r"\[kernel without its callees\]", r"\.|segment|extra line: .*Stack size"),
    Known("relinked-namesakes", "From sm_100, linking a -r output again, nvlink confuses the relocations and attributes of local functions with one name, so their callers can lose shared memory.", "wide/70356 13.0 sm_120", rf"{BLACKWELL} .*merged\.o.*\[local namesakes\]", r"(\.nv\.merc)?\.(rela\.text|nv\.info)\.|\.text\.|\.nv\.capmerc\.text\.|\.nv(_debug)?\.shared|segment|(\.nv\.merc)?\.symtab: .*\.shared"),
    Known("applied-relocations-of-dead-code", "Where dead code uses static and dynamic shared memory, nvlink --preserve-relocs crashes or lists a stray relocation of the latter.", "wide/70162 13.0 sm_90", "--preserve-relocs", r"\.nv\.resolvedrela\.text\.\w+: missing (header|relocation .*\+0x3ff size=0x0)"),
    Known("relinked-dynamic-shared", "Linking a -r output again, nvlink --preserve-relocs can keep one internal symbol of dynamic shared memory, at an offset that is no place.", "wide/160114 13.0 sm_90", r"--preserve-relocs.*merged\.o", r"(\.nv\.merc)?\.symtab: missing symbol externsharedinstance<\.nv_debug\.shared\+0x3ff "),
    Known("relinked-shared-sections", "From 13.4, linking a -r output again, nvlink leaves unused room at the start of the shared memory of a kernel that has no variables of its own.", "wide/170028 13.5 sm_90", r" 13\.[4-9] .*merged\.o", r"\.nv\.shared\.|(\.nv\.merc)?\.symtab: \w+ +symbol \S*<(\+|\.nv\.shared\.)|(\.nv\.capmerc)?\.text\.|segment"),
    Known("applied-relocations-of-cuda-12", "From sm_100 CUDA 12's nvlink --preserve-relocs keeps other internal symbols, and lists fewer of the relocations that it applied.", "wide/170025 12.9 sm_120", rf" 12\.\d {BLACKWELL} .*--preserve-relocs", r"(\.nv\.merc)?\.(symtab|nv\.resolvedrela\.|nv\.info\.\w+: \w+ +attribute 0x17 )"),
    Known("constants-past-the-bank", "Before 13.5 nvlink folds equal constant sections but not their symbols, so variables lose their values or lie past the bank's end.", "random/147 13.0 sm_80 : --kernels-used=e1", r" (12\.\d|13\.[0-4]) .*past the end of \.nv\.constant3", r"(\.nv\.merc)?(\.rela?)?\.nv\.constant(3|\.user):"),
]


def input_traits(images: list[bytes]) -> list[str]:
    """What the inputs have that a known difference needs. A job's text has each in square brackets."""
    symbols = [symbol for image in images for symbol in File(image).symbols]
    functions = Counter((symbol.name, symbol.info >> 4) for symbol in symbols if symbol.info & 0xF == 2 and symbol.home)
    repeated = {binding for (_, binding), count in functions.items() if count > 1}
    has_textures = any(10 <= symbol.info & 0xF <= 12 for symbol in symbols)
    has_runtime = any(re.match(r"(__cudaCDP2|cudaLaunchDevice)", symbol.name) for symbol in symbols)
    return ["device runtime"] * has_runtime + ["textures"] * has_textures + ["local namesakes"] * (0 in repeated) + ["weak copies"] * (2 in repeated)


def output_traits(image: bytes) -> list[str]:
    """The same for nvlink's own output."""
    file = File(image)
    complete = {words[0] for code, words in records(file.named(".nv.info")) if code == STACK}
    uses = (entry[2] for section in file.code.values() for entry in file.relocations[section])
    is_cut = bool(complete) and any(file.symbols[used].other & STO_KERNEL and used not in complete for used in uses)
    tables = (section.data for section in file.sections if section.name.startswith(".nv.merc.rela.nv.constant.optimizer."))
    offsets = ([offset for offset, _, _ in struct.iter_unpack("<QQq", table)] for table in tables)
    is_twice = any(len(set(each)) < len(each) for each in offsets)
    return ["kernel without its callees"] * is_cut + ["table relocated twice"] * is_twice


def explain(job: str, lines: list[str]) -> tuple[list[str], list[str]]:
    """The names of the entries that account for some of the lines, and the lines that none accounts for."""
    entries = [entry for entry in KNOWN if re.search(entry.job, job)]
    matches = [next((entry.name for entry in entries if re.match(entry.lines, line)), None) for line in lines]
    return sorted({name for name in matches if name}), [line for line, name in zip(lines, matches, strict=True) if not name]


def table() -> str:
    return "".join(f"| {entry.name} | {entry.reason} |\n" for entry in KNOWN)


if __name__ == "__main__":
    print(end=table())
