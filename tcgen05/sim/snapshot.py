"""The values of a stopped kernel, as NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from descriptors import TileLayout, element_type
from descriptors.errors import one_of
from descriptors.plan_notes import Note
from tcgen05.sim.findings import Site
from tcgen05.sim.lanes import Array, Dim3
from tcgen05.sim.numerics.formats import unpack_fields
from tcgen05.sim.ptx.names import Names

BARRIER = np.dtype([(name, np.int64) for name in ("address", "phase", "count", "pending", "pending_bytes")])
_MAX_LISTED = 20


class CtaValues(NamedTuple):
    shared: Array
    barriers: Array
    tensor_memory: Array | None
    first_column: int  # of the first allocation
    registers: Mapping[int, Mapping[str, Array]]  # of each warp that has not ended


@dataclass(frozen=True)
class Snapshot:
    """One cluster's memories and registers, seen from one of its warps.

    A copy or an MMA that has been issued shows as finished. What nothing has written is all ones, which is a NaN in
    most float types. A name that does not exist is a `KeyError` that lists those that do.
    """

    site: Site
    """The instruction that was about to execute, or that failed."""
    cta: Dim3
    warp: int
    _ctas: Mapping[Dim3, CtaValues] = field(repr=False)
    _names: Names = field(repr=False)

    def at(self, cta: Dim3 | None = None, warp: int | None = None) -> Snapshot:
        """The same moment, seen from another CTA of the cluster or from another warp."""
        _find(self._ctas, cta := cta or self.cta, "CTA in this cluster")
        return replace(self, cta=cta, warp=self.warp if warp is None else warp)

    @property
    def names(self) -> list[str]:
        """The regions of the kernel's plans, and its shared variables."""
        return [name for _, name in self._names.regions]

    def register(self, name: str, dtype: Any = None) -> Array:
        """A PTX register of this warp, such as "%r12", with a value for each lane. By default it has its declared type.

        A narrower `dtype` gives a row for each lane.
        """
        warp = _find(self._ctas[self.cta].registers, self.warp, "running warp")
        values = _find(warp, name, "register")
        return values.copy() if dtype is None else _viewed(values[:, None], dtype).squeeze()

    def tile(self, place: str | int, index: int = 0, layout: TileLayout | None = None) -> Array:
        """Item `index` of a tile in shared memory, unswizzled, as (rows, k) elements.

        `place` is a name or a shared address. `layout` defaults to the plan's; give one to see the same bytes as a
        descriptor with that layout would.
        """
        layout = layout or (self._region("shared", place).layout if isinstance(place, str) else None)
        if layout is None:
            raise ValueError(f"{place!r} is not a tile of a plan: pass its TileLayout as `layout`")
        start = self._address(place, index, layout.nbytes)
        offsets = layout.swizzle.apply(start + np.arange(0, layout.nbytes, 16))
        cells = self._bytes(0, int(offsets.max()) + 16).reshape(-1, 16)[offsets // 16]
        element = element_type(layout.dtype)
        codes = unpack_fields(cells[:, : 2 * element.bits] if layout.padded else cells, element.bits)
        panels = codes.reshape(-1, layout.panel_bytes // layout.swizzle.bytes, layout.panel_width)
        lines = np.concatenate(list(panels), axis=1).view(element.numpy)
        return lines if layout.major == "k" else lines.T

    def shared(self, place: str | int, index: int = 0, dtype: Any = np.uint8, count: int | None = None) -> Array:
        """Shared memory as it lies: item `index` of a name, or `count` elements from a name or a shared address."""
        if count is None and not isinstance(place, str):
            raise ValueError(f"the address {place:#x} has no size: pass `count`")
        size = self._region("shared", str(place)).size if count is None else count * _dtype(dtype).itemsize
        return _viewed(self._bytes(self._address(place, index, size), size), dtype)

    def tensor_memory(self, columns: str | range | None = None, index: int = 0, dtype: Any = np.float32) -> Array:
        """All 128 lanes of item `index` of a name, of a range of columns, or by default of all 512."""
        values = self._ctas[self.cta]
        if values.tensor_memory is None:
            raise ValueError(f"CTA {self.cta} has not used tensor memory")
        if isinstance(columns, str):
            region = self._region("tensor", columns, index)
            first = values.first_column + region.offset + index * region.stride
            columns = range(first, first + region.size)
        return _viewed(values.tensor_memory[:, slice(None) if columns is None else columns], dtype)

    def barriers(self, name: str | None = None) -> Array:
        """The mbarriers under a name, or all of this CTA's, as a record array in order of address.

        Its fields are `address`, `phase` (how many have completed), `count`, `pending` (arrivals) and `pending_bytes`.
        """
        rows = self._ctas[self.cta].barriers
        if name is not None:
            region = self._region("shared", name)
            offsets = rows["address"] - self._address(name, 0, 0)
            rows = rows[(offsets >= 0) & (offsets < (region.count - 1) * region.stride + region.size)]
        return rows.copy().view(np.recarray)

    def _region(self, space: str, name: str, index: int = 0) -> Note:
        regions = {region.name: region for region in self._names.regions.values() if region.space == space}
        region = _find(regions, name, f"region of {space} memory")
        if not 0 <= index < region.count:
            raise IndexError(f"{name!r} has items 0 to {region.count - 1}, not {index}")
        return region

    def _address(self, place: str | int, index: int, size: int) -> int:
        if not isinstance(place, str):
            return (int(place) & 0xFFFFFF) + index * size  # without the CTA's rank
        region = self._region("shared", place, index)
        return self._names.shared_base + region.offset + index * region.stride

    def _bytes(self, start: int, size: int) -> Array:
        shared = self._ctas[self.cta].shared
        if not 0 <= start <= start + size <= len(shared):
            raise IndexError(f"shared memory ends at {len(shared):#x}, and these bytes at {start + size:#x}")
        return shared[start : start + size]


def _dtype(dtype: Any) -> np.dtype[Any]:
    return element_type(dtype).numpy if isinstance(dtype, str) else np.dtype(dtype)


def _viewed(values: Array, dtype: Any) -> Array:
    return values.copy().view(_dtype(dtype))


def _find(known: Mapping[Any, Any], key: Any, what: str) -> Any:
    if key not in known:
        listed = one_of([*map(repr, list(known)[:_MAX_LISTED]), *["others"] * (len(known) > _MAX_LISTED)] or ["none"])
        raise KeyError(f"{key!r} is no {what}: there is {listed}")
    return known[key]
