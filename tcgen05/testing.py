"""Property tests for a kernel of your own: many shapes and schedules, and the smallest shape that fails.

Needs the `strategies` extra, which installs hypothesis.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from descriptors.errors import positive
from tcgen05.runtime import Simulator, executor_like

__all__ = ["for_shapes"]

_SM_COUNTS = (4, 1, 16)  # with one SM a persistent CTA has every tile, and with many most CTAs have one


def for_shapes(
    arch: str, /, *, examples: int = 12, schedules: int = 3, **shapes: Sequence[Any] | st.SearchStrategy[Any]
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Decorate `test(executor, **shape)`, which runs a kernel and asserts its result, so that it tries many shapes.

    Each keyword is a `range`, a list or a Hypothesis strategy. Every one of `examples` draws, and then the last value
    of each, runs on `schedules` simulators of `arch`, where a warning is an error, and on a GPU that fits if there is
    one. A failure shrinks towards the first values, and a note on the error gives the call that repeats it.
    """
    strategies = {name: _strategy(name, values) for name, values in shapes.items()}
    lasts = {name: st.just(values[-1]) for name, values in shapes.items() if isinstance(values, Sequence)}
    positive("examples", examples)
    positive("schedules", schedules)

    def decorate(test: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(test)
        if missing := [name for name in ("executor", *shapes) if name not in signature.parameters]:
            raise TypeError(f"{test.__name__} does not take {missing}: give it `executor` and each shape by name")

        @functools.wraps(test)
        def over_shapes(*args: Any, **fixtures: Any) -> None:
            def on_every_executor(shape: dict[str, Any]) -> None:
                for spelling, executor in _executors(arch, schedules).items():
                    try:
                        test(*args, executor=executor, **shape, **fixtures)
                    except Exception as error:
                        arguments = "".join(f", {name}={value!r}" for name, value in shape.items())
                        error.add_note(f"To repeat it: {test.__name__}.__wrapped__(executor={spelling}{arguments})")
                        raise

            _search(on_every_executor, strategies, examples)
            _search(on_every_executor, strategies | lasts, 1)

        others = [parameter for name, parameter in signature.parameters.items() if name not in ("executor", *shapes)]
        over_shapes.__signature__ = signature.replace(parameters=others)  # type: ignore[attr-defined]
        return over_shapes

    return decorate


def _strategy(name: str, values: Any) -> st.SearchStrategy[Any]:
    if isinstance(values, st.SearchStrategy):
        return values
    if not isinstance(values, range | list) or not values:
        raise TypeError(f"{name} is {values!r}, but a shape is drawn from a range, a list or a strategy: give one")
    return st.integers(0, len(values) - 1).map(values.__getitem__)


def _executors(arch: str, schedules: int) -> dict[str, Any]:
    """Each under the expression that makes it. The GPU comes last, since a kernel that deadlocks would hang it."""
    executors: dict[str, Any] = {}
    for seed in range(schedules):
        sms = _SM_COUNTS[seed % len(_SM_COUNTS)]
        executors[f"Simulator({arch!r}, {sms}, seed={seed}, strict=True)"] = Simulator(arch, sms, seed, strict=True)
    if not isinstance(found := executor_like(arch), Simulator):
        executors[f"executor_like({arch!r})"] = found
    return executors


def _search(check: Callable[[dict[str, Any]], None], strategies: dict[str, Any], examples: int) -> None:
    """The same shapes in every run, and only the phases that are worth a simulation each."""
    chosen = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )

    def run(shape: dict[str, Any]) -> None:
        check(shape)

    chosen(given(st.fixed_dictionaries(strategies))(run))()
