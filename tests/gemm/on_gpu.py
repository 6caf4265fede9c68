"""What the tests that need torch and a GPU share."""

import pytest

torch = pytest.importorskip("torch")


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
