"""What is particular to the production Blackwell kernel: pairs, the dynamic scheduler, shared columns, timestamps."""

import re
from dataclasses import replace

import numpy as np
import pytest

from gemm.kernels.configs import TIMESTAMPS, ConfigError, Sm100Config
from gemm.launches import Choice, gemm_launch
from gemm.problem import Problem
from tcgen05.runtime import Launch, Simulator
from tcgen05.sim import SimulationError
from tests.conftest import StrictSimulator
from tests.gemm.kernels.variants import PAIR, SILU
from tests.gemm.operands import check_kernel, small_integers
from tests.gemm.scaled.exact import check_scaled_kernel
from tests.tcgen05.sim.programs.edits import skip_waits_of

CLUSTER_BARRIER = r"barrier\.cluster\.arrive[^;]*;.*?barrier\.cluster\.wait[^;]*;"


class Editing(StrictSimulator):
    """Runs the last launch with its PTX changed."""

    def __init__(self, edit, **options):
        super().__init__(strict=True, **options)
        object.__setattr__(self, "edit", edit)

    def run(self, *launches):
        *before, last = launches
        ptx = self.edit(last.kernel.ptx)
        assert ptx != last.kernel.ptx
        return super().run(
            *before, Launch(replace(last.kernel, ptx=ptx), last.args, grid=last.grid, cluster=last.cluster)
        )


def failure(edit, cfg, shape=(256, 256, 64), check=check_kernel):
    with pytest.raises(SimulationError) as caught:
        check(Editing(edit), Choice(cfg), *shape)
    return caught.value


def without(pattern, index):
    def edit(ptx):
        found = list(re.finditer(pattern, ptx, re.DOTALL))[index]
        return ptx[: found.start()] + ptx[found.end() :]

    return edit


def test_the_leader_of_a_pair_expects_the_bytes_of_both():
    def expecting(count):
        return lambda ptx: re.sub(r"(mbarrier\.arrive\.expect_tx[^;]*), %r\d+;", rf"\1, {count};", ptx)

    cfg = Sm100Config(**PAIR, scheduler="static")
    assert 2 * cfg.loaded_bytes == 65_536
    check_kernel(Editing(expecting(65_536)), Choice(cfg), 256, 256, 64)
    too_many = failure(expecting(98_304), cfg)
    assert too_many.kind == "deadlock" and re.search(r"32,?768 bytes missing", str(too_many))
    assert failure(expecting(32_768), cfg).kind in ("race", "barrier")


def test_a_pair_needs_its_cluster_barriers():
    cfg = Sm100Config(**PAIR, scheduler="static")
    before_alloc, before_dealloc = (failure(without(CLUSTER_BARRIER, index), cfg) for index in (0, -1))
    assert before_alloc.kind == "cluster" and "tcgen05.alloc" in before_alloc.message
    assert before_dealloc.kind == "tmem" and "paired dealloc" in before_dealloc.message


def test_a_cluster_needs_its_last_waits_before_exit():
    cfg = Sm100Config(cluster_m=2, cluster_n=2, tile_n=64, tile_k=128, scheduler="static")
    before_exit = failure(skip_waits_of("pipeline.run"), cfg)
    assert before_exit.kind == "cluster" and re.search("exit|end", before_exit.message)


@pytest.mark.parametrize("seed", range(3))
def test_every_tile_is_done_once_however_they_are_stolen(seed):
    """Two writers of one tile would be a race, and none would leave guards in the result."""
    cfg = Sm100Config(cluster_m=2, cluster_n=2, tile_n=64, tile_k=128)
    check_kernel(StrictSimulator(seed=seed), Choice(cfg, band=2), 520, 260, 8)


def test_a_cluster_does_many_tiles():
    a, b = small_integers((8, 8)), small_integers((256 * 12, 8))
    launch = gemm_launch(Problem(a, b, np.empty((8, len(b)), a.dtype)), Choice(Sm100Config(**PAIR)), Simulator())
    (report,) = StrictSimulator().run(launch)
    assert report.ctas < launch.grid[0] == 24


def test_accumulators_that_share_columns(blackwell):
    cfg = Sm100Config(arch=blackwell.arch, dtype="nvfp4", tile_k=256, fusion=SILU, **PAIR)
    assert (cfg.overlap, cfg.chunks_before_release, cfg.columns.used) == (96, 2, 512)
    check_scaled_kernel(blackwell, Choice(cfg), 20, 256 * 6, 64)


def test_timestamps(blackwell):
    cfg = Sm100Config(arch=blackwell.arch, tile_n=64, timestamps=True, **PAIR)
    guarded = np.zeros((3, 3, 2, len(TIMESTAMPS)), np.uint64)
    check_kernel(blackwell, Choice(cfg), 300, 104, 100, batches=2, timestamps=guarded[:2])
    leaders, follower = guarded[:2, ::2], guarded[:2, 1]
    loads, free, start, end = np.moveaxis(leaders, -1, 0)
    assert leaders.all() and (np.maximum(loads, free) <= start).all() and (start <= end).all()
    assert (follower.astype(bool) == [event != "accumulator is free" for event in TIMESTAMPS]).all()
    assert not guarded[2].any()
    with pytest.raises(ConfigError, match=r"uint64 array of \(1, 3, 2, 4\)"):
        check_kernel(blackwell, Choice(cfg), 300, 104, 100)
