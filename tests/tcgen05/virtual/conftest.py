from tests.gemm.conftest import fresh, virtual_gpu  # noqa: F401
