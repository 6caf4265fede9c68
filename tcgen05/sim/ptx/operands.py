"""The syntax of PTX operands: names, constants, vectors and addresses."""

from __future__ import annotations

import ast
import operator
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

IDENTIFIER = r"[A-Za-z_$%][\w$]*"


class Name(NamedTuple):
    """A register, variable or label: `%r1`, `%tid.x`, `!p`, `smem+16`."""

    name: str
    offset: int = 0
    negated: bool = False


class Number(NamedTuple):
    """A constant. `bits` is the pattern of a `0f` or `0d` literal, which keeps a NaN's payload."""

    value: int | float
    bits: bytes | None = None


class Group(NamedTuple):
    """A vector `{a, b}`, an address `[a, b]`, a call's list `(a, b)` or a pair of destinations `a|b`."""

    bracket: str
    items: tuple[Operand, ...]


Operand = Name | Number | Group

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_PUNCTUATION = re.compile(r"[,{}\[\]()]")
_BRACKET = re.compile(r"[{}\[\]()]")
_NAME = re.compile(rf"(!?)\s*({IDENTIFIER}(?:\.\w+)?)\s*([+-].+)?", re.S)
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_INTEGER = re.compile(r"(?<![\w.])(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?(?![\w.])")
_DECIMAL = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,19})")
_MAX_DEPTH = 4
_MAX_EXPRESSION = 200
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / b if isinstance(a + b, float) else int(a / b),
    ast.LShift: lambda a, b: a << min(b, 64),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


def parse_operands(text: str, depth: int = 0) -> tuple[Operand, ...]:
    """Parse a comma-separated list. Raises ValueError on anything malformed."""
    if depth > _MAX_DEPTH:
        raise ValueError("brackets are nested too deeply")
    return tuple([_parse_operand(part.strip(), depth) for part in split_list(text)])


def split_list(text: str) -> list[str]:
    """Split at the commas that lie outside brackets."""
    if not _BRACKET.search(text):
        return text.split(",") if text.strip() else []
    parts: list[str] = []
    start = level = 0
    for mark in _PUNCTUATION.finditer(text):
        if mark[0] != ",":
            level += 1 if mark[0] in _CLOSERS else -1
        elif level == 0:
            parts.append(text[start : mark.start()])
            start = mark.end()
    if level:
        raise ValueError("brackets do not match")
    return [*parts, text[start:]] if text.strip() else []


@lru_cache(maxsize=1 << 15)
def _parse_operand(text: str, depth: int) -> Operand:
    if not text:
        raise ValueError("an operand is missing")
    if text[-1] == _CLOSERS.get(text[0]) and not re.match(r"\([\s(]*[-~\d]", text):
        return Group(text[0], parse_operands(text[1:-1], depth + 1))
    if name := _NAME.fullmatch(text):
        return Name(name[2], parse_integer(name[3]) if name[3] else 0, bool(name[1]))
    if text.count("|") == 1 and re.match(IDENTIFIER, text):
        return Group("|", parse_operands(text.replace("|", ","), depth + 1))
    return parse_number(text)


def parse_number(text: str) -> Number:
    """Evaluate a literal or a constant expression."""
    if literal := _FLOAT_BITS.fullmatch(text):
        bits = bytes.fromhex(literal[1] or literal[2])[::-1]
        return Number(struct.unpack("<f" if literal[1] else "<d", bits)[0], bits)
    if _DECIMAL.fullmatch(text):
        return Number(int(text))
    try:
        if len(text) > _MAX_EXPRESSION:
            raise ValueError
        return Number(_evaluate(ast.parse(_INTEGER.sub(_as_decimal, text).strip(), mode="eval").body))
    except (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError):
        raise ValueError(f"{text[:40]!r} is not a register, a name or a constant") from None


def parse_integer(text: str) -> int:
    value = parse_number(text).value
    if not isinstance(value, int):
        raise ValueError(f"{text!r} is not an integer")
    return value


def _as_decimal(literal: re.Match[str]) -> str:
    digits = literal[1]
    return str(int(digits, 8) if digits.isdigit() and digits[0] == "0" else int(digits, 0))


def _evaluate(node: ast.expr) -> int | float:
    match node:
        case ast.Constant(value=int() | float() as value):
            return value
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
    raise ValueError
