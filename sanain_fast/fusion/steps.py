"""What a layer does to a feature map, in the terms that the joins and the executors know.

A step holds its layer's tensors and options as they were when it was made.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from sanain_fast import ops
from sanain_fast._torch_private import BatchNorm as TorchBatchNorm
from sanain_fast._torch_private import is_view
from sanain_fast.ops.core import checks
from sanain_fast.steerable.representation import Pointwise, representation


class Fields(NamedTuple):
    """A field type as plain values, which `torch.compile` reads without the group theory."""

    name: str  # as the ops take it
    size: int  # the channels of one field
    channels: int
    ndim: int
    permutes: bool  # whether the group only reorders a field's channels

    @classmethod
    def of(cls, name: str, count: int) -> "Fields":
        field = representation(name)
        permutes = field.pointwise is Pointwise.CHANNELS
        return cls(name, field.size, count * field.size, field.group.ndim, permutes)

    def check(self, x: Tensor, without_axes: bool = False) -> None:
        """Raise unless x is a feature map of these fields or, if allowed, [batch, channels]."""
        checks.tensor("x", x)
        if without_axes and x.ndim == 2:
            checks.floating("x", x)
        else:
            checks.feature_map("x", x, self.ndim)
        if x.shape[1] != self.channels:
            raise ValueError(f"x must have {self.channels} channels, got shape {list(x.shape)}")


def scalars(x: Tensor) -> Fields:
    """Describe each channel of a feature map as a field of its own."""
    return Fields("C1.trivial" if x.ndim == 4 else "O.trivial", 1, x.shape[1], x.ndim - 2, True)


class Step:
    role: ClassVar[str]  # its name in the table of joins

    def frozen(self) -> Self:
        """Return the step with copies of its tensors, which later edits do not reach."""
        copies = {
            name: value.detach().clone(memory_format=torch.contiguous_format)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return replace(self, **copies)  # type: ignore[type-var]

    def pinned(self) -> Self:
        """The same, with gradients. A tensor that was computed for the step needs no copy."""
        copies = {
            name: value.clone(memory_format=torch.contiguous_format)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
            and (value.is_leaf or is_view(value) or not value.is_contiguous())
        }
        return replace(self, **copies) if copies else self  # type: ignore[type-var]


@dataclass(eq=False)
class Foreign(Step):
    """The call of a module about which nothing is known."""

    role = "foreign"
    call: Callable[..., Any]


@dataclass(eq=False)
class Upsample(Foreign):
    """The call of an `nn.Upsample` with a skip connection."""

    fields: Fields


def _mean_over_space(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdim=True)


@dataclass(eq=False)
class Mean(Foreign):
    """The mean over space, as a map of one pixel."""

    call: Callable[..., Any] = _mean_over_space


@dataclass(eq=False)
class Add(Step):
    """The sum of two values. That of a layer's own argument is `strict`: it does not broadcast."""

    role = "add"
    strict: bool = False


@dataclass(eq=False)
class Kernel(Step):
    """An op of its own, which can scale and shift its input and add a residual as it reads it."""

    role = "kernel"
    run: Callable[[Tensor, Tensor | None, Tensor | None, Tensor | None], Tensor]


@dataclass(eq=False)
class Activation(Step):
    """A function of each channel or, with `samples`, of that many samples of each field."""

    role = "activation"
    fields: Fields | None  # None takes any channels
    function: str
    samples: int = 0
    after_any_scale: Kernel | None = None  # the same, for a scale that differs within a field


@dataclass(eq=False)
class Pool(Step):
    """Halves each axis, as `Downsample` does."""

    role = "pool"
    fields: Fields | None
    kind: str


class Rest(NamedTuple):
    """What a call of `field_norm_act` does besides its norm."""

    fields: Fields
    residual: Tensor | None
    activation: str
    samples: int
    pool: str

    def run(
        self, x: Tensor, state: Sequence[Tensor | None] = (None,) * 4, eps: float | None = None
    ) -> tuple[Tensor, Tensor]:
        """`state` is the op's weight, bias, mean and variance. Without `eps` it only scales."""
        weight, bias, mean, variance = state
        return ops.field_norm_act(
            *(x, weight, bias, mean, variance, self.residual),
            field=self.fields.name,
            normalize=eps is not None,
            eps=eps or 0.0,
            activation=self.activation,
            samples=self.samples,
            pool=self.pool,
        )


class Norm(Step):
    role = "norm"
    fields: Fields | None

    @property
    def tracks(self) -> bool:
        """Whether running it moves running statistics."""
        return False

    def without_tracking(self) -> Self:
        return self

    def run(self, x: Tensor, rest: Rest) -> Tensor:
        raise NotImplementedError


class Running(NamedTuple):
    """The running statistics of one of torch's batch norms."""

    mean: Tensor
    variance: Tensor
    batches: Tensor
    momentum: float | None

    def update(self, statistics: Tensor, values: int | Tensor) -> None:
        """Take in a batch's mean and biased variance, each of so many `values`."""
        self.batches.add_(1)
        mean, variance = statistics.detach().to(self.mean.dtype)
        freedom = (values - 1).clamp_min(1) if isinstance(values, Tensor) else max(values - 1, 1)
        rate = 1 / self.batches.to(mean) if self.momentum is None else self.momentum
        self.mean.lerp_(mean, rate)
        self.variance.lerp_((variance * (values / freedom)).to(mean.dtype), rate)


@dataclass(eq=False)
class BatchNorm(Norm):
    """One mean, variance, weight and bias a field. Without the first two, it takes the batch's."""

    fields: Fields
    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor | None
    variance: Tensor | None
    eps: float
    running: Running | None

    @classmethod
    def of(cls, fields: Fields, norm: TorchBatchNorm) -> "BatchNorm":
        mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
        if not norm.training:
            return cls(fields, norm.weight, norm.bias, mean, variance, norm.eps, None)
        running = None
        if norm.track_running_stats:
            assert mean is not None and variance is not None and batches is not None
            running = Running(mean, variance, batches, norm.momentum)
        return cls(fields, norm.weight, norm.bias, None, None, norm.eps, running)

    @property
    def state(self) -> tuple[Tensor | None, ...]:
        return self.weight, self.bias, self.mean, self.variance

    @property
    def tracks(self) -> bool:
        return self.running is not None

    def without_tracking(self) -> Self:
        return replace(self, running=None)

    def track(self, x: Tensor, statistics: Tensor) -> None:
        if self.running is not None:
            self.running.update(statistics, x.numel() // x.shape[1] * self.fields.size)

    def run(self, x: Tensor, rest: Rest) -> Tensor:
        y, statistics = Rest(self.fields, *rest[1:]).run(x, self.state, self.eps)
        self.track(x, statistics)
        return y


@dataclass(eq=False)
class ScaleShift(Norm):
    """A norm that comes down to one scale and one shift a channel, which `find` gives for x."""

    fields: Fields | None
    find: Callable[[Tensor], tuple[Tensor, Tensor]]
    by_field: bool = False  # whether each field has one scale, and a shift only of its mean

    def run(self, x: Tensor, rest: Rest) -> Tensor:
        fields = rest.fields if rest.samples else scalars(x)
        scale, shift = self.find(x)
        state = scale[:: fields.size], shift[:: fields.size], None, None
        return Rest(fields, *rest[1:]).run(x, state)[0]


class Window(NamedTuple):
    kernel_size: int | Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: int
    rings: Sequence[float]


@dataclass(eq=False)
class Conv(Step):
    """The arguments of `ops.steerable_conv`."""

    role = "conv"
    source: Fields
    target: Fields
    window: Window
    groups: int
    weight: Tensor
    bias: Tensor | None
    offset: Tensor | None = None  # in place of the bias: a number to add to each channel
    matrices: object = None  # what the chains last made of the weight. The kernel checks them.

    @property
    def options(self) -> tuple[Any, ...]:
        return self.source.name, self.target.name, *self.window

    def run(self, x: Tensor) -> Tensor:
        options: Any = *self.options, self.groups
        return with_offset(ops.steerable_conv(x, self.weight, self.bias, *options), self.offset)


def with_offset(y: Tensor, offset: Tensor | None) -> Tensor:
    return y if offset is None else y + offset.to(y.dtype).view(-1, *[1] * (y.ndim - 2))
