"""Turns a structured-sparse A into what `tcgen05.mma.sp` reads: half of its elements, and where they were."""

import numpy as np

from descriptors.arrays import check_plain
from descriptors.errors import DescriptorError
from descriptors.kinds import mma_kind


def compress_sparse(a: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """(stored elements, metadata codes) of an M x K matrix. There is one 4-bit code for each group of a row.

    At most half of each group may be non-zero: 1 of 2 elements for tf32, 2 of 4 pairs for the FP4 kinds,
    and 2 of 4 elements otherwise.
    """
    check_plain("a", a)
    places, width = {32: (2, 1), 4: (4, 2)}.get(mma_kind(kind).container_bits, (4, 1))
    if a.ndim != 2 or a.shape[1] % (places * width):
        raise DescriptorError(
            f"a has shape {a.shape}, but kind {kind} needs M x K with K a multiple of {places * width}"
        )
    groups = a.reshape(len(a), a.shape[1] // (places * width), places, width)
    used = (groups.astype(np.float64) != 0).any(axis=-1)
    crowded = np.argwhere(used.sum(axis=-1) > places // 2)
    if len(crowded):
        row, first = crowded[0] * (1, places * width)
        raise DescriptorError(
            f"a[{row}, {first}:{first + places * width}] is not sparse: kind {kind} allows non-zeros in "
            f"{places // 2} of every {places} {'pairs' if width == 2 else 'elements'}; prune it first"
        )
    kept = np.sort(np.argsort(~used, axis=-1, kind="stable")[..., : places // 2], axis=-1)
    stored = np.take_along_axis(groups, kept[..., None], axis=2).reshape(len(a), a.shape[1] // 2)
    # A code is two 2-bit positions. A tf32 is named as the two 16-bit halves that it covers.
    low, high = (2 * kept[..., 0], 2 * kept[..., 0] + 1) if places == 2 else (kept[..., 0], kept[..., 1])
    return stored, (low | high << 2).astype(np.uint8)
