"""One edit to a correct kernel must be caught, with the right kind, whatever the seed."""

import re
from functools import partial

import pytest

from tcgen05 import sim
from tests.tcgen05.sim.programs import cute_jobs, gluon_jobs, our_jobs, triton_jobs
from tests.tcgen05.sim.programs.edits import drop, edit, line, skip_wait, skip_waits_of
from tests.tcgen05.sim.programs.ring_gemm import ring_gemm

SEEDS = range(4)
KERNELS = {
    "our Blackwell": our_jobs.blackwell,
    "our Hopper": our_jobs.hopper,
    "ring": ring_gemm,
    "pair": partial(ring_gemm, ctas=2),
    **triton_jobs.JOBS,
    **gluon_jobs.JOBS,
    **cute_jobs.JOBS,
}


EXPECTED_BYTES = r"(expect_tx[^;]*\], )[^;]*"
CLUSTER_BARRIER = r"barrier\.cluster\.arrive[^;]*;[^;]*barrier\.cluster\.wait[^;]*;"
MUTANTS = {
    "our Blackwell": {
        "no proxy fence before the store": (drop(r"fence\.proxy\.async"), "proxy-fence"),
        "staging is reused while it is stored": (drop(r"cp\.async\.bulk\.wait_group"), "race"),
        "stores are never committed": (drop(r"cp\.async\.bulk\.commit_group"), "race"),
        "no dealloc": (drop(r"tcgen05\.dealloc"), "tmem"),
        "no barrier before dealloc": (drop(r"bar\.sync", -1), "tmem"),
        "no barrier after init": (drop(r"bar\.sync", 0), "race"),
        "too many bytes expected": (edit(EXPECTED_BYTES, r"\g<1>32768"), "deadlock"),
        "too few bytes expected": (edit(EXPECTED_BYTES, r"\g<1>16384"), "barrier"),
        "nothing is committed": (drop(r"tcgen05\.commit"), "deadlock"),
        "every lane commits": (edit(r"@\S+ (tcgen05\.commit)", r"\1"), "divergence"),
        "the accumulator is never cleared": (edit(r"(tcgen05\.mma[^;]*, )%p\d+;", r"\g<1>1;"), "uninitialized"),
        "the producer does not wait": (skip_waits_of("operands.produce"), "race"),
    },
    "our Hopper": {
        "a stage is released a step early": (edit(r"(wgmma\.wait_group\S*) 1", r"\1 2"), "race"),
        "the sums are read while in flight": (edit(r"(wgmma\.wait_group\S*) 0", r"\1 1"), "race"),
        "wgmmas are never committed": (drop(r"wgmma\.commit_group"), "race"),
        "no cluster barrier after init": (edit(CLUSTER_BARRIER, "bar.sync 0;", 0), "cluster"),
        "no registers are given back": (drop(r"setmaxnreg\.dec"), "deadlock"),
        "no proxy fence before the store": (drop(r"fence\.proxy\.async"), "proxy-fence"),
        "the multicast names a third CTA": (
            edit(r"(multicast::cluster\S* \[[^;]*?\], \[[^;]*?\], \[[^;]*?\], )[^;,]*", r"\g<1>7"),
            "cluster",
        ),
    },
    "ring": {
        "MMA with no alloc": (line("alloc", r"@%first tcgen05.*\], 32;", "st.shared.u32 [%base+98368], 0;"), "tmem"),
        "no alloc, and so no address": (line("alloc"), "tmem"),
        "96 columns": (line("alloc", ", 32;", ", 96;"), "tmem"),
        "N is wider than the allocation": (line("mma", "0x8080490", "0x8100490"), "tmem"),
        "lanes that start inside a quadrant": (line("own lanes", "2097152", "2162688"), "tmem"),
        "dealloc while other warps load": (line("meet before dealloc"), "tmem"),
        "dealloc twice": (line("dealloc", "@%first", "setp.lt.u32 %p, %warp, 2; @%p"), "tmem"),
        "one lane allocates": (line("alloc", "@%first", "@%one"), "divergence"),
        "the address is read too early": (line("publish the address"), "race"),
        "a barrier is not initialised": (line("init drained"), "barrier"),
        "one arrival too many is expected": (line("init drained", ", 4;", ", 5;"), "deadlock"),
        "every lane releases": (line("release", "@%one"), "barrier"),
        "the producer keeps its parity": (line("producer flips its parity"), "race"),
        "the producer waits on its first lap": (line("the first lap does not wait", "1;", "0;"), "deadlock"),
        "the consumer keeps its parity": (line("consumer flips its parity"), "race"),
        "the MMA does not wait for its operands": (line("wait full"), "race"),
        "the MMA does not wait for the epilogue": (line("wait drained"), "race"),
        "the epilogue does not wait for the MMA": (line("wait summed"), "race"),
        "a stage is freed by a plain arrive": (
            line(
                "commit the stage",
                r"tcgen05.commit\S* (?:\[%bar\+98328\]), 1;",
                "mbarrier.arrive.shared.b64 _, [%bar+98328];",
            ),
            "race",
        ),
        "a load under no election": (line("load A", "@%one"), "barrier"),
        "a load under nested elections": (line("load A", "@%one", "@%one elect.sync _|%p, -1; @%p"), "divergence"),
        "an MMA under no election": (line("mma", "@%one"), "divergence"),
        "a reserved swizzle code": (line("describe", "0x4000", "0x6000"), "descriptor"),
        "M = 96": (line("mma", "0x8080490", "0x6080490"), "descriptor"),
        "a tile off its 128 bytes": (line("load B", "16384", "16400"), "descriptor"),
        "a tile beyond shared memory": (line("load B", "16384", "98304"), "out-of-bounds"),
        "rows too far apart": (line("find the row", ", 128,", ", 256,"), "out-of-bounds"),
    },
    "pair": {
        "no cluster barrier after init": (line("meet before alloc", r"barrier.*;", "bar.sync 0;"), "cluster"),
        "no barrier at all before dealloc": (line("meet before dealloc"), "tmem"),
        "the commit leaves out the peer": (line("commit the tile", ", 3;", ", 1;"), "deadlock"),
        "the leader expects only its own bytes": (line("expect", "36864", "18432"), "barrier"),
        "the peer's load lacks .cta_group::2": (line("load A", r"\.cta_group::2"), "cluster"),
    },
    "sm_100 fp16": {
        "no wait for cp.async": (drop(r"cp\.async\.wait_group"), "race"),
        "no wait for the zeroing store": (drop(r"tcgen05\.wait::st"), "race"),
        "no barriers": (drop(r"bar\.sync"), "race"),
    },
    "sm_100 unaligned": {"no proxy fence before the MMA": (drop(r"fence\.proxy\.async"), "proxy-fence")},
    "sm_100 MXFP8, scales by tcgen05.cp": {"the scales are not copied": (drop(r"tcgen05\.cp"), "uninitialized")},
    "sm_90 split K in turns": {
        "the lock is taken relaxed": (edit(r"(atom\S*?)acq_rel(\S*cas)", r"\1relaxed\2"), "race"),
        "the lock's scope is one CTA": (edit(r"(atom\S*?)gpu(\S*exch)", r"\1cta\2"), "race"),
        "the lock is never passed on": (drop(r"atom\S*exch"), "deadlock"),
    },
    "sm_90 split K by atomics": {
        "stores instead of atomics": (
            edit(r"\bred\.global\S*add", "st.global"),
            "race",
        )
    },
    "sm_80 row statistics": {"no barriers": (drop(r"bar\.sync"), "race")},
    "Gluon cluster launch control": {"the answer is read before it arrives": (skip_wait(0), "race")},
    "Gluon cp.async and wgmma": {"the arrival is not counted": (edit(r"\.noinc"), "deadlock")},
    "CuTe Blackwell": {
        "no proxy fence before the store": (drop(r"fence\.proxy\.async"), "proxy-fence"),
        "the epilogue's barrier counts too many": (edit(r"(bar\.sync\s+2,) 128", r"\1 160"), "deadlock"),
        "no barrier before the store": (drop(r"bar\.sync\s+2"), "race"),
    },
    "CuTe Hopper MN-major, multicast": {
        "the producer leaves without its tail": (lambda ptx: skip_wait(1)(skip_wait(1)(ptx)), "cluster")
    },
    "CuTe Ampere": {"tiles are overwritten while they are read": (drop(r"bar(rier)?\.sync", 1), "race")},
}


@pytest.mark.parametrize(("kernel", "name"), [(kernel, name) for kernel, rows in MUTANTS.items() for name in rows])
def test_mutant_is_caught(kernel, name):
    mutate, kind = MUTANTS[kernel][name]
    for seed in SEEDS:
        job = KERNELS[kernel]()
        with pytest.raises(sim.SimulationError) as caught:
            job.launch(mutate(job.ptx), seed=seed)
        assert caught.value.kind == kind, f"seed {seed}: {caught.value}"


@pytest.mark.parametrize("kernel", ["our Blackwell", "our Hopper", "ring", "pair"])
@pytest.mark.parametrize("seed", SEEDS)
def test_our_kernels_are_exact_and_without_warnings(kernel, seed):
    assert KERNELS[kernel]().check(seed=seed).warnings == []


@pytest.mark.parametrize(
    ("mutate", "kind", "words"),
    [
        (line("fence before the loads"), "tmem", "fence::after_thread_sync"),
        (line("fence after the loads"), "tmem", "fence::before_thread_sync"),
        (line("wait for the load"), "tmem", "before tcgen05.wait::ld"),
        (line("fence the inits"), "barrier", "fence.mbarrier_init"),
        (line("describe", "0x40004040", "0x40000040"), "descriptor", "bits 46-48"),
    ],
)
def test_what_breaks_only_the_letter_is_a_warning(mutate, kind, words):
    job = ring_gemm(ctas=2)
    job.ptx = mutate(job.ptx)
    warnings = job.check().warnings
    assert {warning.kind for warning in warnings} == {kind}
    assert all(words in warning.message for warning in warnings)


def test_a_swizzle_that_disagrees_with_the_tma_is_a_warning():
    job = ring_gemm()
    (warning,) = job.launch(line("describe", "0x4000", "0x8000")(job.ptx)).warnings
    assert warning.kind == "descriptor"
    assert "Swizzle.B64 reads a tile that TMA filled with Swizzle.B128" in warning.message


def test_an_accumulator_released_early_names_the_load_and_the_arrival():
    job = ring_gemm()
    late_load = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%v0}, [%at+-1]; @%one"
    with pytest.raises(sim.SimulationError) as caught:
        job.launch(line("release", "@%one", late_load)(job.ptx))
    assert caught.value.kind == "race"
    for finding, opcodes in ((caught.value, "mma ld arrive"), (caught.value.warnings[0], "arrive ld")):
        assert [re.search(r"\.(\w+)", site.instruction)[1] for site in finding.sites] == opcodes.split()


def test_the_byte_counts_of_a_256_by_256_pair_tile():
    job = ring_gemm(ctas=2, n=256, steps=1)
    assert "], 65536; // expect" in job.ptx
    job.check()
    with pytest.raises(
        sim.SimulationError, match=r"^deadlock(?s:.*)phase 0, 0 of 1 arrivals missing, 32768 bytes missing"
    ):
        job.launch(line("expect", "65536", "98304")(job.ptx))
    with pytest.raises(sim.SimulationError, match=r"^barrier.*expects 32768 bytes in phase 0, but 65536 are sent"):
        job.launch(line("expect", "65536", "32768")(job.ptx))


def test_a_dependent_launch_must_wait_before_it_touches_what_is_in_use():
    job = our_jobs.blackwell()
    assert job.check(in_use=[job.out]).warnings == []
    with pytest.raises(sim.SimulationError, match=r"^race: the kernel before may still be using"):
        job.launch(drop(r"griddepcontrol\.wait")(job.ptx), in_use=[job.out])


def test_a_report_gives_the_python_and_ptx_lines_of_both_sides():
    job = our_jobs.blackwell()
    ptx = skip_waits_of("operands.produce")(job.ptx)
    with pytest.raises(sim.SimulationError) as caught:
        job.launch(ptx)
    assert len(caught.value.sites) == 2
    for site in caught.value.sites:
        assert site.instruction.split()[1] in " ".join(ptx.splitlines()[site.ptx_line - 1].split())
        assert site.source[0].file.endswith("gemm/kernels/blackwell.py")
        assert f"CTA {site.cta} warp {site.warp}" in str(caught.value)
    assert re.search(r"blackwell.py:\d+  stage.load", str(caught.value))
