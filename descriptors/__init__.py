"""Every bit layout that NVIDIA's tensor cores and TMA read, as frozen values in bytes and elements.

Pure Python and NumPy. Anything illegal raises `DescriptorError`; nothing is masked or rounded.
"""

from descriptors.architectures import ARCHITECTURES, Architecture, Feature, architecture
from descriptors.bits import BitLayout, Decoding, Field
from descriptors.elements import ElementType, element_type
from descriptors.errors import DescriptorError
from descriptors.im2col import Im2colMap
from descriptors.instruction import InstructionDescriptor
from descriptors.kinds import KINDS, Kind
from descriptors.scales import ScaleLayout
from descriptors.shared_plan import Region, SharedMemoryPlan
from descriptors.smem import SmemDescriptor, WgmmaDescriptor
from descriptors.sparsity import compress_sparse
from descriptors.swizzle import Swizzle
from descriptors.tensor_map import TensorMap
from descriptors.tile_layout import Box, TileLayout
from descriptors.zero_columns import ZeroColumnMask

__all__ = [
    "ARCHITECTURES",
    "KINDS",
    "Architecture",
    "BitLayout",
    "Box",
    "Decoding",
    "DescriptorError",
    "ElementType",
    "Feature",
    "Field",
    "Im2colMap",
    "InstructionDescriptor",
    "Kind",
    "Region",
    "ScaleLayout",
    "SharedMemoryPlan",
    "SmemDescriptor",
    "Swizzle",
    "TensorMap",
    "TileLayout",
    "WgmmaDescriptor",
    "ZeroColumnMask",
    "architecture",
    "compress_sparse",
    "element_type",
]
