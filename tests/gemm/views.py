"""Hypothesis strategies for calls: any rank, broadcast, order of axes, step, offset and padding."""

from dataclasses import dataclass

from hypothesis import strategies as st


@dataclass(frozen=True)
class View:
    """Elements of a flat buffer, as `as_strided` takes them."""

    shape: tuple
    strides: tuple
    offset: int
    size: int


@st.composite
def views(draw, shape, may_repeat=True, may_reverse=False):
    order = list(range(len(shape)))
    tidy = draw(st.booleans())  # only tidy views reach the TMA kernels
    if draw(st.booleans()):
        order = draw(st.permutations(order))
    strides, reach, offset = [0] * len(shape), 1, 0 if tidy else draw(st.sampled_from([0, 1, 2, 4, 8]))
    for place, axis in enumerate(reversed(order)):
        if may_repeat and draw(st.integers(0, 11)) == 11:
            continue
        strides[axis] = reach * (1 if tidy else draw(st.sampled_from([1, 1, 1, 2])))
        reach = strides[axis] * max(shape[axis], 1)
        reach += -reach % 8 if tidy and place == 0 else 0 if tidy else draw(st.sampled_from([0, 0, 1, 8]))
        if may_reverse and not tidy and draw(st.integers(0, 5)) == 5:
            offset += strides[axis] * max(shape[axis] - 1, 0)
            strides[axis] *= -1
    return View(tuple(shape), tuple(strides), offset + 8, reach + 32)


@st.composite
def calls(draw, sizes, may_reverse=False):
    """The views of a, b, the bias (or None) and out (or None)."""
    m, n, k = (draw(sizes) for _ in range(3))
    batch = draw(st.lists(st.integers(1, 3), max_size=3))

    def operand_shape(rows, columns):
        if draw(st.integers(0, 7)) == 7:
            return (k,)
        own = batch[draw(st.integers(0, len(batch))) :]
        return (*(1 if draw(st.integers(0, 3)) == 3 else extent for extent in own), rows, columns)

    a, b = operand_shape(m, k), operand_shape(k, n)
    depth = max(len(a), len(b), 2) - 2
    lead = [max(x) for x in zip(*((1,) * (depth - len(s[:-2])) + s[:-2] for s in (a, b)), strict=True)]
    out = (*lead, *a[-2:-1], *b[1:][-1:])
    return (
        draw(views(a, may_reverse=may_reverse)),
        draw(views(b, may_reverse=may_reverse)),
        draw(st.none() | views(b[1:][-1:] or (1,), may_reverse=may_reverse)),
        draw(st.none() | views(out, may_repeat=False, may_reverse=may_reverse)),
    )
