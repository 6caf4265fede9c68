"""Finds plain Python state that the body of a run-time loop or branch changes.

A body is traced once, so after `total = total + i` or `first = False` every iteration would still see the old value.
"""

import ast
import dataclasses
import dis
import gc
import linecache
import sys
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from numbers import Real
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from cutlass import Numeric

from descriptors import DescriptorError
from tmem.values import known

_DEPTH = 4  # of lists, dictionaries and objects, within one another
_BOOKKEEPING = ("cutlass", "tcgen05.pipeline.tracing.place")  # their state is about the trace, not the run
_ENDS_A_PATH = ("RETURN_", "RAISE_", "RERAISE")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD")


class PlainState:
    """The variables of the function that opens a loop or a branch, and of the generators in between, as it opened."""

    def __init__(self) -> None:
        frame = sys._getframe(2)
        self._frames = [_Frame(frame)]
        while self._frames[-1].yields_in_loop() and frame.f_back:
            self._frames.append(_Frame(frame := frame.f_back))

    def check_loop(self) -> None:
        for frame in self._frames:
            if counter := frame.counter():
                raise DescriptorError(
                    f"{counter} over a run-time loop sees one iteration, since the body is traced once: "
                    "use the loop's own index, or count in a Variable"
                )
            for name in frame.changed():
                raise DescriptorError(
                    f"`{name}` changes in a run-time loop, whose body is traced once, so later iterations would not "
                    "see the change: keep it in a Variable, or make it inside the loop"
                )

    def check_branch(self) -> None:
        for name in self._frames[0].changed():
            raise DescriptorError(
                f"`{name}` changes under only_if, whose body is traced even if it never runs: keep it in a Variable"
            )

    def check_no_jump(self) -> None:
        """A jump out of a `with` block looks to its context manager like the block's end, so only the source tells."""
        frame = self._frames[0].frame
        source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
        for jump in _jumps_out_of_blocks(source).get(frame.f_lineno, []):
            raise DescriptorError(
                f"the {type(jump).__name__.lower()} on line {jump.lineno} would leave only_if while tracing, whatever "
                "the condition: put the code that follows under `otherwise`"
            )


class _Frame:
    def __init__(self, frame: FrameType) -> None:
        self.frame, self._code = frame, _instructions(frame.f_code)
        self._variables = self._current()
        self._numbers = dict(_numbers_in(self._variables))

    @property
    def _head(self) -> int:
        """The instruction at which the frame waits: the head of a loop, or either end of a `with` block."""
        return bisect_right(self._code, self.frame.f_lasti, key=lambda step: step.offset) - 1

    def yields_in_loop(self) -> bool:
        """Whether this is a generator whose caller supplies part of the loop's body."""
        head = self._code[self._head]
        end = head.argval if head.opcode in dis.hasjrel else head.offset
        return any(step.opname == "YIELD_VALUE" and head.offset <= step.offset < end for step in self._code)

    def changed(self) -> Iterator[str]:
        """Variables that have a new value which something may read, and numbers replaced within an object."""
        now = self._current()
        for name, old in self._variables.items():
            if name in now and not _same(old, now[name]) and self._is_read(name):
                yield name
        kept = {name: value for name, value in now.items() if self._variables.get(name) is value}
        for path, new in _numbers_in(kept):
            if path in self._numbers and not _same(self._numbers[path], new):
                yield path

    def counter(self) -> str | None:
        """The name `enumerate` or `zip`, if the `for` statement iterates over a call of that."""
        line = self._code[self._head].positions.lineno
        on_line = (step for step in self._code[: self._head] if step.positions.lineno == line)
        called = next((step.argval for step in on_line if step.opname.startswith("LOAD_")), None)
        return called if called in ("enumerate", "zip") else None

    def _current(self) -> dict[str, Any]:
        assigned = [step.argval for step in self._code if step.opname == "STORE_GLOBAL"]
        return {name: self.frame.f_globals.get(name) for name in assigned} | dict(self.frame.f_locals)

    def _is_read(self, name: str) -> bool:
        """Whether some path from here reads the variable before it assigns it."""
        places = {step.offset: index for index, step in enumerate(self._code)}
        pending, seen = [self._head], set()
        while pending:
            index = pending.pop()
            if index in seen or index == len(self._code):
                continue
            seen.add(index)
            step = self._code[index]
            if access := _access(step, name):
                if access == "LOAD":
                    return True
                continue
            if step.opcode in dis.hasjrel:
                pending.append(places[step.argval])
            if not step.opname.startswith(_ENDS_A_PATH + _ALWAYS_JUMPS):
                pending.append(index + 1)
        return False


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[Any]:
    return list(dis.get_instructions(code))


@lru_cache(maxsize=32)
def _jumps_out_of_blocks(source: str) -> dict[int, list[ast.stmt]]:
    """For each line that opens a `with` block, the statements that jump out of it."""
    blocks = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.With))
    return {line: list(_jumps(block)) for block in blocks for line in range(block.lineno, block.body[0].lineno)}


def _jumps(node: ast.AST, kinds: Any = ast.Return | ast.Break | ast.Continue) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, kinds):
            yield child
        elif not isinstance(child, ast.FunctionDef):
            yield from _jumps(child, ast.Return if isinstance(child, ast.For | ast.While) else kinds)


def _access(step: Any, name: str) -> str | None:
    """What this instruction does to the variable first: LOAD or STORE. Some do two things, to two names."""
    if "CLEAR" in step.opname or not any(kind in step.opname for kind in ("FAST", "DEREF", "CLOSURE", "GLOBAL")):
        return None
    verbs = [word for word in step.opname.split("_") if word in ("LOAD", "STORE")]
    names = step.argval if isinstance(step.argval, tuple) else [step.argval]
    return next((verb for verb, other in zip(verbs, names, strict=False) if other == name), None)


def _same(old: Any, new: Any) -> bool:
    return old is new or (known(old) is not None and known(old) == known(new))


def _numbers_in(variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each number inside these variables' values, with the expression that reaches it."""
    level, seen = list(variables.items()), set()
    for _ in range(_DEPTH):
        holders, level = level, []
        for path, holder in holders:
            if id(holder) not in seen:
                seen.add(id(holder))
                level += _parts(path, holder)
        yield from ((path, value) for path, value in level if isinstance(value, Numeric | Real))


def _parts(path: str, holder: Any) -> list[tuple[str, Any]]:
    if isinstance(holder, list | tuple | dict):
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        return [(f"{path}[{key!r}]", value) for key, value in items]
    if isinstance(holder, FunctionType):
        assigned = {step.argval for step in _instructions(holder.__code__) if step.opname == "STORE_DEREF"}
        cells = zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True)
        return [(name, value) for name, cell in cells if name in assigned for value in gc.get_referents(cell)]
    frozen = dataclasses.is_dataclass(holder) and holder.__dataclass_params__.frozen  # type: ignore[union-attr]
    if frozen or isinstance(holder, type | ModuleType) or type(holder).__module__.startswith(_BOOKKEEPING):
        return []
    return [(f"{path}.{name}", value) for name, value in getattr(holder, "__dict__", {}).items()]
