"""Several layers as one call of the C++ kernels, where no gradient is wanted.

The layers describe themselves anew at every call, so nothing can go stale. Only their matrices are
kept, which the kernel checks against the weights. `csrc/chain_plan.h` decides what is fused.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sanain_fast._cache import cached
from sanain_fast._torch_private import is_observed
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.core.dispatch import first_fit
from sanain_fast.ops.field_norm_act import pooled_size
from sanain_fast.ops.native import conv_call
from sanain_fast.ops.native.conv_call import in_3d
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.ops.upsample import Upsample
from sanain_fast.reference._tensors import is_plain, wide
from sanain_fast.reference.field_norm_act import ACTIVATIONS, POOLS, fourier_matrices
from sanain_fast.reference.steerable_conv import expand_bias
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.representation import Pointwise, representation

_ACTIVATIONS = list(ACTIVATIONS)
_THREAD = threading.local()


class Unfit(Exception):
    """A layer must run by itself. If its input is bad, it will then say why."""


class Map(NamedTuple):
    """Stands for a feature map that is yet to be computed."""

    number: int
    channels: int
    size: tuple[int, ...]
    field_size: int = 1  # in channels, as the layer that makes the map groups them

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, *self.size


def takes(x: object) -> bool:
    """Tell whether x is a plain feature map on the CPU, whose ops nothing records or replaces."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or type(x) is not Tensor:
        return False
    if is_observed() or extension.native is None or backends.forced() not in ("auto", "native"):
        return False
    dense = x.is_cpu and x.layout is torch.strided and not (x.is_nested or x.is_neg())
    return dense and x.dtype in extension.STORED and x.ndim in (4, 5) and x.numel() > 0


class _Conv(NamedTuple):
    tables: conv_call.Tables | None  # None if the C++ kernel is not the one to run it
    arguments: tuple[Any, ...] = ()
    channels: int = 0
    size: tuple[int, ...] = ()
    nbytes: int = 500


@cached
def _conv(
    shape: tuple[int, ...], dtype: torch.dtype, weights: tuple[int, ...], forced: str, *rest: Any
) -> _Conv:
    """Check a convolution and choose its route, on stand-ins that take no memory."""
    x = torch.empty((), dtype=dtype, device="cpu").expand(1, *shape)
    spec = SteerableConv(x, x.new_empty(()).expand(weights), None, *rest)
    try:
        spec.check()
        if first_fit(CONV.routes, spec, forced).backend != "native":
            return _Conv(None)
    except (ValueError, RuntimeError):
        return _Conv(None)
    tables = conv_call.whole_layer(spec, False, True, False)
    _, channels, *size = spec.output_shape
    geometry = in_3d(spec.stride, 1), in_3d(spec.padding, 0), spec.basis.dilation, in_3d(size, 1)
    halves = conv_call.pays_to_round(spec.fields_out // spec.groups)
    arguments = tables.native, spec.groups, *geometry, halves
    return _Conv(tables, arguments, channels, tuple(size), 500 + tables.nbytes)


def _memory(like: Tensor, nbytes: int) -> Tensor:
    """Return room for a chain's maps. What is too small to recycle stays with the thread, since
    fresh pages can cost one input as much as its arithmetic."""
    dtype = wide(like.dtype)
    count = nbytes // dtype.itemsize + 1
    if nbytes >= extension.RECYCLED_BYTES or torch.are_deterministic_algorithms_enabled():
        return extension.empty(like, count)
    held: Tensor | None = getattr(_THREAD, "memory", None)
    if held is None or held.dtype is not dtype or len(held) < count:
        held = _THREAD.memory = extension.empty(like, count)
    return held


class _Step(NamedTuple):
    op: str  # which also names a method of the module's `Chain`
    arguments: tuple[Any, ...]
    weight: Tensor | None = None  # a convolution's
    tables: Any = None


class Chain:
    """Takes down what layers would do to x, and then does it."""

    def __init__(self, x: Tensor) -> None:
        self._x, self._steps, self._forced = x, list[_Step](), backends.forced()
        self._dtype = self._conv_dtype = x.dtype
        self._wide = wide(x.dtype)
        if torch.is_autocast_enabled("cpu") and x.dtype != torch.float64:
            self._conv_dtype = torch.get_autocast_dtype("cpu")
        self._last = Map(0, x.shape[1], tuple(x.shape[2:]))

    def extend(self, record: Callable[["Chain", Map], Map]) -> bool:
        """Add the steps that `record` takes from the result so far, unless one is unfit."""
        count, dtype = len(self._steps), self._dtype
        try:
            self._last = record(self, self._last)
        except Unfit:
            del self._steps[count:]
            self._dtype = dtype
            return False
        return True

    def conv(
        self,
        x: Map,
        weight: Tensor,
        bias: Tensor | None,
        basis: Basis,
        stride: Sequence[int],
        padding: Sequence[int],
        groups: int,
    ) -> Map:
        if self._dtype is not self._conv_dtype:  # all of a chain's maps have one type
            if self._steps or self._conv_dtype not in extension.STORED:
                raise Unfit
            self._dtype = self._conv_dtype
        weights, options = weight.shape, (basis, tuple(stride), tuple(padding), groups)
        found = _conv(x.shape, self._dtype, weights, self._forced, *options)
        if found.tables is None:
            raise Unfit
        offset = None
        if bias is not None:
            self._array(bias, weights[:1])
            offset = to_dlpack(expand_bias(bias, basis.target))
        arrays = self._array(weight, weights), offset, conv_call.kept(weight, found.tables)
        arguments = x.number, *found.arguments, *arrays
        step = _Step("steerable_conv", arguments, weight, found.tables)
        return self._add(step, found.channels, found.size, basis.target.size)

    def field_norm_act(
        self,
        x: Map,
        state: Sequence[Tensor | None],
        residual: Map | None,
        field: str,
        eps: float,
        activation: str,
        samples: int,
        pool: str,
    ) -> Map:
        """`state` is the op's weight, bias, mean and variance. The layer has checked the rest."""
        if not eps >= 0 or (residual is not None and residual.shape != x.shape):
            raise Unfit
        kind = representation(field)
        sampling: Sequence[Any] = None, None
        if activation != "none" and kind.pointwise is Pointwise.SAMPLES:
            like = self._x.new_empty((), dtype=self._wide)
            sampling = [to_dlpack(m.contiguous()) for m in fourier_matrices(like, kind, samples)]
        fields = (x.channels // kind.size,)
        arguments = (
            *(x.number, -1 if residual is None else residual.number),
            *(kind.size, kind.pointwise is Pointwise.CHANNELS, float(eps)),
            *(_ACTIVATIONS.index(activation), POOLS.index(pool), *sampling),
            *[None if tensor is None else self._array(tensor, fields) for tensor in state],
        )
        size = x.size if pool == "none" else pooled_size(x.size)
        return self._add(_Step("field_norm_act", arguments), x.channels, size, kind.size)

    def sum(self, x: Map, other: Map) -> Map:
        """Add two maps. The sum takes the fields of x, so that it can join the layer before it."""
        if x.shape != other.shape:
            raise Unfit
        nothing_else = True, 0.0, _ACTIVATIONS.index("none"), POOLS.index("none"), *[None] * 6
        arguments = x.number, other.number, x.field_size, *nothing_else
        return self._add(_Step("field_norm_act", arguments), x.channels, x.size, x.field_size)

    def upsample(self, x: Map, skip: Map) -> Map:
        """In the mode "centred", to the size of `skip`."""
        if x.channels != skip.channels or x.size != pooled_size(skip.size):
            raise Unfit
        grids = Upsample(self._x.new_empty(0, 0, *x.size), None, skip.size, "centred").grids
        arguments = x.number, skip.number, in_3d(skip.size, 1), grids
        return self._add(_Step("upsample", arguments), x.channels, skip.size, x.field_size)

    def run(self) -> Tensor:
        if not self._steps:
            return self._x
        x = self._x.to(self._dtype)
        native = extension.native.Chain(extension.as_stored(x))
        for step in self._steps:
            getattr(native, step.op)(*step.arguments)
            route = "kernel" if step.weight is None else "harmonic"
            backends.count(step.op, "native", f"{route} (native)")
        room = native.plan(torch.get_num_threads())
        memory = _memory(x, room)
        y = extension.empty_map(x, len(x), *self._last.shape)
        convolutions = [(s.weight, s) for s in self._steps if s.weight is not None]
        matrices = native.run(to_dlpack(y), to_dlpack(memory))
        for (weight, step), packed in zip(convolutions, matrices, strict=True):
            if packed is not step.arguments[-1]:
                conv_call.keep(weight, step.tables, packed)
        return y

    def _add(self, step: _Step, channels: int, size: tuple[int, ...], field_size: int) -> Map:
        self._steps.append(step)
        return Map(len(self._steps), channels, size, field_size)

    def _array(self, tensor: Tensor, shape: tuple[int, ...]) -> Any:
        plain = is_plain(tensor) and tensor.is_cpu and tensor.dtype is self._wide
        if not (plain and tensor.shape == shape and tensor.is_contiguous()):
            raise Unfit
        return to_dlpack(tensor)
