"""The kernels' variants. Each run takes the samples, which between them set every option; SWEEP=1 takes them all."""

import itertools
import os

from gemm.kernels.configs import Fusion
from gemm.problem.formats import FORMATS

SWEEP = os.environ.get("SWEEP") == "1"

SILU = Fusion(scaled=True, bias="bf16", activation="silu")
FP16 = {"dtype": "f16", "fusion": Fusion("f16", bias="f16")}
FP32 = {"fusion": Fusion("f32", scaled=True, bias="f32", activation="relu")}
MN = {"a_major": "mn", "b_major": "mn"}
PAIR = {"cta_group": 2, "cluster_m": 2}
SMALL = {"tile_m": 64, "tile_n": 64, "warp_m": 32, "warp_n": 32}

# Every family takes each of these.
TYPES_AND_MAJORS = [
    {},
    FP16,
    FP32,
    {"fusion": SILU},
    {"dtype": "f16", "fusion": Fusion("bf16", activation="gelu")},
    {"a_major": "mn"},
    {"b_major": "mn"},
    MN,
]
FORMAT_PAIRS = [
    *({"dtype": name} for name in FORMATS),
    *({"dtype": a, "b_dtype": b} for a, b in itertools.permutations(("mxfp8", "mxfp6", "mxfp4"), 2)),
]


def chosen(samples, *others):
    return [*samples, *(options for group in others for options in group if SWEEP and options not in samples)]


def crossed(*groups):
    return [{k: v for options in row for k, v in options.items()} for row in itertools.product(*groups)]


def line_deep(options):
    """With stages of 128 bytes a row."""
    return {"tile_k": 256 if options["dtype"].endswith("fp4") and "b_dtype" not in options else 128, **options}


def label(options):
    names = [f"{name}={value}" for name, value in options.items() if name != "fusion"]
    if fusion := options.get("fusion"):
        names.append("-".join(filter(None, ["to", fusion.dtype, fusion.bias and "bias", fusion.activation])))
    return ",".join(names) or "plain"


AMPERE = chosen(
    [
        {"blocks_per_sm": 2},
        SMALL | MN | FP32 | {"tile_k": 64},
        SMALL | FP16 | {"a_alignment": 8, "b_alignment": 2},
        SMALL | MN | {"a_alignment": 2, "b_alignment": 4, "fusion": SILU},
    ],
    TYPES_AND_MAJORS,
    [{"tile_n": 256, "tile_k": 64, "max_stages": 2, "raster": "m", "tile_m": 64, "warp_m": 32}],
    [{"tile_m": 32, "tile_n": 32, "tile_k": 128, "warp_m": 16, "warp_n": 16}],
    crossed([SMALL, {}], [{}, MN], [{"a_alignment": size, "b_alignment": size} for size in (8, 4, 2)]),
)
SM120 = chosen(
    [{"warp_m": 32}, SMALL | MN | FP32, SMALL | FP16 | {"tile_k": 128, "tma_store": False}],
    crossed([{"warp_m": 32}], TYPES_AND_MAJORS),
    [{}, {"tile_m": 96, "warp_m": 48}, {"tile_n": 96, "warp_n": 48, "raster": "m"}],
)
SM120_SCALED = chosen(
    crossed(
        [{"warp_m": 32, "tile_k": 128}],
        [{"dtype": "nvfp4", "fusion": SILU}, {"dtype": "mxfp8"}, {"dtype": "mxfp6", "b_dtype": "mxfp4"}],
    ),
    crossed([{"warp_m": 32, "tile_k": 128}], FORMAT_PAIRS, [{}, FP32]),
    [{"dtype": "nvfp4", "tile_k": 64, "warp_m": 32}, {"dtype": "mxfp4", "tile_k": 256, "warp_m": 32}],
)

CLUSTERS = [
    {},
    PAIR,
    PAIR | {"cluster_n": 2},
    PAIR | {"cluster_m": 4},
    PAIR | {"cluster_m": 4, "cluster_n": 2},
    {"cluster_m": 2},
    {"cluster_m": 2, "cluster_n": 2},
    {"cluster_n": 4},
]
SCHEDULERS = [{}, {"scheduler": "static", "raster": "m"}]
SM100 = chosen(
    [
        PAIR,
        PAIR | MN | {"cluster_m": 4, "cluster_n": 2, "tile_n": 64, "tile_k": 128, "fusion": SILU},
        PAIR | FP32 | {"tile_n": 96, "scheduler": "static", "raster": "m"},
        FP16 | {"tile_m": 64, "tile_n": 128, "tma_store": False},
        {"cluster_m": 2, "cluster_n": 2, "tile_n": 64, "tile_k": 128},
        {"swapped": True, "tile_n": 48, "a_major": "mn", "fusion": SILU},
        FP32 | {"swapped": True, "tile_m": 64, "tile_n": 64, "tma_store": False},
    ],
    crossed([PAIR, {"tile_m": 64, "tile_n": 128}, {"swapped": True, "tile_n": 32}], TYPES_AND_MAJORS),
    crossed(CLUSTERS, SCHEDULERS, [{"tile_n": 128}, MN | {"tile_n": 128, "tile_k": 128}]),
    [PAIR | {"swapped": True, "tile_n": 64}, {"tile_m": 64, "cluster_m": 2, "cluster_n": 2}, {"tile_n": 16}],
)
SM100_SCALED = chosen(
    [
        line_deep(PAIR | {"dtype": "nvfp4", "fusion": SILU}),
        line_deep(FP32 | {"dtype": "mxfp8", "scheduler": "static"}),
        line_deep(PAIR | {"dtype": "mxfp4", "tile_n": 128, "cluster_n": 2}),
        line_deep({"dtype": "mxfp6", "b_dtype": "mxfp4", "tile_n": 64, "swapped": True, "tma_store": False}),
    ],
    map(line_deep, crossed(FORMAT_PAIRS, [{"tile_n": 128}, PAIR, {"tile_n": 32, "swapped": True}])),
    map(line_deep, crossed([{"dtype": "nvfp4"}, {"dtype": "mxfp8"}], CLUSTERS)),
    [{"dtype": "nvfp4", "tile_k": 64}, {"dtype": "mxfp4", "tile_k": 128}, PAIR | {"dtype": "mxfp8", "tile_k": 256}],
)
SM100_SPLIT_K = chosen(
    [{"tile_n": 8}, FP32 | MN | {"tile_n": 32}, FP16 | {"clustered": False}],
    crossed([{}, {"clustered": False, "tile_n": 64}], TYPES_AND_MAJORS),
)
