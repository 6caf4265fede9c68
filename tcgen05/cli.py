"""The `tcgen05` command."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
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
    TileLayout,
    WgmmaDescriptor,
    ZeroColumnMask,
    architecture,
)
from descriptors.errors import one_of
from tcgen05.cli_sim import SWIZZLES, sim
from tcgen05.doctor import doctor
from tcgen05.pictures.grid import Grid
from tcgen05.pictures.layouts import accumulator_picture, fragment_picture, tile_picture
from tcgen05.pictures.words import Pasted, parse_bytes, parse_word, summary, word_picture
from tmem import AccumulatorLayout, Fragment

app = typer.Typer(help="Tools for hand-written tensor-core kernels.", no_args_is_help=True, add_completion=False)
layout_app = typer.Typer(help="Draw a swizzled tile, a load fragment or an accumulator.", no_args_is_help=True)
app.add_typer(layout_app, name="layout")
app.command()(sim)
app.command()(doctor)

_ILLEGAL, _BAD_USAGE = 1, 2

Svg = Annotated[Path | None, typer.Option(help="Also write the picture to this SVG file.")]


class Word(enum.StrEnum):
    SMEM = "smem"
    WGMMA = "wgmma"
    INSTRUCTION = "instruction"
    ZERO_COLUMNS = "zero-columns"
    TENSOR_MAP = "tensor-map"


# Unknown options are let through so that a negative WORD is not taken for one.
@app.command(context_settings={"ignore_unknown_options": True})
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
    with _clear_errors():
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
    raise typer.Exit(_ILLEGAL if best.errors else 0)


@layout_app.command()
def tile(
    rows: Annotated[int, typer.Option(help="M or N.")] = 128,
    k: int = 64,
    dtype: Annotated[str, typer.Option(help="A PTX type, such as bf16, e4m3 or tf32.")] = "bf16",
    major: Annotated[str, typer.Option(help="The contiguous dimension: k or mn.")] = "k",
    swizzle: Annotated[str, typer.Option(help=f"{one_of(SWIZZLES)}.")] = "128",
    padded: Annotated[bool, typer.Option(help="Give sixteen e2m1 16 bytes, as kind f8f6f4 does.")] = False,
    lines: Annotated[int, typer.Option(min=1, help="How many 128-byte lines to draw.")] = 16,
    svg: Svg = None,
) -> None:
    """An operand tile in shared memory, with its descriptor, K steps and TMA box."""
    with _clear_errors():
        mode = SWIZZLES.get(swizzle.lower().strip("b"))
        if mode is None:
            raise DescriptorError(f"swizzle must be {one_of(SWIZZLES)}, not {swizzle!r}")
        order: Any = major.lower()
        _show(tile_picture(TileLayout(rows, k, dtype, order, mode, padded=padded), lines), svg)


@layout_app.command()
def fragment(
    shape: Annotated[str, typer.Option(help="32x32b, 16x64b, 16x128b, 16x256b or 16x32bx2.")] = "16x256b",
    count: Annotated[int, typer.Option(help="Repeats of the shape: the N of .xN.")] = 1,
    packed: Annotated[bool, typer.Option(help="With .pack::16b or .unpack::16b.")] = False,
    half_offset: Annotated[int | None, typer.Option(help="For 16x32bx2, where the second half starts.")] = None,
    svg: Svg = None,
) -> None:
    """Which thread and register a tcgen05.ld or tcgen05.st pairs with each cell."""
    with _clear_errors():
        _show(fragment_picture(Fragment(shape, count, packed=packed, half_offset=half_offset)), svg)


@layout_app.command()
def accumulator(
    m: int = 128, n: int = 256, cta_group: int = 1, ws: bool = False, sparse: bool = False, svg: Svg = None
) -> None:
    """Where an MMA's result lies in tensor memory."""
    with _clear_errors():
        instruction = InstructionDescriptor(m=m, n=n, cta_group=cta_group, ws=ws, sparse=sparse)
        _show(accumulator_picture(AccumulatorLayout(instruction)), svg)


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


def _show(picture: Grid, svg: Path | None) -> None:
    if svg is not None:
        svg.expanduser().write_text(picture.svg(), encoding="utf-8")
    Console().print(picture.text(), soft_wrap=True)


@contextmanager
def _clear_errors() -> Iterator[None]:
    try:
        yield
    except (DescriptorError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(_BAD_USAGE) from None
