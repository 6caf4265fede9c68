"""Registers in, registers out, lane by lane."""

from . import bitwise, compare, convert, floating, integer, moves  # noqa: F401
