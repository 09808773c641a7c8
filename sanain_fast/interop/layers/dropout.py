"""The layers that hand on their input, at least in `eval()`: the dropouts and the restriction."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from sanain_fast import ops
from sanain_fast.fusion import held, steps
from sanain_fast.fusion.held import Typed
from sanain_fast.fusion.steps import Step
from sanain_fast.interop.layers.blockwise import Blockwise, placed, ranks
from sanain_fast.interop.layers.layer import Layer
from sanain_fast.ops.block_act import Block


class Restriction(Layer):
    _joins = True

    def _route(self) -> tuple[str, str]:
        return "joins", "it changes no number, so its neighbours can still join"

    def _described(self) -> Sequence[Step] | None:
        return []

    def _gains_on(self, input: Typed) -> bool:
        return held.private(input) is not None


class Dropout(Restriction):
    """`PointwiseDropout`. Every path draws with `ops.dropout`, since a checkpoint may take one
    path at first and another in the backward pass."""

    p: float
    inplace: bool

    def _prepare(self) -> None:
        self._overwrites = self.inplace

    def _route(self) -> tuple[str, str]:
        return "joins", "its neighbours join in eval() or at p=0; otherwise it is a call of its own"

    def _described(self) -> Sequence[Step] | None:
        return [steps.Foreign(partial(ops.dropout, p=self.p))] if self.training and self.p else []

    def _by_peer(self, input: Typed) -> Typed:
        if not (self.training and self.p and self._accepts(input)):
            return super()._by_peer(input)
        y = ops.dropout(held.read(input), self.p)
        if self.inplace:
            return self._tensor_class(input.tensor.copy_(y), self.out_type)
        return self._wrapped(y)


class FieldDropout(Blockwise):
    """It draws its masks as the peers do: for one size of field after another."""

    _gives_float32 = False
    p: float
    inplace: bool
    _order: list[int]
    _nfields: dict[int, int]

    def _blocks(self) -> list[Block]:
        order = ranks([self._order.index(field.size) for field in self.in_type])
        fields = zip(placed(self.in_type), order, strict=True)
        return [Block("gate", first, field.size, "none", gate) for (field, first), gate in fields]

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and self.training and not self.inplace

    def _gates(self, x: Tensor) -> Tensor:
        shapes = [(len(x), self._nfields[size], *x.shape[2:]) for size in self._order]
        draws = [torch.empty(shape, dtype=torch.float32, device=x.device) for shape in shapes]
        return (torch.cat([draw.uniform_() for draw in draws], 1) > self.p).to(x.dtype) / (
            1 - self.p
        )
