"""What the tests that need torch and a GPU share."""

import pytest

from tcgen05.virtual import settings

torch = pytest.importorskip("torch")


def sized(real, virtual):
    """A size for a real GPU, and one that the virtual GPU is quick with."""
    return virtual if settings.is_active() else real


def integers(*shape, dtype=torch.bfloat16):
    """Small ones, whose sums are exact in fp32."""
    return torch.empty(shape, dtype=dtype, device="cuda").random_(-3, 4)


def exact(a, b, bias=None, dtype=None):
    product = a.double() @ b.double()
    return (product if bias is None else product + bias).to(dtype or a.dtype)


def captured(run):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()
    return graph, result
