"""What the copy engine does: bulk and tensor copies, tensor maps and cluster launch control."""

from . import bulk_copies, launch_control, tensor_copies, tensor_maps  # noqa: F401
