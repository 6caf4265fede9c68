"""PTX text to a `ParsedModule`."""

from __future__ import annotations

import math
import re

from descriptors.plan_notes import read_notes
from tcgen05.sim.findings import SimulationError, Site, SourceLine
from tcgen05.sim.ptx.operands import IDENTIFIER, Name, parse_integer, parse_operands, split_list
from tcgen05.sim.ptx.syntax import TYPE_BITS, Function, Instruction, ParsedModule, Scope, Variable

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?(?:// end inline asm|\Z)", re.S)
_LOCATION = re.compile(r"^[ \t]*\.loc\b.*", re.M)
_FILE = re.compile(r'^\s*\.file\s+(\d{1,9})\s+"([^"\n]*)"(?:\s+"([^"\n]*)")?', re.M)
_LINKAGE = r"(?:\.(?:visible|extern|weak|common)\s+)*"
_STATEMENT = re.compile(
    rf"""\s*(?:
        (?P<line_directive>\.(?:loc|file|version|target|address_size)\b[^\n]*)
      | (?P<open>\{{) | (?P<close>\}})
      | (?P<label>{IDENTIFIER})\s*:(?!:)
      | (?P<section>\.section\b[^{{]*\{{[^}}]*\}})
      | (?P<function>{_LINKAGE}\.(?:entry|func)\b[^{{;]*[{{;])
      | (?P<declaration>\.[^;]*);
      | (?P<instruction>[^;]*);
    )""",
    re.X,
)
_INSTRUCTION = re.compile(rf"(?:@\s*(!?)\s*({IDENTIFIER})\s+)?([a-z]\w*(?:\.\w+(?:::\w+)*)*)(.*)", re.S)
_FUNCTION = re.compile(
    rf"{_LINKAGE}\.(entry|func)\s*(?:\(([^)]*)\))?\s*({IDENTIFIER})\s*(?:\(([^)]*)\))?([^()]*)([{{;])", re.S
)
_DECLARATION = re.compile(r"((?:\.align\s+\w+\s*|\.attribute\([^)]*\)\s*|\.\w+(?:::\w+)?\b\s*)+)(.*)", re.S)
_DECLARATOR = re.compile(rf"\s*({IDENTIFIER})\s*(?:<\s*(\d+)\s*>|((?:\[[^\]]*\]\s*)*))\s*(?:=(.*))?", re.S)
_SPACES = ("reg", "param", "shared", "local", "const", "global")
_MAX_NESTING = 64

_Location = tuple[int, ...]  # file number, line, column


def parse(text: str) -> ParsedModule:
    """Parse a whole module. Anything malformed is a `SimulationError` of kind "syntax"."""
    if "\0" in text.rstrip("\0 \t\r\n"):
        raise SimulationError("syntax", "this holds NUL bytes, as a cubin or UTF-16 does: pass PTX text in UTF-8")
    return _Parser(text.removeprefix("\ufeff")).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self.notes = list(read_notes(text))
        # LLVM counts the source line up through an inline assembly's lines, which would point past the call.
        text = _INLINE_ASSEMBLY.sub(lambda found: _LOCATION.sub("", found[0]), text)
        self.text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text).rstrip("\0 \t\r\n")
        self.files = {int(number): "/".join(filter(None, path)) for number, *path in _FILE.findall(self.text)}
        self.module = ParsedModule()
        self.scope = self.module.scope
        self.function: Function | None = None
        self.line = 1
        self.last_label = ""
        self.source: tuple[SourceLine, ...] = ()
        self.call_stacks: dict[_Location, tuple[SourceLine, ...]] = {}

    def parse(self) -> ParsedModule:
        position = counted = 0
        while position < len(self.text):
            found = _STATEMENT.match(self.text, position)
            rule = (found and found.lastgroup) or "unfinished"
            statement = found[rule] if found else self.text[position:].lstrip()
            start = found.start(rule) if found else len(self.text) - len(statement)
            self.line += self.text.count("\n", counted, start)
            try:
                getattr(self, f"_{rule}")(statement)
            except ValueError as problem:
                raise SimulationError("syntax", str(problem), Site(self.line, " ".join(statement.split()))) from None
            position, counted = found.end() if found else len(self.text), start
        if self.function:
            raise SimulationError("syntax", f"the text ends inside {self.function.name}: a closing brace is missing")
        if not self.module.target:
            raise SimulationError("syntax", "there is no .target directive: pass PTX text, not a path or a cubin")
        return self.module

    def _unfinished(self, text: str) -> None:
        raise ValueError("this is not PTX, or its statement does not end in a semicolon")

    def _section(self, text: str) -> None:
        """Debug sections hold nothing that runs."""

    def _line_directive(self, text: str) -> None:
        name, *words = text.replace(",", " ").split()
        if not words:
            raise ValueError(f"{name} needs a value")
        if name == ".loc":
            self._locate(words)
        elif name == ".target":
            self.module.target = words[0]
        elif name == ".address_size" and words != ["64"]:
            raise ValueError("only .address_size 64 is supported")

    def _locate(self, words: list[str]) -> None:
        here = tuple(map(int, words[:3]))
        callers: tuple[SourceLine, ...] = ()
        if "inlined_at" in words:
            caller = tuple(map(int, words[words.index("inlined_at") + 1 :][:3]))
            callers = self.call_stacks.get(caller) or self._source_line(caller)
        self.source = self.call_stacks[here] = self._source_line(here) + callers[:_MAX_NESTING]

    def _source_line(self, location: _Location) -> tuple[SourceLine, ...]:
        file, line, *_ = location
        return (SourceLine(self.files[file], line),) if line and file in self.files else ()

    def _inside(self) -> Function:
        if self.function is None:
            raise ValueError("this must be inside a function")
        return self.function

    def _open(self, text: str) -> None:
        self._inside()
        if len(self.scope.chain()) > _MAX_NESTING:
            raise ValueError(f"braces are nested more than {_MAX_NESTING} deep")
        self.scope = Scope(self.scope)

    def _close(self, text: str) -> None:
        if self.scope is self._inside().scope:
            self._inside().regions += [region for line, region in self.notes if line <= self.line]
            self.notes = [note for note in self.notes if note[0] > self.line]
            self.function = None
        self.scope = self.scope.parent or self.scope

    def _label(self, name: str) -> None:
        if name in self.scope.labels:
            raise ValueError(f"the label {name} is defined twice in one scope")
        self.scope.labels[name] = len(self._inside().instructions)
        self.last_label = name

    def _function(self, text: str) -> None:
        header = _FUNCTION.fullmatch(text)
        if not header or self.function:
            raise ValueError("malformed function header")
        kind, results, name, parameters, directives, ending = header.groups("")
        if ending == ";":
            return
        scope = Scope(self.module.scope)
        inputs, outputs = (
            [variable for part in split_list(names) for variable in _declare(part.strip(), scope)]
            for names in (parameters, results)
        )
        tuning = {
            key: tuple(map(parse_integer, split_list(values)))
            for key, values in re.findall(r"\.(\w+)([^.]*)", directives)
        }
        self.function = self.module.functions[name] = Function(name, kind == "entry", scope, inputs, outputs, tuning)
        self.scope, self.source = scope, ()

    def _declaration(self, text: str) -> None:
        if text.startswith(".branchtargets"):
            self.scope.branch_tables[self.last_label] = text.replace(",", " ").split()[1:]
        elif not text.startswith((".pragma", ".callprototype", ".calltargets", ".alias")):
            _declare(text, self.scope)

    def _instruction(self, text: str) -> None:
        if not text:
            return
        parts = _INSTRUCTION.fullmatch(text)
        if not parts:
            raise ValueError("expected an instruction")
        negated, predicate, opcode, operands = parts.groups()
        guard = Name(predicate, negated=bool(negated)) if predicate else None
        instruction = Instruction(
            opcode, parse_operands(operands), guard, self.scope, self.line, " ".join(text.split()), self.source
        )
        self._inside().instructions.append(instruction)


def _declare(text: str, scope: Scope) -> list[Variable]:
    """Add a declaration's names to `scope`, and return those that are not registers."""
    declaration = _DECLARATION.fullmatch(text)
    words = re.findall(r"\w+", declaration[1]) if declaration else []
    space = next((word for word in words if word in _SPACES), None)
    type_ = next((word for word in words if word in TYPE_BITS), None)
    if not (declaration and space and type_):
        raise ValueError("expected a declaration with a state space and a type")
    width = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
    element = max(TYPE_BITS[type_] // 8, 1) * width
    # After `.ptr`, an alignment describes what the parameter points to.
    stated = re.search(r"\.align\s+(\w+)", declaration[1].partition(".ptr")[0])
    alignment = parse_integer(stated[1]) if stated else element
    if not 0 < alignment <= 1 << 16 or alignment & (alignment - 1):
        raise ValueError(f"the alignment {alignment} is not a power of two up to 65536")

    variables = []
    for part in split_list(declaration[2]):
        declarator = _DECLARATOR.fullmatch(part)
        if not declarator:
            raise ValueError(f"cannot read the name in {part.strip()[:40]!r}")
        name, count, extents, initializer = declarator.groups("")
        if space == "reg" and count:
            scope.register_ranges[name] = (int(count), type_)
        elif space == "reg":
            names = [f"{name}.{axis}" for axis in "xyzw"[:width]] if width > 1 else [name]
            scope.registers.update(dict.fromkeys(names, type_))
        else:
            initial = parse_operands(re.sub(r"[{}]|generic\((.*?)\)", r"\1", initializer))
            sizes = [parse_integer(n) if n.strip() else len(initial) for n in re.findall(r"\[([^\]]*)\]", extents)]
            size = element * math.prod(sizes)
            if min(sizes, default=0) < 0 or not len(initial) * (element // width) <= size <= 1 << 30:
                raise ValueError(f"{name} has an impossible size of {size} bytes")
            scope.variables[name] = Variable(name, space, type_, size, alignment, bool(sizes), initial)
            variables.append(scope.variables[name])
    return variables
