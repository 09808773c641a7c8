"""Which steps the C++ kernels can run without the ops, and what kind of map each then makes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sanain_fast._cache import cached
from sanain_fast._torch_private import has_no_memory, has_saved_tensor_hooks, is_observed
from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.steps import Activation, Add, BatchNorm, Conv, Mean, Pool, Step, Upsample
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.core.dispatch import first_fit
from sanain_fast.ops.field_norm_act import pooled_size
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.steerable_conv import SteerableConv, size_and_shape
from sanain_fast.reference._tensors import is_plain, wide

STEPS = Conv, BatchNorm, Add, Activation, Pool, Upsample, Mean  # those that a chain may hold

Kind = tuple[tuple[int, ...], torch.dtype]  # a feature map's shape and type


class Setting(NamedTuple):
    """All that a chain depends on besides its steps and its inputs."""

    backend: str
    autocast: torch.dtype | None
    threads: int
    gradients: bool  # whether autograd is recording


def setting() -> Setting | None:
    """Return None if ops are being recorded or replaced, so that no chain may run."""
    if torch.compiler.is_compiling() or is_observed():
        return None
    if (gradients := torch.is_grad_enabled()) and has_saved_tensor_hooks():
        return None
    if extension.native is None or (backend := backends.forced()) not in ("auto", "native"):
        return None
    autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return Setting(backend, autocast, torch.get_num_threads(), gradients)


def kind_of(x: object) -> Kind | None:
    """Return None unless x is a plain feature map on the CPU."""
    if type(x) is not Tensor or not x.is_cpu or x.layout is not torch.strided or x.is_nested:
        return None
    fits = x.dtype in extension.STORED and x.ndim in (4, 5) and x.numel() > 0 and not x.is_neg()
    return (x.shape, x.dtype) if fits and not has_no_memory(x) else None


def takes(x: object) -> bool:
    return setting() is not None and kind_of(x) is not None


def result_kind(step: Step, inputs: Sequence[Kind], setting: Setting) -> Kind | None:
    """Return what a step would make in a chain, or None if it must run eagerly. If its input is
    bad, the op will then say why."""
    (shape, dtype), *second = inputs
    if isinstance(step, Conv):
        dtype = dtype if dtype == torch.float64 else setting.autocast or dtype
        spec = native_conv(step, (shape, dtype), setting)
        return None if spec is None else (spec.output_shape, dtype)
    if isinstance(step, Add):
        return (shape, dtype) if second == [(shape, dtype)] else None
    if isinstance(step, Mean):
        return (*shape[:2], *[1] * (len(shape) - 2)), dtype
    if not isinstance(step, BatchNorm | Activation | Pool | Upsample):
        return None
    if (fields := step.fields) and (fields.channels, fields.ndim) != (shape[1], len(shape) - 2):
        return None
    if isinstance(step, Upsample):
        ((wanted, skip_type),) = second
        fits = skip_type == dtype and shape == (*wanted[:2], *pooled_size(wanted[2:]))
        return (wanted, dtype) if fits else None
    if isinstance(step, Pool):
        return (*shape[:2], *pooled_size(shape[2:])), dtype
    if isinstance(step, BatchNorm):
        fixed = step.mean is not None and step.variance is not None
        if not (fixed or (setting.gradients and step.mean is step.variance)) or not step.eps >= 0:
            return None
        count, running = (shape[1] // step.fields.size,), step.running or (None, None, None)
        if not all(_is_array(tensor, count, wide(dtype)) for tensor in (*step.state, *running[:2])):
            return None
        if not _is_array(running[2], (), torch.int64):
            return None
    return shape, dtype


def _is_array(tensor: Tensor | None, shape: Sequence[int], dtype: torch.dtype) -> bool:
    """Tell whether the kernels can read a parameter where it lies."""
    if tensor is None:
        return True
    plain = is_plain(tensor) and tensor.is_cpu and tensor.dtype is dtype
    return plain and tensor.shape == shape and tensor.is_contiguous()


def native_conv(conv: Conv, kind: Kind, setting: Setting) -> SteerableConv | None:
    """Return a convolution's call on stand-ins, if it is valid and the C++ kernel would run it."""
    weights, dtype = conv.weight.shape, kind[1]
    arrays = (
        (conv.weight, weights),
        (conv.bias, weights[:1]),
        (conv.offset, (conv.target.channels,)),
    )
    if dtype not in extension.STORED or not all(_is_array(t, s, wide(dtype)) for t, s in arrays):
        return None
    return conv_spec(conv, weights, kind, setting)


def conv_spec(
    conv: Conv, weights: tuple[int, ...], kind: Kind, setting: Setting
) -> SteerableConv | None:
    """The same from the shape of its weights, without a look at its tensors."""
    kernel_size, stride, padding, dilation, rings = conv.window
    size, shape = size_and_shape(kernel_size)
    geometry = size, tuple(stride), tuple(padding), dilation, tuple(rings)
    options = conv.source.name, conv.target.name, *geometry, conv.groups, tuple(shape)
    return _checked(kind, weights, setting.backend, options).spec


class _Checked(NamedTuple):
    spec: SteerableConv | None
    nbytes: int = 500


@cached
def _checked(
    kind: Kind, weights: tuple[int, ...], backend: str, options: tuple[object, ...]
) -> _Checked:
    one = torch.empty((), dtype=kind[1], device="cpu")
    try:
        spec = SteerableConv.parse(one.expand(kind[0]), one.expand(weights), None, *options)
        spec.check()
        native = first_fit(CONV.routes, spec, backend).backend == "native"
    except (ValueError, RuntimeError):
        return _Checked(None)
    return _Checked(spec, 500 + spec.basis.nbytes) if native else _Checked(None)


class Span(NamedTuple):
    """Nodes that one chain runs."""

    nodes: range
    inputs: list[int]
    results: list[int]
    kinds: Mapping[int, Kind]  # of all those


def _is_as_fast_in_torch(step: Step | None, setting: Setting) -> bool:
    """torch also takes any layout, and its activations keep no second map for their gradient."""
    plain_activation = isinstance(step, Activation) and step.fields is None
    return isinstance(step, Add | Mean) or (plain_activation and setting.gradients)


def longest(
    graph: Graph,
    start: int,
    given: Mapping[int, Kind | None],
    last_read: Sequence[int],
    setting: Setting,
) -> Span | None:
    """Return the longest chain that begins with the node `start`, given the values so far."""
    kinds = {number: kind for number, kind in given.items() if kind is not None}
    stop = start
    for step, read in graph.nodes[start:]:
        if step is None or not all(number in kinds for number in read):
            break
        if (kind := result_kind(step, [kinds[number] for number in read], setting)) is None:
            break
        shape, dtype = kinds.get(start, kind)
        if (kind[0][0], kind[1]) != (shape[0], dtype):  # all its maps have one batch and type
            break
        kinds[stop] = kind
        stop += 1
    if all(_is_as_fast_in_torch(node.step, setting) for node in graph.nodes[start:stop]):
        return None
    nodes = range(start, stop)
    inputs = sorted({number for at in nodes for number in graph.nodes[at].inputs if number < start})
    return Span(nodes, inputs, [number for number in nodes if last_read[number] >= stop], kinds)
