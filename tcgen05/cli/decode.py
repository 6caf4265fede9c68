"""`tcgen05 decode`: draw a descriptor's bits, and say what is illegal in it."""

import enum
from dataclasses import replace
from typing import Annotated, Any

import typer
from rich.console import Console

from descriptors import (
    KINDS,
    Decoding,
    DescriptorError,
    InstructionDescriptor,
    SmemDescriptor,
    TensorMap,
    WgmmaDescriptor,
    ZeroColumnMask,
    architecture,
)
from descriptors.errors import one_of
from tcgen05.cli.common import FOUND_FAULT
from tcgen05.pictures.words import Pasted, parse_bytes, parse_word, summary, word_picture


class Word(enum.StrEnum):
    SMEM = "smem"
    WGMMA = "wgmma"
    INSTRUCTION = "instruction"
    ZERO_COLUMNS = "zero-columns"
    TENSOR_MAP = "tensor-map"


def decode(
    word: Annotated[
        str, typer.Argument(help="Hex or decimal, signed or unsigned; or a tensor map's 128 bytes in hex.")
    ],
    what: Annotated[Word | None, typer.Option("--as", help="What WORD is. Left out, its size decides.")] = None,
    kind: Annotated[str | None, typer.Option(help=f"An instruction's kind: {one_of(KINDS)}.")] = None,
    cta_group: Annotated[int | None, typer.Option(min=1, max=2, help="An instruction's CTA group.")] = None,
    ws: Annotated[bool | None, typer.Option(help="Whether an instruction is weight-stationary.")] = None,
    arch: Annotated[str | None, typer.Option(help="Also check it against a target, such as sm_100a.")] = None,
) -> None:
    """Draw a descriptor's bits and say what is illegal in it. The exit status is 1 if anything is."""
    if what is Word.TENSOR_MAP or (what is None and len("".join(word.split())) >= 256):
        readings, as_hex = [TensorMap.decode(parse_bytes(word))], None
    else:
        pasted = parse_word(word)
        readings, as_hex = _readings(pasted, what, kind, cta_group, ws), pasted.as_hex
    best, *others = sorted((_on_target(reading, arch) for reading in readings), key=_implausibility)
    console = Console(highlight=False, markup=False)
    console.print(word_picture(best))
    for other in others:
        if not other.errors:
            warnings = "".join(f", though {warning}" for warning in other.warnings)
            console.print(f"Or read as the {other.layout.name}{summary(other.descriptor)}{warnings}")
    if len(readings) == len(KINDS):
        console.print("The word does not hold its kind, so that is a guess: --kind checks it as the one you mean.")
    if best.errors and as_hex is not None:
        console.print(f"WORD was read as decimal. If it is hex, write it as {as_hex:#x}.")
    raise typer.Exit(FOUND_FAULT if best.errors else 0)


def _readings(
    pasted: Pasted, what: Word | None, kind: str | None, cta_group: int | None, ws: bool | None
) -> list[Decoding[Any]]:
    """The word, decoded as each thing that the options and its size allow."""
    if what is Word.INSTRUCTION or (what is None and (kind or not pasted.wide)):
        kinds = [kind.removeprefix(".").removeprefix("kind::")] if kind else KINDS
        return [InstructionDescriptor.decode(pasted.value, name, cta_group=cta_group, ws=ws) for name in kinds]
    types: dict[Word, Any] = {Word.SMEM: SmemDescriptor, Word.WGMMA: WgmmaDescriptor, Word.ZERO_COLUMNS: ZeroColumnMask}
    return [types[name].decode(pasted.value) for name in ([what] if what else [Word.SMEM, Word.WGMMA])]


def _on_target(decoding: Decoding[Any], arch: str | None) -> Decoding[Any]:
    """`decoding`, with one more error if `arch` cannot use the descriptor."""
    if arch is None:
        return decoding
    target = architecture(arch)
    try:
        target.require(*getattr(decoding.descriptor, "features", ()))
    except DescriptorError as error:
        return replace(decoding, errors=(*decoding.errors, str(error)))
    return decoding


def _implausibility(decoding: Decoding[Any]) -> tuple[int, int]:
    stray_bits = (decoding.word & decoding.layout.reserved_mask).bit_count()
    return len(decoding.errors) + stray_bits, len(decoding.warnings)
