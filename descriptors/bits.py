"""Bit layouts as tables. One table packs a word, decodes it, checks it and labels its picture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from descriptors.errors import DescriptorError, integer, one_of

T = TypeVar("T")

FLAG = {False: 0, True: 1}


@dataclass(frozen=True)
class Field:
    """`width` bits from bit `low`. They hold `codes[value]`, or else `(value - bias) / unit`."""

    name: str
    low: int
    width: int
    meaning: str
    unit: int = 1
    bias: int = 0
    codes: Mapping[Any, int] | None = None
    constant: int | None = None
    """Set for a field that has one legal content, and so no attribute in the descriptor."""

    @property
    def mask(self) -> int:
        """The field's bits, in their place in the word."""
        return ((1 << self.width) - 1) << self.low

    @property
    def maximum(self) -> int:
        """The largest value of a numeric field."""
        return ((1 << self.width) - 1) * self.unit + self.bias

    @property
    def position(self) -> str:
        """Where the field lies, in words such as "bits 0-13"."""
        return f"bit {self.low}" if self.width == 1 else f"bits {self.low}-{self.low + self.width - 1}"

    def encode(self, value: Any) -> int:
        """The field's bits for `value`, in place. Nothing is masked: what does not fit is refused."""
        if self.codes is not None:
            for choice, code in self.codes.items():
                if choice == value:
                    return code << self.low
            raise DescriptorError(f"{self.name} must be {one_of(self.codes)}, not {value!r}")
        number = integer(self.name, value)
        if not self.bias <= number <= self.maximum:
            raise DescriptorError(
                f"{self.name} = {number} does not fit in {self.position}: it must be from {self.bias} to {self.maximum}"
            )
        stored, rest = divmod(number - self.bias, self.unit)
        if rest:
            raise DescriptorError(
                f"{self.name} = {number} must be a multiple of {self.unit}, such as {number - rest} or "
                f"{number - rest + self.unit}. Give the plain value: packing divides it by {self.unit}"
            )
        return stored << self.low

    def read(self, word: int) -> "Reading":
        """What `word` holds in this field."""
        raw = (word & self.mask) >> self.low
        if self.codes is None:
            return Reading(self, raw, raw * self.unit + self.bias)
        return Reading(self, raw, next((value for value, code in self.codes.items() if code == raw), None))


@dataclass(frozen=True)
class Reading:
    """One field of a word: its stored bits, and their value (None for a code with no meaning)."""

    field: Field
    raw: int
    value: Any


@dataclass(frozen=True)
class Decoding(Generic[T]):
    """Everything that can be said about a word, legal or not."""

    layout: "BitLayout"
    word: int
    readings: tuple[Reading, ...]
    descriptor: T | None
    """What the fields describe, ignoring reserved and constant bits; None if they describe nothing legal."""
    errors: tuple[str, ...]
    warnings: tuple[str, ...]
    """Departures from the PTX ISA that were seen to be harmless on silicon, and choices that are in doubt."""

    def strict(self) -> T:
        """The descriptor, provided that packing it gives back exactly this word."""
        if self.descriptor is None or self.errors or self.warnings:
            problems = "; ".join(self.errors + self.warnings)
            raise DescriptorError(f"{self.word:#x} is not a legal {self.layout.name}: {problems}")
        return self.descriptor


@dataclass(frozen=True)
class BitLayout:
    """The fields of a `bits`-wide word. Bits that no field covers are reserved and zero."""

    name: str
    bits: int
    fields: tuple[Field, ...]

    def __getitem__(self, name: str) -> Field:
        return self._by_name[name]

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @cached_property
    def reserved_mask(self) -> int:
        """The bits that belong to no field."""
        return (1 << self.bits) - 1 - sum(field.mask for field in self.fields)

    def pack(self, values: Mapping[str, Any]) -> int:
        """The word whose fields hold `values`, by field name."""
        word = 0
        for field in self.fields:
            word |= field.encode(values[field.name]) if field.constant is None else field.constant << field.low
        return word

    def plain(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values`, checked and read back, so that a NumPy integer becomes an int and a 1 a True."""
        word = self.pack(values)
        return {field.name: field.read(word).value for field in self.fields if field.constant is None}

    def decode(self, word: int, build: Callable[..., T]) -> Decoding[T]:
        """Read every field of `word`, signed or unsigned, and pass the values to `build` by name."""
        word = integer("word", word)
        if not -(1 << self.bits - 1) <= word < 1 << self.bits:
            raise DescriptorError(f"{word:#x} does not fit in the {self.bits} bits of the {self.name}")
        word %= 1 << self.bits
        readings = tuple(field.read(word) for field in self.fields)
        errors = [_unknown_code(reading) for reading in readings if reading.value is None]
        warnings = [
            f"{reading.field.name} ({reading.field.position}) is {reading.raw}, "
            f"where the PTX ISA requires {reading.field.constant}"
            for reading in readings
            if reading.field.constant not in (None, reading.raw)
        ]
        descriptor = None
        if not errors:
            try:
                descriptor = build(**{r.field.name: r.value for r in readings if r.field.constant is None})
            except DescriptorError as error:
                errors.append(str(error))
        if stray := word & self.reserved_mask:
            numbers = [str(bit) for bit in range(stray.bit_length()) if stray >> bit & 1]
            errors.append(f"reserved bits must be zero, but these are set: {', '.join(numbers)}")
        return Decoding(self, word, readings, descriptor, tuple(errors), tuple(warnings))


def _unknown_code(reading: Reading) -> str:
    field = reading.field
    legal = one_of(f"{code} ({value})" for value, code in (field.codes or {}).items())
    return f"{field.name} ({field.position}) holds code {reading.raw}, but must hold {legal}"


def assign(frozen: object, values: Mapping[str, Any]) -> None:
    """Replace attributes of a frozen dataclass from its own `__post_init__`."""
    vars(frozen).update(values)
