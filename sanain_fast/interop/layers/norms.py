"""The batch norms."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import torch
from torch import Tensor

from sanain_fast import ops
from sanain_fast.fusion import steps
from sanain_fast.fusion.graph import has_hooks
from sanain_fast.fusion.steps import Step
from sanain_fast.interop import peers
from sanain_fast.interop.basis.fields import scalars_name
from sanain_fast.interop.layers.layer import Layer
from sanain_fast.interop.parts import Parts
from sanain_fast.interop.types import (
    Field,
)
from sanain_fast.interop.unsupported import Unsupported

Rate = Tensor | float  # the weight of a batch in the running statistics


class Norm(Layer):
    _waits = True

    def _fits(self, shape: Sequence[int]) -> bool:
        """One value a channel has no variance. The peers deal with that."""
        return math.prod(shape) > shape[1]

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and self._fits(x.shape)


@dataclass(eq=False)
class _NormBySize(steps.Norm):
    """The step of an `InnerBatchNorm` whose fields have several sizes."""

    fields: steps.Fields
    parts: Parts[int]
    norms: dict[int, steps.BatchNorm]

    @property
    def tracks(self) -> bool:
        return any(norm.tracks for norm in self.norms.values())

    def without_tracking(self) -> Self:
        return replace(self, norms={n: norm.without_tracking() for n, norm in self.norms.items()})

    def run(self, x: Tensor, rest: steps.Rest) -> Tensor:
        residuals = {} if rest.residual is None else self.parts.split(rest.residual)
        return self.parts.join(
            {
                size: self.norms[size].run(
                    part, steps.Rest(rest.fields, residuals.get(size), *rest[2:])
                )
                for size, part in self.parts.split(x).items()
            }
        )


class InnerNorm(Norm):
    """`InnerBatchNorm`, which holds one of torch's batch norms for each size of field."""

    _least_work = 150_000
    _chains = True

    def _prepare(self) -> None:
        self._parts = Parts((field.size, field.size) for field in self.in_type)
        ndim = self.in_type.gspace.dimensionality
        self._fields = {
            size: steps.Fields.of(scalars_name(ndim, size), sum(lengths) // size)
            for size, lengths in self._parts.runs.items()
        }
        self._channels = steps.Fields.of(scalars_name(ndim, 1), self.in_type.size)
        if not self._is_plain():
            raise Unsupported("its batch norm is hooked or replaced, as by SyncBatchNorm")

    def _is_plain(self) -> bool:
        return all(
            type(norm).__name__ in ("BatchNorm3d", "BatchNorm4d") and not has_hooks(norm)
            for norm in self.children()
        )

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and self._is_plain()

    def _described(self) -> Sequence[Step] | None:
        if not self._is_plain():
            return None
        norms = {
            size: steps.BatchNorm.of(fields, getattr(self, f"batch_norm_[{size}]"))
            for size, fields in self._fields.items()
        }
        several = len(norms) > 1
        return [_NormBySize(self._channels, self._parts, norms)] if several else [*norms.values()]


def _count_batch(counter: Tensor, momentum: float | None) -> Rate:
    """Return the weight of this batch in the running statistics."""
    counter.add_(1)
    return 1 / counter.double() if momentum is None else momentum


def _track(running: Tensor, value: Tensor, rate: Rate) -> None:
    running.lerp_(value.to(running.dtype), rate.to(running) if isinstance(rate, Tensor) else rate)


class DetachedNorm(Norm):
    """The other norms detach their statistics, so each is a scale and a shift a channel."""

    _by_field = False
    affine: bool
    eps: float
    momentum: float | None
    num_batches_tracked: Tensor

    def _kind(self, field: Field) -> Hashable:
        """Return the name under which the peer keeps the state of such fields."""
        return peers.escaped(field)

    def _map(self, kind: Hashable, moments: Tensor | None, values: int, rate: Rate) -> Tensor:
        """Return the scale and shift of one kind of field, as [2, field, channel].

        `moments` holds the mean and biased variance of `values` numbers, in the same shape.
        """
        raise NotImplementedError

    def _state(self, kind: Hashable, what: str) -> Tensor:
        return getattr(self, f"{kind}_{what}")

    def _optional(self, kind: Hashable, what: str) -> Tensor | None:
        return getattr(self, f"{kind}_{what}", None)

    def _gain(self, kind: Hashable, variance: Tensor) -> Tensor:
        inverse = (variance + self.eps).rsqrt()
        return self._state(kind, "weight") * inverse if self.affine else inverse

    def _prepare(self) -> None:
        self._parts = Parts((self._kind(field), field.size) for field in self.in_type)
        self._size_of = {self._kind(field): field.size for field in self.in_type}

    def _described(self) -> Sequence[Step]:
        return [steps.ScaleShift(None, self._scale_and_shift, self._by_field)]

    def _scale_and_shift(self, x: Tensor) -> tuple[Tensor, Tensor]:
        moments = {}
        rate = _count_batch(self.num_batches_tracked, self.momentum) if self.training else 0.0
        if self.training or not getattr(self, "track_running_stats", True):
            found = self._parts.split(torch.stack(ops.channel_moments(x.detach())))
            moments = {kind: found[kind].unflatten(1, (-1, n)) for kind, n in self._size_of.items()}
        with torch.autocast(x.device.type, enabled=False):
            maps = {
                kind: self._map(kind, moments.get(kind), x.numel() // x.shape[1], rate).flatten(1)
                for kind in self._size_of
            }
        scale, shift = self._parts.join(maps).unbind()
        return scale, shift


class IIDNorm(DetachedNorm):
    """`IIDBatchNorm`: one variance a field, and a mean within its invariant part."""

    _by_field = True
    _least_work = 30_000
    track_running_stats: bool

    def _map(self, kind: Hashable, moments: Tensor | None, values: int, rate: Rate) -> Tensor:
        # A field with no invariant part has no mean.
        stored = mean, variance = [self._optional(kind, f"running_{n}") for n in ("mean", "var")]
        if moments is not None:
            variance = moments[1].mean(1, keepdim=True) * (values / (values - 1))
            mean = None if mean is None else moments[0] @ self._state(kind, "avg").to(moments).T
            for running, value in zip(stored, (mean, variance), strict=True):
                if self.track_running_stats and running is not None and value is not None:
                    _track(running, value, rate)
        assert variance is not None
        scale = self._gain(kind, variance).expand(-1, self._size_of[kind])
        shift = torch.zeros_like(scale) if mean is None else -mean * scale
        if self.affine and mean is not None:
            shift = shift + self._state(kind, "bias") @ self._state(kind, "change_of_basis").T
        return torch.stack([scale, shift])


class LengthNorm(DetachedNorm):
    """`NormBatchNorm`. It divides by the running mean square, in training too."""

    _least_work = 500_000

    def _kind(self, field: Field) -> Hashable:
        return field.size

    def _vectors(self, kind: Hashable) -> int:
        """Return how many vectors such a field holds."""
        return 1

    def _map(self, kind: Hashable, moments: Tensor | None, values: int, rate: Rate) -> Tensor:
        running = self._state(kind, "running_var")
        if moments is not None:
            values *= self._vectors(kind)
            square = (moments[1] + moments[0].square()).mean(1) * (values / (values - 1))
            _track(running, square.view(running.shape), rate)
        scale = self._gain(kind, running).view(-1, 1).expand(-1, self._size_of[kind])
        return torch.stack([scale, torch.zeros_like(scale)])


class InducedLengthNorm(LengthNorm):
    def _kind(self, field: Field) -> Hashable:
        return field.size, peers.vector_size(field, "induced_norm")

    def _vectors(self, kind: Hashable) -> int:
        size, vector_size = cast(tuple[int, int], kind)
        return size // vector_size


class IrrepNorm(DetachedNorm):
    """`GNormBatchNorm`: one variance an irrep, and a mean for each trivial one."""

    _least_work = 0
    _trivial_idxs: dict[str, Tensor]

    def _prepare(self) -> None:
        super()._prepare()
        if any(self._optional(kind, "change_of_basis") is not None for kind in self._size_of):
            raise Unsupported("it mixes channels, on fields that are not plain sums of irreps")
        self._trivial: dict[Hashable, list[int]] = {
            peers.escaped(f): self._trivial_idxs[f.name].tolist() for f in self.in_type
        }

    def _map(self, kind: Hashable, moments: Tensor | None, values: int, rate: Rate) -> Tensor:
        stored = mean, variance = (
            self._state(kind, "running_mean"),
            self._state(kind, "running_var"),
        )
        spread = getattr(self, f"vars_propagator_{kind}").T
        places = torch.eye(spread.shape[1], dtype=spread.dtype, device=spread.device)
        places = places[self._trivial[kind]]  # [trivial irrep, channel]
        if moments is not None:
            means, variances = moments.to(spread)
            squares = variances + means.square() * (1 - places.sum(0))
            variance = squares @ getattr(self, f"vars_aggregator_{kind}") * (values / (values - 1))
            mean = means @ places.T
            for running, value in zip(stored, (mean, variance), strict=True):
                _track(running, value, rate)
        scale = self._gain(kind, variance) @ spread
        shift = -(mean @ places) * scale
        return torch.stack(
            [scale, shift + self._state(kind, "bias") @ places if self.affine else shift]
        )
