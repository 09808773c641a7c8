"""The layers that multiply their input by a mask, or hand it on as it is."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import number, whole_number
from sanain_fast.escnn.group.representation import Id
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.module import Layer, checked_type
from sanain_fast.fusion.steps import Foreign, Step
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.reference._tensors import wide


class IdentityModule(Layer):
    """Return the input as it is."""

    def __init__(self, in_type: FieldType) -> None:
        super().__init__(in_type)

    def _steps(self) -> Sequence[Step]:
        return []

    def _plain(self) -> nn.Module:
        return nn.Identity()


class RestrictionModule(IdentityModule):
    """Let the layers that follow commute only with the subgroup `id`."""

    def __init__(self, in_type: FieldType, id: Id) -> None:
        Layer.__init__(self, in_type, checked_type("in_type", in_type).restrict(id))


class Dropout(Layer):
    def __init__(self, in_type: FieldType, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(in_type)
        if number("p", p, 0) > 1:
            raise ValueError(f"p must be at most 1, got {p}")
        self.p, self.inplace = p, inplace

    @property
    def _overwrites(self) -> bool:  # type: ignore[override]
        return self.inplace

    def _steps(self) -> Sequence[Step]:
        return [Foreign(self._run)] if self.training and self.p else []

    def _overwrite(self, x: Tensor) -> Tensor:
        return x.copy_(self._run(x.clone()))


class PointwiseDropout(Dropout):
    """In training, zero each number with probability `p`."""

    _needs = "pointwise"

    def _run(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.p)

    def _plain(self) -> nn.Module:
        return nn.Dropout(self.p, self.inplace)


class FieldDropout(Dropout):
    """In training, zero each field at each pixel with probability `p`."""

    def __init__(self, in_type: FieldType, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(in_type, p, inplace)
        placed = enumerate(in_type._placed())
        self._plan = plan(Block("gate", at, field.size, gate=n) for n, (field, at) in placed)

    def _run(self, x: Tensor) -> Tensor:
        ones = x.new_ones(x.shape[0], len(self.in_type), *x.shape[2:], dtype=wide(x.dtype))
        return ops.block_act(x, self._plan, gates=ops.dropout(ones, self.p))


class MaskModule(Layer):
    """Fade what lies outside the disc or ball that fits an input of `S` pixels a side.

    `margin` shrinks the disc by so many percent, and `sigma` is the width of the fade.
    """

    _dimensions = (2, 3)
    mask: Tensor

    def __init__(self, in_type: FieldType, S: int, margin: float = 0.0, sigma: float = 2.0) -> None:
        super().__init__(in_type)
        self.S, self.margin = whole_number("S", S, 1), margin
        line = (torch.arange(S, dtype=torch.float64) - (S - 1) / 2).square()
        squares = torch.stack(torch.meshgrid([line] * self._ndim, indexing="ij")).sum(0)
        beyond = (squares - ((S - 1) / 2 * (1 - margin / 100)) ** 2).clamp_min(0)
        mask = (-beyond / sigma**2).exp().to(torch.get_default_dtype())
        self.register_buffer("mask", mask[None, None])

    def _trial_size(self) -> int:
        return self.S

    def _run(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.mask.shape[2:]:
            raise ValueError(f"the input must be {self.S} pixels a side, got {list(x.shape[2:])}")
        return x * self.mask
