"""Layers that treat each field alone: norm, nonlinearity and downsampling."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of, whole_number
from sanain_fast.fusion.plan import run_steps
from sanain_fast.fusion.steps import Activation, Add, BatchNorm, Kernel, Pool, ScaleShift, Step
from sanain_fast.nn.layer import SteerableLayer, default_samples
from sanain_fast.nn.mixed import MixedActivation, MixedNorm
from sanain_fast.nn.synchronized import SharedNorm, is_shared, moments_across
from sanain_fast.ops.core import checks
from sanain_fast.ops.field_norm_act import check_options
from sanain_fast.reference._scale_shift import check_function
from sanain_fast.reference.field_norm_act import ACTIVATIONS
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.representation import Pointwise, Representation, representation


def _is_simple(field: Representation) -> bool:
    """Tell whether the kernels of `field_norm_act` do all that these layers ask on a field."""
    planar = field.name.startswith("SO2.regular") and field.size <= 32
    return not field.terms and (planar or field.pointwise is Pointwise.CHANNELS)


class _Fieldwise(SteerableLayer):
    _normalizes = False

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
            check_function("activation", self._activation, ACTIVATIONS)
            check_options(field, False, "none", 0, self._pool)
            self._mixed = MixedActivation(in_type, self._activation, samples)

    def _steps(self, second_input: bool) -> Sequence[Step] | None:
        return None if second_input else self._after_the_norm()

    def _after_the_norm(self) -> list[Step]:
        steps: list[Step] = []
        if self._activation != "none" and self._simple:
            samples = 0 if self._fields.permutes else self._samples
            steps.append(Activation(self._fields, self._activation, samples))
        elif self._activation != "none":
            steps.append(Kernel(self._activate))
        if self._pool != "none":
            steps.append(Pool(self._fields, self._pool))
        return steps

    def _activate(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        self._check_pixelwise(x)
        return self._mixed(x, scale, shift, residual)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self._activation}, pool={self._pool}"


class FieldActivation(_Fieldwise):
    """Apply "relu", "elu", "gelu", "silu", "leaky_relu", "sigmoid" or "tanh".

    Each is torch's, with its defaults. "leaky_relu(0.2)" has another slope below 0.

    On the regular and quotient fields of an infinite group this is the Fourier nonlinearity: the
    field is evaluated at `samples` group elements, activated there and transformed back. The
    default, which is 4·(max_frequency + 1) for SO2, keeps the grid's own turns exact.

    A sum is activated term by term. Vectors and other irreps need a `GatedActivation` or a
    `NormActivation` instead.
    """

    def __init__(
        self, in_type: FieldType, activation: str = "relu", *, samples: int | None = None
    ) -> None:
        check_function("activation", activation, ACTIVATIONS[1:])
        super().__init__(in_type, activation, None, samples)

    def forward(self, x: Tensor) -> Tensor:
        return run_steps(self, x)


class Downsample(_Fieldwise):
    """Halve each axis, rounding down, by the "avg" or "max" of a window, as `pool` says.

    The window is 2 on an even size and 3 on an odd one, so that both edges are treated alike and
    quarter turns stay exact. An axis of size 1 is kept.
    """

    def __init__(self, in_type: FieldType, pool: str = "avg") -> None:
        one_of("pool", pool, ("avg", "max"))
        super().__init__(in_type, None, pool, None)

    def forward(self, x: Tensor) -> Tensor:
        return run_steps(self, x)


class FieldBatchNorm(_Fieldwise):
    """Batch norm with one mean, variance, weight and bias a field, or for each term of a sum.

    The mean and the bias belong to the part of a field that the group leaves alone. A vector has no
    such part, so it is only scaled, by its root mean square.

    The same kernel can go on to add a residual, given to `forward`, and to apply a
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
        if residual is None:
            return run_steps(self, x)
        checks.tensor("residual", residual)
        return run_steps(self, x, residual)

    def _steps(self, second_input: bool) -> Sequence[Step] | None:
        norm: Step = BatchNorm.of(self._fields, self.norm)
        if not self._simple:
            norm = ScaleShift(self._fields, self._scale_and_shift)
        elif isinstance(self.norm, nn.SyncBatchNorm) and self.norm.training:
            norm = SharedNorm(self._fields, self.in_type, self.norm)
        return [norm, *([Add(strict=True)] if second_input else []), *self._after_the_norm()]

    def _scale_and_shift(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the norm as two numbers for each channel, where the fields are not simple."""
        self._check_pixelwise(x)
        norm = BatchNorm.of(self._fields, self.norm)
        weight, bias, mean, variance = norm.state
        checks.companion("weight", weight, x, (self.norm.num_features,))
        if mean is None or variance is None:
            pixels: int | Tensor = x.numel() // self._channels
            if is_shared(self.norm):
                *moments, pixels = moments_across(x, self.norm.process_group)
            else:
                moments = list(ops.channel_moments(x))
            mean, variance = self._terms.statistics(*moments)
            if norm.running is not None:
                values = pixels * self._terms.sizes.on(x)
                norm.running.update(torch.stack([mean, variance]), values)
        return self._terms.scale_and_shift(weight, bias, mean, variance, norm.eps)
