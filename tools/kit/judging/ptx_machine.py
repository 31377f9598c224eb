"""Runs one thread of integer PTX, which is enough to see whether a program's state is shared as its source says.

All memory spaces are one. An instruction that is not known here is an error.
"""

from __future__ import annotations

import operator
import re
from collections import defaultdict
from collections.abc import Callable

NAME = r"[A-Za-z_$%][\w$]*"
DECLARATION = re.compile(
    rf"\.(?:global|const|shared|local|param)\b.*?\.[busf](\d+)(?:\s+\.\w+(?: \d+)?)*\s+({NAME})(?:\[(\d+)\])?(?:\s*=(.*))?$",
    re.S,
)
FUNCTION = re.compile(rf"\.(?:entry|func)\s*(?:\(([^)]*)\))?\s*({NAME})\s*\(([^)]*)\)[^;{{]*\n\{{(.*?)\n\}}\n", re.S)
ARITHMETIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
}
ARITHMETIC |= {"or": operator.or_, "xor": operator.xor, "shl": operator.lshift, "mad": lambda a, b, c: a * b + c}
ARITHMETIC |= {"mov": int, "cvta": int, "cvt": int, "selp": lambda a, b, chooses_a: a if chooses_a else b}
ARITHMETIC |= {
    "not": operator.invert,
    "bfi": lambda a, b, at, width: b & ~((1 << width) - 1 << at) | a % (1 << width) << at,
}
OUTPUT = 8


def bits_of(opcode: str) -> int:
    return 64 if ".wide" in opcode else int(match[1]) if (match := re.search(r"\.[bus](\d+)", opcode)) else 1


def with_own_names(ptx: str, number: int) -> str:
    """A module without comments and line information, in which each private name is unlike any other module's."""
    ptx = re.sub(r"//.*|\.loc\s.*|\.file\s.*", "", ptx).split(".section")[0] + "\n"
    private = set(re.findall(rf"(?m)^\.func\s*(?:\([^)]*\))?\s*({NAME})", ptx))
    private |= {
        found[2]
        for line in re.findall(r"(?m)^\.(?:global|const|shared)[^;]*", ptx)
        if (found := DECLARATION.search(line))
    }
    return re.sub(NAME, lambda name: f"{name[0]}$of{number}" if name[0] in private else name[0], ptx)


class Machine:
    def __init__(self, modules: list[str]) -> None:
        """The modules are linked as a linker would: a declaration means the one definition of its name."""
        ptx = "".join(with_own_names(module, number) for number, module in enumerate(modules))
        self.memory, self.end = defaultdict[int, int](int), 1 << 12
        self.functions = {found[2]: found for found in FUNCTION.finditer(ptx)}
        if len(self.functions) != len(FUNCTION.findall(ptx)):
            raise ValueError("a function is defined twice")
        self.places = {name: self.allocate(1) for name in self.functions}
        statements = (it for it in FUNCTION.sub("", ptx).split(";") if ".func" not in it and ".extern" not in it)
        variables = [found for statement in statements if (found := DECLARATION.search(statement.strip()))]
        for found in variables:
            if found[2] in self.places:
                raise ValueError(f"{found[2]} is defined twice")
            self.places[found[2]] = self.allocate(int(found[1]) // 8 * int(found[3] or 1))
        for found in variables:
            self.initialize(self.places[found[2]], found, self.places)

    def allocate(self, size: int) -> int:
        self.end += size + 31 & ~15
        return self.end - (size + 31 & ~15)

    def load(self, address: int, size: int) -> int:
        return int.from_bytes(bytes(self.memory[address + at] for at in range(size)), "little")

    def store(self, address: int, size: int, value: int) -> None:
        self.memory.update(enumerate((value % (1 << 8 * size)).to_bytes(size, "little"), address))

    def declare(self, found: re.Match[str], names: dict[str, int]) -> int:
        address = self.allocate(int(found[1]) // 8 * int(found[3] or 1))
        self.initialize(address, found, names)
        return address

    def initialize(self, address: int, found: re.Match[str], names: dict[str, int]) -> None:
        size = int(found[1]) // 8
        for at, text in enumerate(found[4].strip(" {}").split(",") if found[4] else []):
            self.store(address + at * size, size, self.value(re.sub(r"generic\(|\)", "", text), names))

    def value(self, text: str, names: dict[str, int]) -> int:
        terms = [term.strip() for term in text.strip(" \n\t[]").split("+")]
        return sum(names[term] if re.match(NAME, term) else int(term, 0) for term in terms)

    def launch(self, kernel: str, count: int) -> list[int]:
        """Gives the first `count` integers that the kernel leaves where its parameter points."""
        parameter = self.allocate(8)
        self.store(parameter, 8, OUTPUT)
        self.store(OUTPUT, 4 * count + 4, -1)
        self.call(kernel, [], [parameter])
        return [self.load(OUTPUT + 4 * at, 4) for at in range(count)]

    def call(self, function: str, results: list[int], arguments: list[int]) -> None:
        returned, _, parameters, body = self.functions[function].groups("")
        formal = re.findall(
            rf"({NAME})(?:\[\d+\])?\s*(?:,|$)", ",".join(filter(None, [returned.strip(), parameters.strip()]))
        )
        names = self.places | dict(zip(formal, [*results, *arguments], strict=True))
        statements = [re.sub(r"^[\s{}]+", "", each) for each in re.sub(rf"({NAME})\s*:(?!:)", r"\1:;", body).split(";")]
        at = 0
        while at < len(statements):
            text, at = statements[at], at + 1
            if guard := re.match(rf"@(!?)({NAME})\s+", text):
                text = text[guard.end() :] if bool(names[guard[2]]) != bool(guard[1]) else ""
            if found := DECLARATION.match(text):
                # A variable of the function's own outlasts the call.
                key = f"{function} {at}" if text.startswith(".global") else ""
                names[found[2]] = self.places.get(key) or self.declare(found, names)
                self.places |= {key: names[found[2]]} if key else {}
            elif text.startswith("bra"):
                at = statements.index(f"{text.split()[1]}:")
            elif text.startswith("ret"):
                return
            elif text and not text.startswith(".") and not text.endswith(":"):
                opcode, rest = text.split(None, 1)
                self.execute(opcode, rest, names)

    def execute(self, opcode: str, rest: str, names: dict[str, int]) -> None:
        kind, bits = opcode.split(".")[0], bits_of(opcode)
        target, *sources = (operand.strip() for operand in re.findall(r"\s*(?:\{[^}]*\}|\([^)]*\)|[^,]+)", rest))

        def values(operand: str) -> list[int]:
            return [self.value(each, names) for each in operand.strip("(){} \n\t").split(",") if each.strip()]

        if kind == "call":
            results, (callee, arguments, *_) = (
                (values(target), sources) if target.startswith("(") else ([], [target, *sources, ""])
            )
            self.call(
                next(name for name in self.functions if self.places[name] == names[callee]), results, values(arguments)
            )
        elif kind == "ld":
            for at, register in enumerate(target.strip("{}").split(",")):
                names[register.strip()] = self.load(values(sources[0])[0] + at * bits // 8, bits // 8)
        elif kind == "st":
            for at, value in enumerate(values(sources[0])):
                self.store(values(target)[0] + at * bits // 8, bits // 8, value)
        elif kind == "setp":
            sign = 1 << bits - 1 if ".s" in opcode else 0
            names[target] = getattr(operator, opcode.split(".")[1])(
                *((values(each)[0] + sign) % (1 << bits) for each in sources)
            )
        else:
            names[target] = ARITHMETIC[kind](*(values(each)[0] for each in sources)) % (1 << bits)
