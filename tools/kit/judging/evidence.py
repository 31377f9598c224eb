"""What a link's inputs and its two outputs show. Each method gives the names that some cause affects."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from kit import elf
from kit.elf import Section, Symbol
from kit.judging.verify import CONSTANT, SHARED, STACK, STO_KERNEL, STT_FUNC, File, call_graph, faults, reached, records

LOCAL, WEAK = 0, 2
MEMBAR = 0x992


def is_image(symbol: Symbol) -> bool:
    return 10 <= symbol.info & 0xF <= 12


def is_dynamic(symbol: Symbol) -> bool:
    return symbol.other & 0xE0 == SHARED and not symbol.size


def frames(file: File) -> Counter[tuple[str, bytes]]:
    """The unwind instructions of each function that has any."""
    index = next((at for at, section in enumerate(file.sections) if section.name == ".debug_frame"), 0)
    data, owners = (
        file.sections[index].data,
        {entry.offset: file.symbols[entry.symbol].name for entry in file.relocations[index]},
    )
    found, at = Counter[tuple[str, bytes]](), 0
    while at + 12 <= len(data):
        end = at + 12 + struct.unpack_from("<Q", data, at + 4)[0]
        found.update([(owners[at + 20], data[at + 28 : end])] if at + 20 in owners else [])
        at = end
    return found


@dataclass
class Evidence:
    label: str
    inputs: list[File]
    want: File | None
    got: File | None

    def functions(self, holds: Callable[[File, Section, list[Symbol]], object]) -> set[str]:
        """`holds` is given the module, the code and the symbols that the code refers to."""
        return {
            file.symbols[function].name
            for file in self.inputs
            for function, code in file.code.items()
            if holds(file, file.sections[code], [file.symbols[entry.symbol] for entry in file.relocations[code]])
        }

    def users(self, is_used: Callable[[Symbol], object]) -> set[str]:
        return self.functions(lambda file, code, used: any(map(is_used, used)))

    def symbols(self, holds: Callable[[Symbol], object]) -> set[str]:
        return {symbol.name for file in self.inputs for symbol in file.symbols if symbol.name and holds(symbol)}

    def with_callers(self, names: set[str]) -> set[str]:
        """Those names, and the kernels that reach one of them."""
        if not self.got:
            return names
        symbols, callees = self.got.symbols, call_graph(self.got)
        kernels = (at for at in self.got.code if symbols[at].other & STO_KERNEL)
        return names | {
            symbols[at].name for at in kernels if any(symbols[each].name in names for each in reached(callees, at))
        }

    def copies(self, binding: int) -> set[str]:
        """The functions that several modules define, at least one of them with this binding."""
        defined = [
            symbol for file in self.inputs for symbol in file.symbols if symbol.info & 0xF == STT_FUNC and symbol.home
        ]
        counts = Counter(symbol.name for symbol in defined)
        return {symbol.name for symbol in defined if symbol.info >> 4 == binding and counts[symbol.name] > 1}

    def namesakes(self) -> set[str]:
        return self.copies(LOCAL)

    def weak_copies(self) -> set[str]:
        return self.copies(WEAK)

    def weak_copies_with_literals(self) -> set[str]:
        return self.with_callers(self.weak_copies() & self.users(lambda symbol: ".const_opt." in symbol.name))

    def users_of_data(self) -> set[str]:
        """Of shared or constant memory. Those of libcudadevrt, which is not among the inputs, show in our -r output."""
        return replace(self, inputs=self.inputs + [self.got] if self.got else self.inputs).users(
            lambda symbol: symbol.other & 0xE0 in (SHARED, CONSTANT) or symbol.name == ".nv.ptx.const0.size"
        )

    def data_with_offsets(self) -> set[str]:
        """The sections of variables whose values are offsets in shared or constant memory."""
        return {
            file.sections[index].name
            for file in self.inputs
            for index, entries in file.relocations.items()
            if index not in file.code.values()
            and any(file.symbols[entry.symbol].other & 0xE0 in (SHARED, CONSTANT) for entry in entries)
        }

    def users_of_images(self) -> set[str]:
        return self.users(is_image)

    def users_of_dynamic_memory(self) -> set[str]:
        return self.with_callers(self.users(is_dynamic)) | self.symbols(is_dynamic)

    def misaligned(self) -> set[str]:
        """The arrays whose declarations ask for more than 16 bytes, where our kernels' memory shows it."""
        is_aligned = self.got and any(
            section.name.startswith(".nv.shared.") and section.align > 16 for section in self.got.sections
        )
        return self.users_of_dynamic_memory() if is_aligned else set()

    def with_fences(self) -> set[str]:
        return self.with_callers(
            self.functions(
                lambda file, code, used: any(
                    word & 0xFFF == MEMBAR for (word,) in struct.iter_unpack("<H14x", code.data)
                )
            )
        )

    def aliases(self) -> set[str]:
        """And their targets."""
        defined = [
            (at, symbol)
            for at, file in enumerate(self.inputs)
            for symbol in file.symbols
            if symbol.info & 0xF == STT_FUNC and symbol.home
        ]
        counts = Counter((at, symbol.home) for at, symbol in defined)
        return {symbol.name for at, symbol in defined if counts[at, symbol.home] > 1}

    def of_cuda_12(self) -> set[str]:
        return self.functions(lambda file, code, used: file.named(".note.nv.cuver"))

    def of_device_runtime(self) -> set[str]:
        """All that no input of the case defines, and the kernels that call it."""
        own = self.symbols(lambda symbol: symbol.home)
        named = (
            symbol
            for file in filter(None, (self.want, self.got))
            for symbol in file.symbols
            if symbol.info & 0xF == STT_FUNC
        )
        return self.with_callers({symbol.name for symbol in named if symbol.name not in own})

    def only_ours(self) -> set[str]:
        if not self.want or not self.got:
            return set()
        return {symbol.name for symbol in self.got.symbols if symbol.info & 0xF != 3} - {
            symbol.name for symbol in self.want.symbols
        }

    def kept_for_pointers(self) -> set[str]:
        return self.with_callers(self.only_ours()) if self.only_ours() & self.weak_copies() else set()

    def launched_from_kernels(self) -> set[str]:
        """The kernels that nvlink leaves without a stack size though code refers to them, and what only we keep."""
        if not self.want:
            return set()
        file = self.want
        complete = {words[0] for code, words in records(file.named(".nv.info")) if code == STACK}
        uses = {entry.symbol for section in file.code.values() for entry in file.relocations[section]}
        cut = {
            file.symbols[used].name
            for used in uses
            if complete and file.symbols[used].other & STO_KERNEL and used not in complete
        }
        return cut and cut | self.only_ours() | {file.symbols[kernel].name for kernel in complete}

    def twice_relocated_tables(self) -> set[str]:
        def tables() -> Iterator[tuple[str, list[int]]]:
            for section in self.want.sections if self.want else []:
                if found := re.fullmatch(r"\.nv\.merc\.rela\.nv\.constant\.optimizer\.(.*)", section.name):
                    yield found[1], [entry.offset for entry in elf.relocations(section)]

        return {name for name, offsets in tables() if len(set(offsets)) < len(offsets)}

    def lost_constants(self) -> set[str]:
        """The variables that nvlink's own output has past its bank, or with another value."""
        found = faults(self.want.cubin.image, [file.cubin.image for file in self.inputs]) if self.want else []
        return {line.split()[0] for line in found if line.endswith(".nv.constant3")}

    def other_frames_agree(self, names: set[str]) -> bool:
        if not self.want or not self.got:
            return False
        want, got = frames(self.want), frames(self.got)
        return all(name in names for name, _ in (want - got) + (got - want))
