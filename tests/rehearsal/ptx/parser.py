"""From the text of a PTX module to its kernels."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from tests.rehearsal.ptx.numbers import BYTES

_IGNORED = re.compile(r"//.*|^\s*\.(?:loc|file|pragma)\b.*", re.MULTILINE)
_VARIABLE = re.compile(
    r"\.(?P<space>param|shared|local)\s+(?:\.align\s+(?P<align>\d+)\s+)?\.(?P<kind>\w+)\s+"
    r"(?:\.ptr[.\w\s]*?\.align\s+\d+\s+)?(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?"
)
_OPENING = re.compile(r"(?:[{}\s]|[\w$]+:(?!:))*")  # scopes and labels before a statement
_STATEMENT = re.compile(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*")


class Register(NamedTuple):
    name: str
    size: int  # in bytes
    negated: bool = False  # of a predicate


class Address(NamedTuple):
    base: Register | int
    offset: int


class Instruction(NamedTuple):
    """An operand is a `Register`, an `Address`, a number's bits, a label, or a list of these."""

    opcode: str
    modifiers: tuple[str, ...]
    kinds: tuple[str, ...]  # those modifiers that are types
    operands: list
    predicate: Register | None
    text: str

    @property
    def kind(self):
        return self.kinds[-1]


@dataclass
class Kernel:
    name: str
    parameters: list[range] = field(default_factory=list)  # the bytes of each
    sizes: dict[str, int] = field(default_factory=lambda: {"param": 0, "shared": 0, "local": 0})
    code: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


class _Reader:
    def __init__(self, name, parameters, body, module):
        self.kernel = Kernel(name)
        self.variables = {}  # their addresses, each in its own space
        self.registers = {}  # their sizes, by a name or by the prefix of numbered names
        used = [each for each in _VARIABLE.finditer(module) if each["name"] in body]
        arrays = [each for each in used if each["space"] != "param"]
        arrays.sort(key=lambda each: each["count"] == "")  # dynamic shared memory comes last
        for variable in (*_VARIABLE.finditer(parameters), *arrays):
            self._place(variable)
        for statement in body.split(";"):
            opening = _OPENING.match(statement)[0]
            for label in re.findall(r"([\w$]+):", opening):
                self.kernel.labels[label] = len(self.kernel.code)
                if targets := statement.partition(".branchtargets")[2]:
                    self.kernel.jump_tables[label] = re.findall(r"[\w$]+", targets)
            self._read(statement[len(opening) :].strip())

    def _place(self, variable):
        if variable["name"] in self.variables:
            return
        sizes, space, size = self.kernel.sizes, variable["space"], BYTES[variable["kind"]]
        start = sizes[space] + -sizes[space] % int(variable["align"] or size)
        count = 1 if variable["count"] is None else int(variable["count"] or 0)
        self.variables[variable["name"]], sizes[space] = start, start + size * count
        if space == "param":
            self.kernel.parameters.append(range(start, sizes[space]))

    def _read(self, text):
        if declared := re.match(r"\.reg\s*\.(\w+)\s+(.*)", text, re.DOTALL):
            for name in declared[2].split(","):
                self.registers[name.strip().partition("<")[0]] = BYTES[declared[1]]
        elif text and not text.startswith("."):
            predicate, name, operands = _STATEMENT.fullmatch(text).groups()
            opcode, *modifiers = (part.partition("::")[0] for part in name.split("."))
            instruction = Instruction(
                opcode,
                tuple(modifiers),
                tuple(each for each in modifiers if each in BYTES),
                [self._operand(each) for each in _OPERAND.findall(operands)],
                predicate and self._operand(predicate),
                " ".join(text.split()),
            )
            self.kernel.code.append(instruction)

    def _operand(self, text):
        text = text.strip()
        if text[0] == "{" or "|" in text:
            return [self._operand(each) for each in re.split("[,|]", text.strip("{}"))]
        if text[0] == "[":
            base, _, offset = text[1:-1].partition("+")
            return Address(self._operand(base), int(offset.strip() or "0", 0))
        if text[:2].lower() in ("0f", "0d"):
            return int(text[2:], 16)
        if text[0] in "-0123456789":
            return int(text.rstrip("U"), 0)
        name = text.lstrip("!")
        size = self.registers.get(name) or self.registers.get(name.rstrip("0123456789"))
        if size or name[0] == "%" or name == "_":  # special registers and the sink are undeclared
            return Register(name, size or 4, text != name)
        return self.variables.get(text, text)


@cache
def parse(text):
    """Return the kernels by name."""
    module = _IGNORED.sub("", text)
    return {name: _Reader(name, *rest, module).kernel for name, *rest in _entries(module)}


def _entries(module):
    """Yield each kernel's name, parameters and body."""
    for head in re.finditer(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)[^{]*", module):
        depth = 0
        for brace in re.compile("[{}]").finditer(module, head.end()):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                yield *head.groups(), module[head.end() : brace.start()]
                break
