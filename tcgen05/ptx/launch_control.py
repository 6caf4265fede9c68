"""Cluster launch control (sm_100 and later): a running cluster takes over the work of one that has not started."""

from typing import Any

from cutlass import Boolean, Uint32, Uint64

from descriptors import DescriptorError, Feature
from tcgen05.ptx import memory
from tmem.inline import At, Out, assembly, emit, target
from tmem.values import shared_address

__all__ = ["RESPONSE_BYTES", "read_response", "try_cancel"]

RESPONSE_BYTES = 16
"""The size of an answer to `try_cancel`, which its mbarrier must expect."""

_DECODE = """{ .reg .b128 response;
mov.b128 response, $4;
mov.b32 $1, 0; mov.b32 $2, 0; mov.b32 $3, 0;
clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 $0, response;
@$0 clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {$1, $2, $3, _}, response;
}"""


def try_cancel(response: Any, barrier: Any, *, multicast: bool = False, when: Any = True) -> None:
    """A whole warp calls: ask for another cluster's work. Do not ask again after seeing a refusal.

    It completes by writing `RESPONSE_BYTES` at the shared address `response` and counting them on `barrier`; with
    `multicast`, in every CTA of the cluster, none of which may have exited.
    """
    target().require(Feature.LAUNCH_CONTROL)
    if multicast not in (False, True):
        raise DescriptorError(
            f"multicast is {multicast!r}, but the answer goes to one CTA or to all: use True or False"
        )
    opcode = "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
    opcode += ".multicast::cluster::all" * multicast + ".b128"
    emit(opcode, At(shared_address(response)), At(shared_address(barrier)), elect=True, when=when)


def read_response(response: Any) -> tuple[Boolean, tuple[Uint32, Uint32, Uint32]]:
    """Each thread calls, after waiting on the barrier: whether work was granted, and its first CTA's (x, y, z)."""
    halves = memory.load_shared(response, Uint64, 2)
    granted, x, y, z = assembly(_DECODE, Out(Boolean), *[Out(Uint32)] * 3, halves)
    return granted, (x, y, z)
