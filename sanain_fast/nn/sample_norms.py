"""Norms whose statistics are those of each sample alone, for batches of one or two."""

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import number, one_of, whole_number
from sanain_fast.nn.fieldwise import Downsample, FieldActivation
from sanain_fast.nn.layer import SteerableLayer, field_type
from sanain_fast.nn.summands import Indices, directions, owners, summands
from sanain_fast.ops.core import checks
from sanain_fast.reference._scale_shift import check_function
from sanain_fast.reference._tensors import wide
from sanain_fast.reference.field_norm_act import ACTIVATIONS, POOLS
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.representation import Pointwise, representation


class _AnyFields(nn.Module):
    """The norm of fields whose channels the group mixes, or that are sums."""

    def __init__(self, fields: FieldType, groups: int, after: list[nn.Module]) -> None:
        super().__init__()
        self.owners, self.directions = owners(fields), directions(fields)
        terms = len(representation(fields.field).summands)
        owner = np.array([n for n, term in enumerate(summands(fields)) for _ in range(term.size)])
        # The channels of one term, in all the fields of one group, share their statistics.
        self.sets = Indices(owner // (terms * fields.count // groups) * terms + owner % terms)
        self.after = nn.Sequential(*after)

    def _shared(self, values: Tensor) -> Tensor:
        """Return for each channel, along the last axis, the sum over its set."""
        sets = self.sets.on(values)
        sums = torch.zeros_like(values).scatter_add(-1, sets.expand_as(values), values)
        return sums.index_select(-1, sets)

    def forward(
        self,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        eps: float,
    ) -> Tensor:
        y, along = x.to(wide(x.dtype)).flatten(2), self.directions.to(wide(x.dtype))
        length = self._shared(along.square())
        mean = self._shared(y.mean(2) * along) / torch.where(length > 0, length, 1)
        y = y - (mean * along)[..., None]
        variance = self._shared(y.square().mean(2)) / self._shared(torch.ones_like(along))
        scale = (variance + eps).rsqrt()
        y = y * (scale if weight is None else scale * weight[self.owners.on(x)])[..., None]
        if bias is not None:
            y = y + (bias[self.owners.on(x)] * along)[:, None]
        y = y.view(x.shape) if residual is None else y.view(x.shape) + residual
        return self.after(y.to(x.dtype))


class FieldGroupNorm(SteerableLayer):
    """Group norm: each sample's fields are split into `groups`, each with one mean and variance.

    A field has one weight and one bias. In a sum, each term has its own of all four. `eps`,
    `affine`, `activation`, `pool`, `samples` and the residual are as in `FieldBatchNorm`. It
    behaves alike in `train()` and `eval()`, and every pixel of the result depends on the whole
    input.
    """

    def __init__(
        self,
        in_type: FieldType,
        groups: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        activation: str | None = None,
        pool: str | None = None,
        samples: int | None = None,
    ) -> None:
        super().__init__(in_type, in_type)
        if in_type.count % whole_number("groups", groups, 1):
            raise ValueError(f"groups must divide the {in_type.count} fields, got {groups}")
        self.groups = groups
        self.eps = number("eps", eps, 0)
        self._activation = "none" if activation is None else activation
        self._pool = "none" if pool is None else pool
        check_function("activation", self._activation, ACTIVATIONS)
        one_of("pool", self._pool, POOLS)
        self._scalar = f"{in_type.group}.trivial"
        field = representation(self._field)
        self._any_fields = None
        if field.terms or field.pointwise is not Pointwise.CHANNELS:
            after: list[nn.Module] = []
            if self._activation != "none":
                after.append(FieldActivation(in_type, self._activation, samples=samples))
            if self._pool != "none":
                after.append(Downsample(in_type, self._pool))
            self._any_fields = _AnyFields(in_type, groups, after)
        terms = in_type.count * len(field.summands)
        self.weight = nn.Parameter(torch.ones(terms)) if affine else None
        self.bias = nn.Parameter(torch.zeros(terms)) if affine else None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        self._check(x)
        if residual is not None:
            checks.tensor("residual", residual)
            checks.companion("residual", residual, x, x.shape)
        if self._any_fields is not None:
            return self._any_fields(x, self.weight, self.bias, residual, self.eps)
        batch = x.shape[0]
        if batch == 0:
            return self._finish(x, self.weight, self.bias, residual, False)
        if self.groups < self.in_type.count:
            # A group's channels are just more rows of one scalar field.
            rows = x.reshape(1, batch * self.groups, -1, *x.shape[3:])
            y, _ = ops.field_norm_act(rows, field=self._scalar, normalize=True, eps=self.eps)
            return self._finish(y.reshape(x.shape), self.weight, self.bias, residual, False)
        # As one sample with every sample's fields, this is a batch norm, and takes one pass.
        weight, bias = (None if p is None else p.repeat(batch) for p in (self.weight, self.bias))
        residual = None if residual is None else residual.flatten(0, 1)[None]
        y = self._finish(x.flatten(0, 1)[None], weight, bias, residual, True)
        return y.view(*x.shape[:2], *y.shape[2:])

    def _finish(
        self,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        normalize: bool,
    ) -> Tensor:
        return ops.field_norm_act(
            x,
            weight,
            bias,
            residual=residual,
            field=self._field,
            normalize=normalize,
            eps=self.eps,
            activation=self._activation,
            pool=self._pool,
        )[0]

    def extra_repr(self) -> str:
        options = f"groups={self.groups}, activation={self._activation}, pool={self._pool}"
        return f"{super().extra_repr()}, {options}"


class FieldInstanceNorm(FieldGroupNorm):
    """Instance norm: a `FieldGroupNorm` in which each field is a group of its own.

    The other arguments are as in `FieldBatchNorm`.
    """

    def __init__(
        self,
        in_type: FieldType,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        activation: str | None = None,
        pool: str | None = None,
        samples: int | None = None,
    ) -> None:
        groups = field_type("in_type", in_type).count
        super().__init__(
            in_type, groups, eps, affine, activation=activation, pool=pool, samples=samples
        )
