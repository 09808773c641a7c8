"""What the accelerated layers share.

Each is a mixin put in front of the class of a peer's layer. The layer keeps its parameters,
buffers and methods, and `super().forward` is still the peer's own.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sanain_fast.interop import deferred, peers
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.nn.planner import Fusable
from sanain_fast.ops.core import backends
from sanain_fast.reference._tracing import is_tracing


class Layer(Fusable):
    in_type: Any
    out_type: Any
    _obstacle: str | None = "it is not prepared yet"  # why the peer runs the layer, if it does
    # Our ops cost more to call than torch's. On a CPU, they win from about this much `_work` on.
    _least_work: float = 60_000

    def _prepare(self) -> None:
        """Derive what `_run` needs from the layer's buffers, or raise `Unsupported`."""

    def _route(self) -> tuple[str, str]:
        """Return what the layer became and a note, for the report."""
        return "kernel", ""

    def _takes(self, x: Tensor) -> bool:
        """Tell whether it can run on a tensor of this shape and device."""
        return self._obstacle is None

    def _work(self, x: Tensor) -> float:
        return x.numel()

    def _gains(self, x: Tensor) -> bool:
        """Tell whether to run it, where it could. A forced backend always does, and so does
        `torch.compile`, which cannot trace many of the peers' layers."""
        if not x.is_cpu or torch.compiler.is_compiling():
            return True
        return self._work(x) >= self._least_work or backends.forced() != "auto"

    def _run(self, x: Tensor) -> Tensor:
        """Return the result in new memory."""
        raise NotImplementedError

    def _refresh(self) -> None:
        self._tensor_class = peers.tensor_class(self)
        try:
            self._prepare()
            self._obstacle = None
        except Unsupported as reason:
            self._obstacle = str(reason)

    def _accepts(self, input: Any) -> bool:
        """Anything else goes to the peer, which takes point clouds and has its own errors.

        So does a call that `torch.jit.trace` records, since its file should not need this package.
        """
        if is_tracing() or not is_on_grid(input, self.in_type):
            return False
        return self._takes(deferred.like(input))

    def _typed(self, y: Tensor) -> Any:
        return deferred.typed(self._tensor_class, y, self.out_type)

    def _run_on(self, input: Any) -> Tensor:
        return self._run(deferred.read(input))

    def _by_peer(self, input: Any) -> Any:
        return super().forward(input)

    def forward(self, input: Any) -> Any:
        if self._accepts(input) and self._gains(deferred.like(input)):
            return self._typed(self._run_on(input))
        return self._by_peer(input)


def is_on_grid(input: Any, fields: Any) -> bool:
    given = getattr(input, "type", None)
    if not (given is fields or given == fields) or getattr(input, "coords", None) is not None:
        return False
    x = deferred.like(input)
    return x.numel() > 0 and x.ndim == 2 + fields.gspace.dimensionality


def per_axis(value: int | Sequence[int], ndim: int) -> list[int]:
    return list(value) if isinstance(value, Sequence) else [value] * ndim


def array(tensor: Tensor) -> Any:
    return tensor.detach().cpu().double().numpy()
