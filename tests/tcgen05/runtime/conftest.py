import pytest

from tcgen05.runtime import cache


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """The names of the kernels that the DSL assembles, starting from an empty cache."""
    monkeypatch.setenv("TCGEN05_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TCGEN05_BUNDLE", raising=False)
    monkeypatch.setattr(cache, "loaded", {})
    names, store = [], cache._store
    monkeypatch.setattr(cache, "_store", lambda kernel: names.append(kernel.name) or store(kernel))
    return names
