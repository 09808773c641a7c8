"""The parts of the norms and nonlinearities that work on any field, one summand at a time."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.fusion.steps import Kernel, Step
from sanain_fast.nn.by_kind import ByKind
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import Indices, directions, owners, summands, table
from sanain_fast.ops.block_act import Block, plan
from sanain_fast.ops.field_norm_act import check_samples
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.long_sums import is_long
from sanain_fast.steerable.representation import Pointwise, Representation, representation


class MixedNorm(nn.Module):
    """Goes between the statistics of the summands and those of their channels."""

    def __init__(self, fields: FieldType) -> None:
        super().__init__()
        terms = summands(fields)
        self.owners, self.directions = owners(fields), directions(fields)
        self.sizes = Indices([term.size for term in terms])
        self.squares = table([np.sum(term.field.invariant**2) or 1.0 for term in terms])

    def _sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.squares.shape).scatter_add(0, self.owners.on(values), values)

    def statistics(self, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
        mean = self._sums(means * self.directions) / self.squares
        left = means - mean[self.owners.on(mean)] * self.directions
        return mean, self._sums(torch.addcmul(variances, left, left)) / self.sizes.on(mean)

    def scale_and_shift(
        self, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        """Return each channel's scale and shift."""
        scale = (variance.to(wide(variance.dtype)) + eps).rsqrt()
        scale = scale if weight is None else scale * weight
        shift = -mean * scale if bias is None else bias - mean * scale
        owner = self.owners.on(scale)
        return scale[owner], shift[owner] * self.directions


def sampling(field: Representation, samples: int | None) -> tuple[Array, Array]:
    """Return the maps to the values on which a pointwise function may act, and back."""
    if field.pointwise is Pointwise.CHANNELS:
        return np.eye(field.size), np.eye(field.size)
    if field.pointwise is Pointwise.NONE:
        raise ValueError(
            f"a function of single channels is not equivariant on {field.name} fields; "
            "use GatedActivation, NormActivation or NormPool"
        )
    samples = field.default_samples if samples is None else samples
    check_samples(field, samples)
    return field.sampling(samples)


def _diagonal(blocks: Iterable[Array]) -> Tensor:
    return table(torch.block_diag(*(torch.tensor(block, device="cpu") for block in blocks)).numpy())


class MixedActivation(nn.Module):
    """A pointwise function, on the channels of some summands and the samples of the others."""

    def __init__(self, fields: FieldType, function: str, samples: int | None) -> None:
        super().__init__()
        field = representation(fields.field)
        self.function = function
        self.plan = plan([Block("each", 0, fields.channels, function)])
        self.sampled = function != "none" and field.pointwise is not Pointwise.CHANNELS
        self.by_kind = ByKind(fields) if self.sampled and is_long(field) else None
        if self.by_kind is not None:
            types = self.by_kind.types
            self.kinds = nn.ModuleList(MixedActivation(each, function, samples) for each in types)
        elif self.sampled:
            maps = [sampling(term, samples) for term, _ in field.summands]
            self.to_samples, self.from_samples = map(_diagonal, zip(*maps, strict=True))

    def forward(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        if not self.sampled:
            return ops.block_act(x, self.plan, scale=scale, shift=shift, residual=residual)
        if self.by_kind is not None:
            cuts = [
                [None] * len(self.kinds) if tensor is None else self.by_kind.cut(tensor, axis)
                for tensor, axis in ((x, 1), (scale, 0), (shift, 0), (residual, 1))
            ]
            parts = [kind(*[cut[i] for cut in cuts]) for i, kind in enumerate(self.kinds)]
            return self.by_kind.join(parts)
        maps = self.to_samples.to(wide(x.dtype)), self.from_samples.to(wide(x.dtype))
        return ops.fourier_act(x, *maps, self.function, scale=scale, shift=shift, residual=residual)


class BlockLayer(SteerableLayer):
    """A layer that is one `block_act`, which a batch norm before it can join."""

    def __init__(self, in_type: FieldType, out_type: FieldType, blocks: Iterable[Block]) -> None:
        super().__init__(in_type, out_type)
        self._plan = plan(blocks)

    def forward(self, x: Tensor) -> Tensor:
        return self._run(x, None, None, None)

    def _offset(self) -> Tensor | None:
        return None

    def _run(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        self._check_pixelwise(x)
        offset = self._offset()
        return ops.block_act(
            x, self._plan, scale=scale, shift=shift, residual=residual, offset=offset
        )

    def _steps(self, second_input: bool) -> Sequence[Step] | None:
        as_built = type(self).forward is BlockLayer.forward
        return [Kernel(self._run)] if as_built and not second_input else None
