"""Where the cache is. `tcgen05 run` needs to know, and starts sooner without the runtime."""

import os
from pathlib import Path

import platformdirs


def cache_directory() -> Path:
    """Where compiled kernels are kept: `TCGEN05_CACHE_DIR`, or the user's cache folder. It is safe to delete."""
    return Path(os.environ.get("TCGEN05_CACHE_DIR") or platformdirs.user_cache_dir("tcgen05")).expanduser()
