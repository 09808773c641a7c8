"""Layers that treat each field alone: norm, nonlinearity and downsampling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from sanain_fast import ops
from sanain_fast._checks import one_of, whole_number
from sanain_fast.nn.conv import SteerableConv
from sanain_fast.nn.layer import SteerableLayer, default_samples
from sanain_fast.nn.mixed import BlockLayer, MixedActivation, MixedNorm
from sanain_fast.nn.planner import ACTIVATION, NORM, POOL
from sanain_fast.nn.synchronized import moments_across, normalize_across
from sanain_fast.ops.core import checks
from sanain_fast.ops.field_norm_act import check_options
from sanain_fast.ops.native.chain import Chain, Map, Unfit
from sanain_fast.reference.field_norm_act import ACTIVATIONS
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.representation import Pointwise, Representation, representation


def _is_simple(field: Representation) -> bool:
    """Tell whether the kernels of `field_norm_act` do all that these layers ask on a field."""
    planar = field.name.startswith("SO2.regular") and field.size <= 32
    return not field.terms and (planar or field.pointwise is Pointwise.CHANNELS)


class _Fieldwise(SteerableLayer):
    _normalizes = False
    _simple = True

    def __init__(
        self, in_type: FieldType, activation: str | None, pool: str | None, samples: int | None
    ) -> None:
        super().__init__(in_type, in_type)
        field = representation(self._field)
        self._activation = "none" if activation is None else activation
        self._pool = "none" if pool is None else pool
        self._samples = whole_number(
            "samples", default_samples(in_type) if samples is None else samples, 1
        )
        self._simple = _is_simple(field)
        if self._simple:
            check_options(field, self._normalizes, self._activation, self._samples, self._pool)
        else:
            one_of("activation", self._activation, ACTIVATIONS)
            check_options(field, False, "none", 0, self._pool)
            self._mixed = MixedActivation(in_type, self._activation, samples)

    def _run(
        self,
        x: Tensor,
        *tensors: Tensor | None,
        eps: float | None,
        later: Sequence["_Fieldwise"] = (),
    ) -> tuple[Tensor, Tensor]:
        activating, pooling = self._activating(later), later[-1] if later else self
        pooling._check_input(x)
        pixel = (..., *[None] * self._ndim)  # [batch, channels] is a map of one pixel
        maps: Any = [t if t is None or t.ndim != 2 else t[pixel] for t in (x, *tensors)]
        y, statistics = ops.field_norm_act(
            *maps,
            field=self._field,
            normalize=eps is not None,
            eps=eps or 0.0,
            activation=activating._activation,
            samples=activating._samples,
            pool=pooling._pool,
        )
        return y.flatten(1) if x.ndim == 2 else y, statistics

    def _check_input(self, x: Tensor) -> None:
        (self._check_pixelwise if self._pool == "none" else self._check)(x)

    def _after_norm(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None = None
    ) -> Tensor:
        """Run on x · scale + shift + residual, where the fields are not simple."""
        self._check_input(x)
        if scale is not None or self._activation != "none":
            x = self._mixed(x, scale, shift, residual)
        if self._pool == "none":
            return x
        return ops.field_norm_act(x, field=self._field, pool=self._pool)[0]

    def _unnormalised(self, x: Tensor) -> Tensor:
        return self._run(x, eps=None)[0] if self._simple else self._after_norm(x, None, None)

    def _recorded(
        self,
        chain: Chain,
        x: Map,
        state: Sequence[Tensor | None] = (None,) * 4,
        residual: Map | None = None,
        eps: float = 0.0,
    ) -> Map:
        self._require(x)
        if not self._simple:
            raise Unfit
        options = self._field, eps, self._activation, self._samples, self._pool
        return chain.field_norm_act(x, state, residual, *options)

    def _activating(self, later: Sequence["_Fieldwise"]) -> "_Fieldwise":
        """Return the layer of a pass whose activation counts."""
        return later[0] if later and later[0]._activation != "none" else self

    def _steps(self) -> tuple[int, int] | None:
        if type(self) not in (FieldBatchNorm, FieldActivation, Downsample):
            return None
        does = [self._normalizes, self._activation != "none", self._pool != "none"]
        steps = [step for step, done in zip((NORM, ACTIVATION, POOL), does, strict=True) if done]
        return steps[0], steps[-1]

    def _absorbs(self, input: Any, later: Sequence[Any]) -> bool:
        return self._simple and isinstance(later[-1], _Fieldwise) and self._feeds(later[-1])

    def _feeds(self, layer: SteerableLayer) -> bool:
        return self._field == layer._field and self._channels == layer._channels

    def _run_with(self, input: Tensor, later: Sequence[Any]) -> Tensor:
        return self._run(input, eps=None, later=later)[0]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self._activation}, pool={self._pool}"


class FieldActivation(_Fieldwise):
    """ReLU or ELU, as `activation` is "relu" or "elu".

    On the regular and quotient fields of an infinite group this is the Fourier nonlinearity: the
    field is evaluated at `samples` group elements, activated there and transformed back. The
    default, which is 4·(max_frequency + 1) for SO2, keeps the grid's own turns exact.

    A sum is activated term by term. Vectors and other irreps need a `GatedActivation` or a
    `NormActivation` instead.
    """

    def __init__(
        self, in_type: FieldType, activation: str = "relu", *, samples: int | None = None
    ) -> None:
        one_of("activation", activation, ("relu", "elu"))
        super().__init__(in_type, activation, None, samples)

    def _record(self, chain: Chain, x: Map) -> Map:
        return self._recorded(chain, x)

    def forward(self, x: Tensor) -> Tensor:
        return self._unnormalised(x)


class Downsample(_Fieldwise):
    """Halve each axis, rounding down, by the "avg" or "max" of a window, as `pool` says.

    The window is 2 on an even size and 3 on an odd one, so that both edges are treated alike and
    quarter turns stay exact. An axis of size 1 is kept.
    """

    def __init__(self, in_type: FieldType, pool: str = "avg") -> None:
        one_of("pool", pool, ("avg", "max"))
        super().__init__(in_type, None, pool, None)

    def _record(self, chain: Chain, x: Map) -> Map:
        return self._recorded(chain, x)

    def forward(self, x: Tensor) -> Tensor:
        return self._unnormalised(x)


class FieldBatchNorm(_Fieldwise):
    """Batch norm with one mean, variance, weight and bias a field, or for each term of a sum.

    The mean and the bias belong to the part of a field that the group leaves alone. A vector has no
    such part, so it is only scaled, by its root mean square.

    The same pass can go on to add a residual, given to `forward`, and to apply a
    `FieldActivation` and a `Downsample`, whose arguments `activation`, `samples` and `pool` are.
    The other arguments are those of `torch.nn.BatchNorm2d`.

    After `torch.nn.SyncBatchNorm.convert_sync_batchnorm`, the statistics are those of all
    processes' batches, on any backend of `torch.distributed`.
    """

    _normalizes = True

    def __init__(
        self,
        in_type: FieldType,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        activation: str | None = None,
        pool: str | None = None,
        samples: int | None = None,
    ) -> None:
        super().__init__(in_type, activation, pool, samples)
        # This only holds the state, where torch's tools for batch norms will find it.
        terms = in_type.count * len(representation(self._field).summands)
        self.norm = nn.BatchNorm1d(terms, eps, momentum, affine, track_running_stats)
        if not self._simple:
            self._terms = MixedNorm(in_type)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        norm = self.norm
        if residual is not None:
            checks.tensor("residual", residual)
        if not self._simple:
            return self._after_norm(x, *self._affine(x), residual)
        if self._shares_statistics():
            self._check_input(x)
            x, statistics, values = normalize_across(x, self.in_type, norm.eps, norm.process_group)
            self._track(statistics, values)
            return self._run(x, norm.weight, norm.bias, None, None, residual, eps=None)[0]
        y, statistics = self._run(x, *self._state(), residual, eps=norm.eps)
        self._track(statistics, x.numel() // self.in_type.count)
        return y

    def _record(self, chain: Chain, x: Map, residual: Map | None = None) -> Map:
        state = self._state()
        if state[2] is None or state[3] is None:  # the statistics would be the batch's
            raise Unfit
        return self._recorded(chain, x, state, residual, self.norm.eps)

    def _affine(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the norm as a scale and a shift for each channel."""
        self._check_input(x)
        weight, bias, mean, variance = self._state()
        checks.companion("weight", weight, x, (self.norm.num_features,))
        if mean is None or variance is None:
            pixels: int | Tensor = x.numel() // self._channels
            if self._shares_statistics():
                *moments, pixels = moments_across(x, self.norm.process_group)
            else:
                moments = list(ops.channel_moments(x))
            mean, variance = self._terms.statistics(*moments)
            self._track(torch.stack([mean, variance]), pixels * self._terms.sizes)
        return self._terms.affine(weight, bias, mean, variance, self.norm.eps)

    def _steps(self) -> tuple[int, int] | None:
        return super()._steps() if type(self.norm) is nn.BatchNorm1d else None

    def _absorbs(self, input: Any, later: Sequence[Any]) -> bool:
        *between, last = later
        if not self._simple:
            folds = isinstance(last, (BlockLayer, _Fieldwise)) and self._activation == "none"
            return folds and not between and self._feeds(last)
        if not isinstance(last, SteerableConv):
            return super()._absorbs(input, later)
        pools = (between[-1] if between else self)._pool != "none"
        return self._feeds(last) and not pools and not self.in_type.max_frequency

    def _run_with(self, input: Tensor, later: Sequence[Any]) -> Tensor:
        *between, last = later
        if not self._simple:
            return last._after_norm(input, *self._affine(input))
        if isinstance(last, SteerableConv):
            self._check(input)
            options = self.norm.eps, self._activating(between)._activation, *last._options()
            y, statistics = ops.norm_conv(input, *self._state(), last.weight, last.bias, *options)
        else:
            y, statistics = self._run(input, *self._state(), eps=self.norm.eps, later=later)
        self._track(statistics, input.numel() // self.in_type.count)
        return y

    def _shares_statistics(self) -> bool:
        synchronized = isinstance(self.norm, nn.SyncBatchNorm) and self.norm.training
        return synchronized and distributed.is_available() and distributed.is_initialized()

    def _state(self) -> tuple[Tensor | None, ...]:
        """Return the weight and bias, and the mean and variance unless they are the batch's."""
        norm = self.norm
        given = (None, None) if norm.training else (norm.running_mean, norm.running_var)
        return norm.weight, norm.bias, *given

    def _track(self, statistics: Tensor, values: int | Tensor) -> None:
        """Update the running statistics from those of `values` numbers a field."""
        norm: Any = self.norm
        if not (norm.training and norm.track_running_stats):
            return
        norm.num_batches_tracked.add_(1)
        mean, variance = statistics.detach().to(norm.running_mean.dtype)
        freedom = (values - 1).clamp_min(1) if isinstance(values, Tensor) else max(values - 1, 1)
        rate = 1 / norm.num_batches_tracked.to(mean) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean, rate)
        norm.running_var.lerp_((variance * (values / freedom)).to(mean.dtype), rate)
