"""The batch norms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast import nn as snn
from sanain_fast import ops
from sanain_fast._checks import number
from sanain_fast.escnn.nn._tables import Invariants, Sparse, Table
from sanain_fast.escnn.nn.blockwise import vector_size
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.module import Layer
from sanain_fast.fusion.graph import is_open
from sanain_fast.fusion.steps import Fields, ScaleShift, Step
from sanain_fast.reference._tensors import wide
from sanain_fast.steerable.representation import direct_sum


class Norm(Layer):
    _waits = True

    def _as_torch(self, like: Any, state: dict[str, Tensor | None]) -> nn.Module:
        """Return torch's batch norm with the options of `like`, and this state of each channel."""
        if not like.track_running_stats:
            raise ValueError(
                "export() needs track_running_stats=True: the statistics that torch's batch norm "
                "takes of one batch are not equivariant"
            )
        kind = {0: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}[self._ndim]
        norm = kind(self.in_type.size, like.eps, like.momentum, like.affine)
        given = {name: value for name, value in state.items() if value is not None}
        given["num_batches_tracked"] = like.num_batches_tracked
        norm.to(like.running_var).load_state_dict(norm.state_dict() | given)
        return norm


def _repeating(fields: FieldType) -> snn.FieldType:
    """Return `sanain_fast.nn`'s type for a norm, to which only the fields' sizes matter."""
    own = fields._fields()
    sizes = [field.size for field in own]
    period = next(n for n in range(1, len(own) + 1) if sizes == sizes[:n] * (len(own) // n))
    return snn.FieldType(own[0].group.name, len(own) // period, direct_sum(own[:period]).kind)


class InnerBatchNorm(Norm):
    """One mean, variance, weight and bias for each field whose channels the group only reorders."""

    _needs = "pointwise"

    def __init__(
        self,
        in_type: FieldType,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(in_type)
        options = eps, momentum, affine, track_running_stats
        self.eps, self.momentum, self.affine, self.track_running_stats = options
        self.batch_norm = snn.FieldBatchNorm(_repeating(in_type), *options)
        # Programs look for this class among a model's modules, to freeze or to initialise it.
        self.batch_norm.norm = nn.BatchNorm3d(len(in_type), *options)  # type: ignore[assignment]

    def reset_running_stats(self) -> None:
        self.batch_norm.norm.reset_running_stats()

    def reset_parameters(self) -> None:
        self.batch_norm.norm.reset_parameters()

    def _steps(self) -> Sequence[Step] | None:
        return self.batch_norm._steps(False) if is_open(self.batch_norm) else None

    def _run(self, x: Tensor) -> Tensor:
        return self.batch_norm(x)

    def _plain(self) -> nn.Module:
        norm = self.batch_norm.norm
        owners = Table(np.repeat(range(len(self.in_type)), [f.size for f in self.in_type]))
        state = {name: t for name, t in norm.state_dict().items() if t.ndim}
        return self._as_torch(norm, {name: owners.pick(t) for name, t in state.items()})


class ScalingNorm(Norm):
    """A norm that is one scale and one shift a channel. No gradient passes through its statistics.

    It has a `weight` and a `running_var` for each run of channels that it scales together, and a
    `bias` and a `running_mean` for each trivial irrep.
    """

    running_var: Tensor
    running_mean: Tensor | None
    num_batches_tracked: Tensor
    _by_field = False  # as `ScaleShift` has it
    _divides_by_batch = True  # in training. Otherwise it divides by the running variance then too.

    def __init__(
        self,
        in_type: FieldType,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
    ) -> None:
        super().__init__(in_type)
        self.eps, self.momentum, self.affine = number("eps", eps, 0), momentum, affine
        self.track_running_stats = True
        sizes = self._runs()
        owners = np.repeat(range(len(sizes)), sizes).tolist()
        self._owners = Table(owners)
        self._mean_of_run = Sparse([(n, c, 1 / sizes[n]) for c, n in enumerate(owners)], len(sizes))
        self._invariants = Invariants(in_type)
        shifts = self._invariants.count
        self.weight = nn.Parameter(torch.ones(len(sizes))) if affine else None
        self.bias = nn.Parameter(torch.zeros(shifts)) if affine and shifts else None
        self.register_buffer("running_var", torch.ones(len(sizes)))
        self.register_buffer("running_mean", torch.zeros(shifts) if shifts else None)
        self.register_buffer("num_batches_tracked", torch.tensor(0))
        kind = in_type.representations[0] if in_type.uniform else self.space.trivial_repr
        self._fields = Fields.of(self.space._field(kind).name, in_type.size // kind.size)

    def _runs(self) -> list[int]:
        return [field.size for field in self.in_type]

    def _variance(self, left: Tensor, variances: Tensor, values: int) -> Tensor:
        """Return each run's, from its channels' biased variances and the rest of their means."""
        squares = torch.addcmul(variances, left, left)
        return self._mean_of_run(squares) * (values / max(values - 1, 1))

    def reset_running_stats(self) -> None:
        self.running_var.fill_(1)
        self.num_batches_tracked.zero_()
        if self.running_mean is not None:
            self.running_mean.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        for parameter, value in (self.weight, 1), (self.bias, 0):
            if parameter is not None:
                nn.init.constant_(parameter, value)

    def _statistics(self, x: Tensor) -> tuple[Tensor | None, Tensor]:
        if not self.training and self.track_running_stats:
            return self.running_mean, self.running_var
        left, variances = ops.channel_moments(x.detach())
        mean = None
        if self.running_mean is not None:
            mean = self._invariants.of_channels(left)
            left = left - self._invariants.to_channels(mean)
        variance = self._variance(left, variances, x.numel() // x.shape[1])
        if self.training and self.track_running_stats:
            batches, like = self.num_batches_tracked.add_(1), self.running_var
            rate = 1 / batches.to(like) if self.momentum is None else self.momentum
            self.running_var.lerp_(variance.to(like), rate)
            if self.running_mean is not None and mean is not None:
                self.running_mean.lerp_(mean.to(like), rate)
        return mean, variance if self._divides_by_batch else self.running_var

    def _scale_and_shift(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self._statistics(x)
        gain = (variance.to(wide(x.dtype)) + self.eps).rsqrt()
        scale = self._owners.pick(gain if self.weight is None else gain * self.weight)
        if mean is None:
            return scale, torch.zeros_like(scale)
        shift = -self._invariants.to_channels(mean) * scale
        return scale, shift if self.bias is None else shift + self._invariants.to_channels(
            self.bias
        )

    def _steps(self) -> Sequence[Step]:
        return [ScaleShift(self._fields, self._scale_and_shift, self._by_field)]

    def _plain(self) -> nn.Module:
        runs = {"weight": self.weight, "running_var": self.running_var}
        shifts = {"bias": self.bias, "running_mean": self.running_mean}
        state = {name: t if t is None else self._owners.pick(t) for name, t in runs.items()}
        state |= {n: t if t is None else self._invariants.to_channels(t) for n, t in shifts.items()}
        return self._as_torch(self, state)


class IIDBatchNorm(ScalingNorm):
    _by_field = True

    def __init__(
        self,
        in_type: FieldType,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(in_type, eps, momentum, affine)
        self.track_running_stats = track_running_stats

    def _variance(self, left: Tensor, variances: Tensor, values: int) -> Tensor:
        return self._mean_of_run(variances) * (values / max(values - 1, 1))


class IIDBatchNorm1d(IIDBatchNorm):
    """One variance for each field of any kind, and a mean for each trivial irrep."""

    _dimensions = (0,)


class IIDBatchNorm2d(IIDBatchNorm):
    """The same on images."""

    _dimensions = (2,)


class IIDBatchNorm3d(IIDBatchNorm):
    """The same on volumes."""

    _dimensions = (3,)


class GNormBatchNorm(ScalingNorm):
    """One variance for each irrep, on fields that are plain sums of irreps."""

    def _runs(self) -> list[int]:
        sizes = {field: field._irrep_sizes() for field in set(self.in_type)}
        return [size for field in self.in_type for size in sizes[field]]


class NormBatchNorm(ScalingNorm):
    """Divide each field by its running root mean square. No field may hold a trivial irrep."""

    _divides_by_batch = False

    def _runs(self) -> list[int]:
        if any(field.contains_trivial() for field in self.in_type):
            raise ValueError(f"{type(self).__name__} takes no trivial irrep, got {self.in_type}")
        return super()._runs()


class InducedNormBatchNorm(NormBatchNorm):
    """The same for induced fields."""

    _needs = "induced_norm"

    def _runs(self) -> list[int]:
        self._vectors = Table([f.size / vector_size(f, True) for f in self.in_type])
        return super()._runs()

    def _variance(self, left: Tensor, variances: Tensor, values: int) -> Tensor:
        """Each vector of a field counts as a sample."""
        samples = values * self._vectors.like(left)
        return super()._variance(left, variances, 1) * samples / (samples - 1).clamp_min(1)
