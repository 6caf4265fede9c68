"""Fits the time model's costs to a survey, by least squares on the logarithms of the times."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from gemm.dispatch.divisions import Division
from gemm.dispatch.heuristics import Request, dividing, model
from gemm.dispatch.heuristics.costs import CYCLES_PER_MICROSECOND, Costs
from gemm.dispatch.tuning.survey import Timings
from gemm.launches import Choice

_SHARED_ERROR = 0.9  # how much of an error is forgiven if all of a problem's kernels share it, and keep their order
_INTEREST = 0.2  # a kernel this much slower than the best, in logarithms, counts 1/e as much
_OUTLIER = 0.02
_REACH = np.log(8)  # how far a cost may move, which keeps the model's powers finite
_INERTIA = 0.02  # holds a cost where it was if the data says nothing about it


class Fit:
    """All the launches of a survey, as the model takes them."""

    def __init__(self, surveyed: Sequence[Timings], sm_count: int) -> None:
        timed = [(index, request, *entry) for index, (request, times) in enumerate(surveyed) for entry in times.items()]
        launches = [(owner, *part) for owner, (_, request, way, _) in enumerate(timed) for part in _parts(way, request)]
        owners, choices, sizes = zip(*launches, strict=True)
        self._sm_count, self._owners = sm_count, np.array(owners)
        self._kernels, self._sizes = model.Kernels.of(choices), model.Sizes(*np.array(sizes, float).T)
        self._problems, self._times = np.array([row[0] for row in timed]), np.array([row[-1] for row in timed])
        self._best = np.array([min(times.values()) for _, times in surveyed])

    def improved(self, start: Costs, only: Sequence[str] = ()) -> Costs:
        """With all of the costs fitted, or `only` those of these names."""
        from scipy.optimize import least_squares

        free = {name: value for name, value in asdict(start).items() if name in only or not only}
        problems, origin = self._problems, np.log([*free.values()])
        weights = (self._best[problems] / self._times) ** (1 / _INTEREST)

        def costs_with(values: Iterable[float]) -> Costs:
            return replace(start, **dict(zip(free, values, strict=True)))

        def residuals(logarithms: np.ndarray) -> np.ndarray:
            errors = np.log(self.microseconds(costs_with(np.exp(logarithms))) / self._times)
            shared = np.bincount(problems, weights * errors) / np.bincount(problems, weights)
            misses = weights * (errors - _SHARED_ERROR * shared[problems])
            return np.concatenate([misses, _INERTIA * (logarithms - origin)])

        bounds = origin - _REACH, origin + _REACH
        found = least_squares(residuals, origin, bounds=bounds, loss="soft_l1", f_scale=_OUTLIER, ftol=1e-4)
        return costs_with(float(f"{value:.4g}") for value in np.exp(found.x))

    def losses(self, costs: Costs) -> np.ndarray:
        """For each problem, the time of the kernel that these costs choose, over that of the fastest."""
        by_estimate = np.lexsort((self.microseconds(costs), self._problems))
        _, firsts = np.unique(self._problems[by_estimate], return_index=True)
        return self._times[by_estimate[firsts]] / self._best

    def microseconds(self, costs: Costs) -> np.ndarray:
        """What the model expects of each way that was timed."""
        cycles = model.cycles(self._kernels, self._sizes, self._sm_count, costs)
        return np.bincount(self._owners, cycles) / CYCLES_PER_MICROSECOND


def _parts(division: Division, request: Request) -> Iterator[tuple[Choice, model.Sizes]]:
    if head := division.head:
        first, request = dividing.parts(request, head.axis, head.extent)
        yield head.choice, model.Sizes.of(first)
    yield division.choice, model.Sizes.of(request, division.slices)
