"""A GPU's attributes, by the driver's names. The runtime numbers them alike."""

import functools

from tcgen05.virtual import models
from tcgen05.virtual.models import Model

_ALWAYS_TRUE = """
    GPU_OVERLAP CAN_MAP_HOST_MEMORY CONCURRENT_KERNELS UNIFIED_ADDRESSING STREAM_PRIORITIES_SUPPORTED
    GLOBAL_L1_CACHE_SUPPORTED LOCAL_L1_CACHE_SUPPORTED MANAGED_MEMORY CONCURRENT_MANAGED_ACCESS
    COMPUTE_PREEMPTION_SUPPORTED CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM COOPERATIVE_LAUNCH HOST_REGISTER_SUPPORTED
    MEMORY_POOLS_SUPPORTED
"""


@functools.cache
def attributes(model: Model) -> dict[str, int]:
    """Whatever is not here is 0: textures, sharing between processes and other things that the virtual GPU lacks."""
    major, minor = model.capability
    is_data_center = model.threads_per_sm == 2048
    return {
        **dict.fromkeys(_ALWAYS_TRUE.split(), 1),
        **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", models.MAX_BLOCK, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", models.MAX_GRID, strict=True)},
        "COMPUTE_CAPABILITY_MAJOR": major,
        "COMPUTE_CAPABILITY_MINOR": minor,
        "MULTIPROCESSOR_COUNT": model.sms,
        "WARP_SIZE": 32,
        "MAX_THREADS_PER_BLOCK": models.MAX_THREADS,
        "MAX_THREADS_PER_MULTIPROCESSOR": model.threads_per_sm,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": model.ctas_per_sm,
        "MAX_REGISTERS_PER_BLOCK": models.REGISTERS_PER_SM,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": models.REGISTERS_PER_SM,
        "MAX_SHARED_MEMORY_PER_BLOCK": models.DEFAULT_SHARED_BYTES,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": model.architecture.shared_bytes,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": model.shared_bytes_per_sm,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": models.RESERVED_SHARED_BYTES,
        "TOTAL_CONSTANT_MEMORY": 65536,
        "L2_CACHE_SIZE": model.l2_kib * 1024,
        "MAX_PERSISTING_L2_CACHE_SIZE": model.l2_kib * 1024 * 5 // 8,
        "MAX_ACCESS_POLICY_WINDOW_SIZE": 2**27,
        "CLOCK_RATE": model.clock_mhz * 1000,
        "MEMORY_CLOCK_RATE": model.memory_clock_mhz * 1000,
        "GLOBAL_MEMORY_BUS_WIDTH": model.bus_bits,
        "ECC_ENABLED": is_data_center,
        "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2 if is_data_center and minor == 0 else 64,
        "ASYNC_ENGINE_COUNT": 3 if is_data_center else 2,
        "MAX_PITCH": 2**31 - 1,
        "TEXTURE_ALIGNMENT": 512,
        "TEXTURE_PITCH_ALIGNMENT": 32,
        "SURFACE_ALIGNMENT": 512,
        "PCI_BUS_ID": 1,
        "NUMA_ID": -1,
        "CLUSTER_LAUNCH": model.architecture.has_clusters,
        "TENSOR_MAP_ACCESS_SUPPORTED": model.architecture.has_tma,
        "MEM_SYNC_DOMAIN_COUNT": 4 if major >= 9 else 1,
    }
