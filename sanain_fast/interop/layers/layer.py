"""What the accelerated layers share.

Each is a mixin put in front of the class of a peer's layer. The layer keeps its parameters,
buffers and methods.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from sanain_fast.fusion import held
from sanain_fast.fusion.deferred import Deferring
from sanain_fast.fusion.held import Typed
from sanain_fast.fusion.steps import Step
from sanain_fast.interop import peers
from sanain_fast.interop.types import FieldType
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.ops.core import backends
from sanain_fast.reference._tracing import is_tracing
from sanain_fast.steerable.group import Array


class Layer(Deferring):
    """A subclass gives its steps in `_described`, or else computes its result in `_run`."""

    in_type: FieldType
    out_type: FieldType
    _obstacle: str | None = "it is not prepared yet"  # why the peer runs the layer, if it does
    # Our ops cost more to call than torch's. On a CPU, they win from about this much `_work` on.
    _least_work: float = 60_000
    _joins = False  # whether its steps can join those before it, and then cost no call
    _chains = False  # whether they cost no call in a training chain

    def _prepare(self) -> None:
        """Derive what it needs from the layer's buffers, or raise `Unsupported`."""

    def _route(self) -> tuple[str, str]:
        """Return what the layer became and a note, for the report."""
        return "kernel", ""

    def _described(self) -> Sequence[Step] | None:
        return None

    def _run(self, x: Tensor) -> Tensor:
        """Return the result in new memory."""
        raise NotImplementedError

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

    def _gains_on(self, input: Typed) -> bool:
        if (self._joins and held.waits(input)) or self._gains(held.like(input)):
            return True
        return self._chains and held.waits_to_train(input) and self._work(held.like(input)) > 0

    def _refresh(self) -> None:
        self._allow_waiting(peers.tensor_class(self))
        try:
            self._prepare()
            self._obstacle = None
        except Unsupported as reason:
            self._obstacle = str(reason)

    def _accepts(self, input: Typed) -> bool:
        """Anything else goes to the peer, which takes point clouds and has its own errors.

        So does a call that `torch.jit.trace` records, since its file should not need this package.
        """
        if is_tracing() or not is_on_grid(input, self.in_type):
            return False
        return self._takes(held.like(input))

    def _steps(self) -> Sequence[Step] | None:
        return None if self._obstacle else self._described()

    def _takes_steps(self, input: Typed) -> bool:
        return self._accepts(input) and self._gains(held.like(input))

    def _can_follow(self, x: Tensor) -> bool:
        return self._takes(x) and self._fits(x.shape) and (self._joins or self._gains(x))

    def _by_peer(self, input: Typed) -> Typed:
        return super(Deferring, self).forward(input)

    def _eagerly(self, input: Typed) -> Typed:
        if not (self._accepts(input) and self._gains_on(input)):
            return self._by_peer(input)
        steps = self._described() if self._fits(input.shape) else None
        if steps is None:
            return self._wrapped(self._run(held.read(input)))
        return self._by_steps(input, steps)


def is_on_grid(input: Typed, fields: FieldType) -> bool:
    given = getattr(input, "type", None)
    if not (given is fields or given == fields) or getattr(input, "coords", None) is not None:
        return False
    x = held.like(input)
    return x.numel() > 0 and x.ndim == 2 + fields.gspace.dimensionality


def per_axis(value: int | Sequence[int], ndim: int) -> list[int]:
    return list(value) if isinstance(value, Sequence) else [value] * ndim


def array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().double().numpy()
