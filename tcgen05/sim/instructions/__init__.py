"""What each instruction means. Importing a module registers its builders with the decoder."""

from . import control, library, memory, scalar, sync, tensor_cores, tma, warp_wide  # noqa: F401
