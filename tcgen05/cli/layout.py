"""`tcgen05 layout`: draw a tile, a fragment or an accumulator."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from descriptors import InstructionDescriptor, TileLayout
from descriptors.errors import one_of
from tcgen05.cli.common import SWIZZLES, explained, ptx_type, swizzle_named
from tcgen05.cli.files import check_writeable
from tcgen05.pictures.grid import Grid
from tcgen05.pictures.layouts import accumulator_picture, fragment_picture, tile_picture
from tmem import AccumulatorLayout, Fragment

app = typer.Typer(help="Draw a swizzled tile, a load fragment or an accumulator.", no_args_is_help=True)

Svg = Annotated[Path | None, typer.Option(help="Also write the picture to this SVG file.")]


@app.command()
@explained
def tile(
    rows: Annotated[int, typer.Option(help="M or N.")] = 128,
    k: Annotated[int, typer.Option(help="The depth of the tile, in elements.")] = 64,
    dtype: Annotated[str, typer.Option(help="A PTX type, such as bf16, e4m3 or tf32.")] = "bf16",
    major: Annotated[str, typer.Option(help="The contiguous dimension: k or mn.")] = "k",
    swizzle: Annotated[str, typer.Option(help=f"{one_of(SWIZZLES)}.")] = "128",
    padded: Annotated[bool, typer.Option(help="Give sixteen e2m1 16 bytes, as kind f8f6f4 does.")] = False,
    lines: Annotated[int, typer.Option(min=1, help="How many 128-byte lines to draw.")] = 16,
    svg: Svg = None,
) -> None:
    """An operand tile in shared memory, with its descriptor, K steps and TMA box."""
    order: Any = major.lower()
    _show(tile_picture(TileLayout(rows, k, ptx_type(dtype), order, swizzle_named(swizzle), padded=padded), lines), svg)


@app.command()
@explained
def fragment(
    shape: Annotated[str, typer.Option(help="32x32b, 16x64b, 16x128b, 16x256b or 16x32bx2.")] = "16x256b",
    count: Annotated[int, typer.Option(help="Repeats of the shape: the N of .xN.")] = 1,
    packed: Annotated[bool, typer.Option(help="With .pack::16b or .unpack::16b.")] = False,
    half_offset: Annotated[int | None, typer.Option(help="For 16x32bx2, where the second half starts.")] = None,
    svg: Svg = None,
) -> None:
    """Which thread and register a tcgen05.ld or tcgen05.st pairs with each cell."""
    _show(fragment_picture(Fragment(shape, count, packed=packed, half_offset=half_offset)), svg)


@app.command()
@explained
def accumulator(
    m: Annotated[int, typer.Option(help="The rows of the MMA; for a pair, those of both CTAs.")] = 128,
    n: Annotated[int, typer.Option(help="Its columns.")] = 256,
    cta_group: Annotated[int, typer.Option(help="2 for a CTA pair.")] = 1,
    ws: Annotated[bool, typer.Option(help="For the weight-stationary MMA.")] = False,
    sparse: Annotated[bool, typer.Option(help="For a sparse A.")] = False,
    svg: Svg = None,
) -> None:
    """Where an MMA's result lies in tensor memory."""
    instruction = InstructionDescriptor(m=m, n=n, cta_group=cta_group, ws=ws, sparse=sparse)
    _show(accumulator_picture(AccumulatorLayout(instruction)), svg)


def _show(picture: Grid, svg: Path | None) -> None:
    if svg is not None:
        check_writeable(svg)
        svg.write_text(picture.svg(), encoding="utf-8")
    Console().print(picture.text(), soft_wrap=True)
