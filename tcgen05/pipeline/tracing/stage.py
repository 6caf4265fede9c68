"""One stage of a ring, as a role's function sees it, and the misuses of one that tracing can tell."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from cutlass import Float32, Int32, Uint32

import tmem
from descriptors import DescriptorError, InstructionDescriptor, TileLayout
from tcgen05.pipeline.agents import Mma, Threads, Wgmma
from tcgen05.ptx import Mbarrier, only_if, tma
from tmem.handle import Handle
from tmem.inline import Point, author_line
from tmem.values import known, whole

if TYPE_CHECKING:
    from tcgen05.pipeline.tracing.place import Place

CELL_TYPES = {"f32": Float32, "s32": Int32, "f16": Uint32}  # by the type of the sums


class Stage(Handle):
    """One stage of a ring, which a role has taken. Leaving a `with` block on it releases it.

    `stage.name` or `stage["name"]` is an item: a `SharedTile`, or an address in shared or tensor memory.
    `index` is the stage's number in its ring.
    """

    def __init__(self, _place: "Place", index: Any) -> None:
        self.index = index
        self._place, self._ring, self._line = _place, _place.ring, author_line()
        self._loads: dict[str, list[Point]] = {}
        self._releases: list[Point] = []

    def __getitem__(self, name: str) -> Any:
        ring, shared = self._ring, self._place.running.shared
        if name not in ring.holds:
            raise DescriptorError(f"{ring} holds {list(ring.holds)}, and no {name!r}: use one of those")
        self._check_held()
        region = f"{ring.name}.{name}"
        if name not in ring._in_shared:
            return ring.pipeline.tensor_address(region, self.index)
        if isinstance(ring.holds[name], TileLayout):
            return shared.tile(region, self.index).watched(self._check_access)
        return shared.address(region, self.index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._ring.holds:
            raise AttributeError(f"{self._ring} holds {list(self._ring.holds)}, and no {name!r}: use one of those")
        return self[name]

    def __enter__(self) -> Self:
        self._place.entered.append(self)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._place.entered.remove(self)
        if kind is None:
            self.release()

    @property
    def full(self) -> Mbarrier:
        """The barrier on which a TMA producer's bytes count, for copies that `load` does not make."""
        for name in self._place.loads:
            self._loads.setdefault(name, [])
        return self._place.barrier("full", self.index)

    def load(self, name: str, tensor_map: Any, corner: Sequence[Any], *, eviction: Any = None) -> None:
        """A TMA producer calls: fill the tile `name` from `corner` = (..., row, k) on, through `Ring.tensor_map`.

        Of a multicast tile, this CTA loads its share for all. An item that is not a tile takes the box at `corner`.
        """
        ring, item, full = self._ring, self._loading(name), self._place.barrier("full", self.index)
        options = {"eviction": eviction, "cta_group": ring._full().span}
        if ranks := ring._sharers.get(name):
            rank, rows = self._place.running.rank, ring.share(name).rows
            share = rank // ranks.step % len(ranks)
            options["multicast"] = Uint32(sum(1 << other for other in ranks)) << rank - share * ranks.step
            item, corner = item.band(share, rows), (*corner[:-2], corner[-2] + share * rows, corner[-1])
        copy = tma.load_tile if isinstance(ring.holds[name], TileLayout) else tma.load
        copy(item, tensor_map, corner, full, **options)

    def load_bytes(self, name: str, source: Any, *, eviction: Any = None) -> None:
        """A TMA producer calls: fill the item `name` with the bytes at the global address `source`, with no map."""
        ring, item = self._ring, self._loading(name)
        if ring._full().span == 2 or name in ring._sharers:
            raise DescriptorError(f"{name!r} of {ring} is for several CTAs, which takes a tensor map: use `load`")
        full = self._place.barrier("full", self.index)
        tma.load_bytes(item, source, ring._in_shared[name].nbytes, full, eviction=eviction)

    def read(self, name: str, start: Any = 0, count: int | None = None, *, dtype: Any = None) -> list[Any]:
        """Whole warps call: `count` columns, or all from `start` on, of each thread's own lane of tensor memory.

        The values are ready when this returns. They are Float32, unless `dtype` or an accumulator says otherwise:
        s32 sums are Int32, and an f16 sum is the low half of a Uint32.
        """
        item, width = self._ring.holds.get(name), self._width(name)
        if count is None and known(start) is None:
            raise DescriptorError("start is known only at run time, so the registers to fill are not: give a count")
        count = width - known(start) if count is None else count
        sums = CELL_TYPES[str(item.d)] if isinstance(item, InstructionDescriptor) else Float32
        values = tmem.load(self._own_lanes(name, start, count), count=count, dtype=dtype or sums)
        tmem.wait_load()
        return values

    def write(self, name: str, values: Sequence[Any], start: Any = 0) -> None:
        """Whole warps call: store 32-bit `values` in each thread's own lane of tensor memory, from column `start`."""
        values = [Float32(value) if isinstance(value, float) else value for value in values]
        tmem.store(self._own_lanes(name, start, len(values)), values)

    def release(self, *, when: Any = True) -> None:
        """The role's warps call: hand the stage to the other side, once what they have issued on it is complete."""
        if self in self._place.entered:
            raise DescriptorError("a `with` block releases its stage, so this would be the second time: use one way")
        self._check_held()
        if when is True:
            self._place.release(self.index)
            self._releases.append(Point())
        elif self._place.releases_by_arrival:
            self._place.release(self.index, when)
        else:
            with only_if(when):
                self._place.release(self.index)

    def _loading(self, name: str) -> Any:
        place, item = self._place, self[name]
        if name not in place.loads:
            raise DescriptorError(
                f"{place.agent.role} loads {place.loads} of {self._ring}, not {name!r}: see Tma(role, *items)"
            )
        if any(load.has_passed() for load in self._loads.setdefault(name, [])):
            raise DescriptorError(f"{name!r} of this stage is loaded already, and its bytes count once: take the next")
        self._loads[name].append(Point())
        return item

    def _width(self, name: str) -> int:
        in_tmem = [key for key in self._ring.holds if key not in self._ring._in_shared]
        if name not in in_tmem:
            raise DescriptorError(
                f"{self._ring} has {in_tmem} in tensor memory, and not {name!r}: for a tile, see memory.read_tile"
            )
        return self._ring.pipeline.columns[f"{self._ring.name}.{name}"].columns

    def _own_lanes(self, name: str, start: Any, count: int) -> Uint32:
        width = self._width(name)
        self._check_access("threads")
        if not 0 < count <= width - (known(start) or 0):
            raise DescriptorError(f"{name!r} has {width} columns, not {count} from {start} on: stay inside it")
        return tmem.for_warp(self[name] + whole("start", start), self._place.running.warp)

    def _check_held(self) -> None:
        for release in (release for release in self._releases if release.has_passed()):
            raise DescriptorError(
                f"this stage of {self._ring} was released at {release.line}, and is now the other side's: "
                "release it once, after its last use"
            )

    def _check_access(self, way: str | None) -> None:
        """A release covers only the way of access that its role declared."""
        self._check_held()
        agent = self._place.agent
        # Threads may wait for MMAs by themselves, but a lone warp that issues them has surely been misdeclared.
        by_threads = isinstance(agent, Threads) and not (way == "tcgen05" and agent.role.warps == 1)
        needed = {"threads": Threads, "tcgen05": Mma, "wgmma": Wgmma}.get(way or "", type(agent))
        if not by_threads and not isinstance(agent, needed):
            raise DescriptorError(
                f"{agent.role} uses {self._ring} through {way}, but is declared there as {type(agent).__name__}, whose "
                f"release would not wait for that: declare it as {needed.__name__}(role)"
            )

    def _check_loaded(self) -> None:
        if missing := [name for name in self._place.loads if name not in self._loads]:
            raise DescriptorError(
                f"{self._line}: this stage of {self._ring} waits for the bytes of {missing}, which nothing "
                "loads: call `stage.load` for each"
            )
