"""Decides when to tune, remembers the verdicts, and turns one into a route."""

import contextlib
import functools
import itertools
import os
import re
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gemm.dispatch import candidates, cublaslt
from gemm.dispatch.routes import Route
from gemm.dispatch.tuning import table
from gemm.dispatch.tuning.table import Key, Verdict, bucket_of
from gemm.dispatch.tuning.trial import Trial
from gemm.errors import GemmError, TuningWarning
from gemm.kernels.configs.base import fusion_for
from gemm.launches import Choice
from gemm.problem import Problem
from gemm.problem.checks import RESULT_TYPES, fits_float32
from gemm.problem.definition import operand_types
from gemm.problem.views import major_of, tma_can_store
from tcgen05.runtime import Gpu

_OUR_CANDIDATES = 6
_CUBLASLT_CANDIDATES = 4
_ONE_TILE_ROWS = 128
_BAND = re.compile(r"band=([1-9]\d*)")

generation = 0
"""Changes whenever cached plans may no longer be the best."""

_verdicts: dict[Key, Verdict] = {}
_open_sessions = 0
_lock = threading.RLock()  # two trials at once would disturb each other's times


@contextlib.contextmanager
def autotune(path: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Within this, a `backend="auto"` call on a GPU at a new M first tunes that M and every smaller bucket.

    That waits for the GPU, so use it for a warm-up. It applies to all threads, and never happens during graph
    capture. The verdicts last for the process. `path` is a file to start from, if it exists, and to add them to.
    """
    global generation, _open_sessions
    if path is not None:
        path = Path(path).expanduser()
        if path.is_dir() or not os.access(f"{path.parent}/", os.W_OK):  # the file is replaced as a whole
            raise GemmError(f"{path} cannot be written: name a file in a folder that exists and is writeable")
        if path.exists():
            load_tuning(path)
    with _lock:
        _open_sessions += 1
        generation += 1
    try:
        yield
    finally:
        with _lock:
            _open_sessions -= 1
            generation += 1
        if path is not None:
            table.merge_into(Path(path), verdicts())


def load_tuning(path: str | os.PathLike[str]) -> None:
    """Let `backend="auto"` use a file from `autotune` or `tcgen05-gemm tune`. `TCGEN05_TUNING` does the same."""
    global generation
    verdicts = table.read(Path(path).expanduser())
    with _lock:
        _verdicts.update(verdicts)
        generation += 1


def is_active() -> bool:
    return _open_sessions > 0


def verdicts() -> dict[Key, Verdict]:
    return dict(_verdicts)


def route(problem: Problem, gpu: Gpu, may_tune: bool) -> Route | None:
    """The tuned route, or None if there is no verdict."""
    if path := os.environ.get("TCGEN05_TUNING"):
        _load_once(path)
    if callable(problem.activation) or not all(map(fits_float32, problem.alphas)) or problem.grouping == "k":
        return None  # a trial could not check the candidates
    key = f"{gpu.name}, {gpu.sm_count} SMs", _family(problem), problem.m
    if may_tune and key not in _verdicts:
        _tune(problem, gpu, key)
    verdict = _verdicts.get(key) or _nearest(key)
    return _follow(verdict, problem, gpu) if verdict else None


def _nearest(key: Key) -> Verdict | None:
    """The verdict for the closest M in the same bucket. A larger one comes first, as its tiles cover this M."""
    *family, m = key
    alike = [v for place, v in verdicts().items() if [*place[:2]] == family and bucket_of(v.m) == bucket_of(m)]
    return min(alike, key=lambda verdict: (verdict.m < m, abs(verdict.m - m)), default=None)


def _tune(problem: Problem, gpu: Gpu, key: Key) -> None:
    with_cublaslt = not (problem.formats or problem.grouping)
    if with_cublaslt and (reason := cublaslt.why_unavailable()):
        with_cublaslt = False
        warnings.warn(f"only our own kernels are being tuned, as {reason}", TuningWarning, stacklevel=1)
    with _lock, Trial(problem, gpu) as trial:
        for m in table.sizes_up_to(problem.m):
            if (place := (*key[:2], m)) not in _verdicts:
                smaller = trial.problem(m)
                routes = list(itertools.islice(candidates.generated_routes(smaller, gpu), _OUR_CANDIDATES))
                if with_cublaslt:
                    routes += itertools.islice(candidates.cublaslt_routes(smaller, gpu), _CUBLASLT_CANDIDATES)
                _verdicts[place] = trial.race(m, {route.name: route for route in routes})


def _follow(verdict: Verdict, problem: Problem, gpu: Gpu) -> Route | None:
    is_theirs = verdict.winner.startswith("cuBLASLt")
    if is_theirs and (reason := cublaslt.why_unavailable()):
        warnings.warn(f"tuning chose cuBLASLt, but our kernel runs instead, as {reason}", TuningWarning, stacklevel=1)
        return None
    routes = candidates.cublaslt_routes(problem, gpu) if is_theirs else candidates.generated_routes(problem, gpu)
    chosen = first = next(routes)
    # At another M, cuBLASLt's list is another list, and our heuristic knows better how several rows of tiles fill up.
    if verdict.m == problem.m or (not is_theirs and verdict.m <= _ONE_TILE_ROWS):
        reordered = (_in_order_of(verdict.winner, route) for route in itertools.chain([first], routes))
        chosen = next((route for route in reordered if route.name == verdict.winner), first)
    reason = (
        f"at M = {verdict.m}, tuning found {verdict.winner} fastest, in {verdict.microseconds[verdict.winner]:.1f} us"
    )
    if chosen.name != verdict.winner:
        reason += ", and this is that backend's first choice at hand for this M"
    return chosen.because(reason)


def _in_order_of(winner: str, route: Route) -> Route:
    """The route with the winner's tile order, which the heuristic of another release may have chosen."""
    if not isinstance(route.engine, Choice):
        return route
    band = _BAND.search(winner)
    return replace(route, engine=replace(route.engine, band=int(band[1]) if band else Choice.band))


def _family(problem: Problem) -> str:
    """All that a verdict depends on, apart from the GPU and M."""
    a, b = (major_of(array) or "unaligned" for array in (problem.a, problem.b))
    types = "*".join(dict.fromkeys(operand_types(problem)))
    parts = [f"n={problem.n} k={problem.k} batches={problem.batches} {types} a={a} b={b}"]
    parts += [f"out={RESULT_TYPES[problem.out.dtype]},{'rows' if tma_can_store(problem.out) else 'unaligned'}"]
    parts += ["alpha"] * fusion_for(problem).scaled
    parts += [] if problem.bias is None else [f"bias={RESULT_TYPES[problem.bias.dtype]}"]
    parts += ["gate"] * (problem.gate is not None)
    parts += [] if problem.residual is None else [f"residual={RESULT_TYPES[problem.residual.dtype]}"]
    parts += [f"groups={problem.groups}"] if problem.grouping else []
    return " ".join([*parts, str(problem.activation or "")]).strip()


@functools.cache
def _load_once(path: str) -> None:
    try:
        load_tuning(path)
    except GemmError as error:
        raise GemmError(f"TCGEN05_TUNING: {error}") from None
