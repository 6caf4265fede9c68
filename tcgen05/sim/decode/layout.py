"""Where a program's variables lie in shared memory, in local memory and in the bank of parameters and constants."""

from __future__ import annotations

from descriptors.integers import round_up
from tcgen05.sim.decode.symbols import Storage, Symbols


class Layout:
    def __init__(self, symbols: Symbols) -> None:
        self.storages = list(dict.fromkeys(storage for storage, _ in symbols.addresses.values()))
        self.offsets: dict[Storage, int] = {}
        self.local_bytes = self._place("local", 0, 32)
        self.bank_bytes = self._place("const", self._place("param", 0, 16), 16)
        dynamic = [storage for storage in self.storages if storage.space == "shared" and not storage.variable.size]
        alignment = max([1, *(max(16, storage.variable.alignment) for storage in dynamic)])
        self.dynamic_shared = self._place("shared", symbols.target.shared_start, alignment)
        self.static_shared_bytes = sum(each.variable.size for each in self.storages if each.space == "shared")
        self.offsets.update(dict.fromkeys(dynamic, self.dynamic_shared))

    def _place(self, space: str, start: int, alignment: int) -> int:
        for storage in (storage for storage in self.storages if storage.space == space):
            if storage.variable.size:
                start = round_up(start, storage.variable.alignment)
            self.offsets[storage] = start
            start += storage.variable.size
        return round_up(start, alignment)
