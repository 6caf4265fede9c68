"""The GPUs that the virtual one can be: the best-known card of each compute capability."""

from dataclasses import dataclass, replace

from descriptors import Architecture, architecture

RESERVED_SHARED_BYTES = 1024  # the driver keeps this much of each CTA's shared memory
DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel must opt in to more
REGISTERS_PER_SM = 65536
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Model:
    arch: str
    name: str
    sms: int
    threads_per_sm: int
    ctas_per_sm: int
    memory_gib: int
    l2_kib: int
    clock_mhz: int
    memory_clock_mhz: int
    bus_bits: int

    @property
    def architecture(self) -> Architecture:
        return architecture(self.arch)

    @property
    def capability(self) -> tuple[int, int]:
        return self.architecture.capability

    @property
    def memory_bytes(self) -> int:
        return self.memory_gib << 30

    @property
    def shared_bytes_per_sm(self) -> int:
        return self.architecture.shared_bytes + RESERVED_SHARED_BYTES

    @property
    def largest_cluster(self) -> int:
        """In CTAs, for a kernel that allows a size which is not portable."""
        return 16 if self.capability[0] in (9, 10) else 8 if self.architecture.has_clusters else 1


MODELS = (
    Model("sm_80", "NVIDIA A100-SXM4-80GB", 108, 2048, 32, 79, 40960, 1410, 1593, 5120),
    Model("sm_86", "NVIDIA GeForce RTX 3090", 82, 1536, 16, 24, 6144, 1695, 9751, 384),
    Model("sm_87", "Orin", 16, 1536, 16, 61, 4096, 1300, 1300, 256),
    Model("sm_89", "NVIDIA GeForce RTX 4090", 128, 1536, 24, 24, 73728, 2520, 10501, 384),
    Model("sm_90a", "NVIDIA H100 80GB HBM3", 132, 2048, 32, 79, 51200, 1980, 2619, 5120),
    Model("sm_100a", "NVIDIA B200", 148, 2048, 32, 178, 129536, 1965, 3996, 7680),
    Model("sm_103a", "NVIDIA B300 SXM6 AC", 148, 2048, 32, 268, 129536, 2032, 3996, 7680),
    Model("sm_110a", "NVIDIA Thor", 20, 1536, 24, 122, 32768, 1575, 4266, 256),
    Model("sm_120a", "NVIDIA GeForce RTX 5090", 170, 1536, 24, 31, 98304, 2407, 14001, 512),
    Model("sm_121a", "NVIDIA GB10", 48, 1536, 24, 119, 24576, 2418, 8533, 256),
)


def model(arch: str, sms: int | None = None) -> Model:
    """The GPU that runs the target `arch`, with `sms` multiprocessors if that is given."""
    capability = architecture(arch).capability
    found = next(row for row in MODELS if row.capability == capability)
    return replace(found, sms=sms or found.sms)
