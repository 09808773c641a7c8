"""The batch norms."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from sanain_fast import ops
from sanain_fast.interop import deferred, peers
from sanain_fast.interop.basis.fields import scalars_name
from sanain_fast.interop.layers.stage import Stage
from sanain_fast.interop.layout import Layout
from sanain_fast.interop.passes import NormCall, Pass, count_batch, track
from sanain_fast.interop.unsupported import Unsupported
from sanain_fast.nn.planner import NORM, has_hooks


class Norm(Stage):
    _stage = NORM

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and x.numel() > x.shape[1]


class InnerNorm(Norm):
    """`InnerBatchNorm`, which holds one of torch's batch norms for each size of field."""

    _least_work = 150_000

    def _prepare(self) -> None:
        super()._prepare()
        self._layout = Layout((field.size, field.size) for field in self.in_type)
        ndim = self.in_type.gspace.dimensionality
        self._names = {size: scalars_name(ndim, size) for size in self._layout.parts}
        if not self._is_plain():
            raise Unsupported("its batch norm is hooked or replaced, as by SyncBatchNorm")

    def _is_plain(self) -> bool:
        return all(
            type(norm).__name__ in ("BatchNorm3d", "BatchNorm4d") and not has_hooks(norm)
            for norm in self.children()
        )

    def _takes(self, x: Tensor) -> bool:
        return super()._takes(x) and self._is_plain()

    def _onto(self, work: Pass) -> Pass:
        deferred.finish_calls(self._layout)
        norms = {size: getattr(self, f"batch_norm_[{size}]") for size in self._names}
        return self._extended(work, norm=NormCall(self._layout, norms, self._names))


class AffineNorm(Norm):
    """The other norms detach their statistics, so each is a scale and a shift a channel."""

    _by_field = False
    affine: bool
    eps: float
    momentum: float | None
    num_batches_tracked: Tensor

    def _kind(self, field: Any) -> Hashable:
        """Return the name under which the peer keeps the state of such fields."""
        return peers.escaped(field)

    def _map(self, kind: Any, moments: Tensor | None, values: int, rate: Any) -> Tensor:
        """Return the scale and shift of one kind of field, as [2, field, channel].

        `moments` holds the mean and biased variance of `values` numbers, in the same shape.
        """
        raise NotImplementedError

    def _held(self, kind: Hashable, what: str) -> Any:
        return getattr(self, f"{kind}_{what}", None)

    def _gain(self, kind: Hashable, variance: Tensor) -> Tensor:
        inverse = (variance + self.eps).rsqrt()
        return self._held(kind, "weight") * inverse if self.affine else inverse

    def _prepare(self) -> None:
        super()._prepare()
        self._layout = Layout((self._kind(field), field.size) for field in self.in_type)
        self._size_of = {self._kind(field): field.size for field in self.in_type}

    def _onto(self, work: Pass) -> Pass:
        x, moments = work.x, {}
        rate = count_batch(self.num_batches_tracked, self.momentum) if self.training else None
        if self.training or not getattr(self, "track_running_stats", True):
            found = self._layout.split(torch.stack(ops.channel_moments(x.detach())))
            moments = {kind: found[kind].unflatten(1, (-1, n)) for kind, n in self._size_of.items()}
        with torch.autocast(x.device.type, enabled=False):
            maps = {
                kind: self._map(kind, moments.get(kind), x.numel() // x.shape[1], rate).flatten(1)
                for kind in self._size_of
            }
        scale, shift = self._layout.join(maps).unbind()
        return self._extended(work, scale=scale, shift=shift, by_field=self._by_field)


class IIDNorm(AffineNorm):
    """`IIDBatchNorm`: one variance a field, and a mean within its invariant part."""

    _by_field = True
    _least_work = 30_000
    track_running_stats: bool

    def _map(self, kind: Any, moments: Tensor | None, values: int, rate: Any) -> Tensor:
        # A field with no invariant part has no mean.
        stored = mean, variance = self._held(kind, "running_mean"), self._held(kind, "running_var")
        if moments is not None:
            variance = moments[1].mean(1, keepdim=True) * (values / (values - 1))
            mean = None if mean is None else moments[0] @ self._held(kind, "avg").to(moments).T
            for running, value in zip(stored, (mean, variance), strict=True):
                if self.track_running_stats and running is not None and value is not None:
                    track(running, value, rate)
        scale = self._gain(kind, variance).expand(-1, self._size_of[kind])
        shift = torch.zeros_like(scale) if mean is None else -mean * scale
        if self.affine and mean is not None:
            shift = shift + self._held(kind, "bias") @ self._held(kind, "change_of_basis").T
        return torch.stack([scale, shift])


class LengthNorm(AffineNorm):
    """`NormBatchNorm`. It divides by the running mean square, in training too."""

    _least_work = 500_000

    def _kind(self, field: Any) -> Hashable:
        return field.size

    def _vectors(self, kind: Any) -> int:
        """Return how many vectors such a field holds."""
        return 1

    def _map(self, kind: Any, moments: Tensor | None, values: int, rate: Any) -> Tensor:
        running = self._held(kind, "running_var")
        if moments is not None:
            values *= self._vectors(kind)
            square = (moments[1] + moments[0].square()).mean(1) * (values / (values - 1))
            track(running, square.view(running.shape), rate)
        scale = self._gain(kind, running).view(-1, 1).expand(-1, self._size_of[kind])
        return torch.stack([scale, torch.zeros_like(scale)])


class InducedLengthNorm(LengthNorm):
    def _kind(self, field: Any) -> Hashable:
        return field.size, peers.vector_size(field, "induced_norm")

    def _vectors(self, kind: Any) -> int:
        return kind[0] // kind[1]


class IrrepNorm(AffineNorm):
    """`GNormBatchNorm`: one variance an irrep, and a mean for each trivial one."""

    _least_work = 0
    _trivial_idxs: dict[str, Tensor]

    def _prepare(self) -> None:
        super()._prepare()
        if any(self._held(kind, "change_of_basis") is not None for kind in self._size_of):
            raise Unsupported("it mixes channels, on fields that are not plain sums of irreps")
        self._trivial = {
            peers.escaped(f): self._trivial_idxs[f.name].tolist() for f in self.in_type
        }

    def _map(self, kind: Any, moments: Tensor | None, values: int, rate: Any) -> Tensor:
        stored = mean, variance = self._held(kind, "running_mean"), self._held(kind, "running_var")
        spread = getattr(self, f"vars_propagator_{kind}").T
        places = torch.eye(spread.shape[1], dtype=spread.dtype, device=spread.device)
        places = places[self._trivial[kind]]  # [trivial irrep, channel]
        if moments is not None:
            means, variances = moments.to(spread)
            squares = variances + means.square() * (1 - places.sum(0))
            variance = squares @ getattr(self, f"vars_aggregator_{kind}") * (values / (values - 1))
            mean = means @ places.T
            for running, value in zip(stored, (mean, variance), strict=True):
                track(running, value, rate)
        scale = self._gain(kind, variance) @ spread
        shift = -(mean @ places) * scale
        return torch.stack(
            [scale, shift + self._held(kind, "bias") @ places if self.affine else shift]
        )
