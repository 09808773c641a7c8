"""The executor that makes many calls as one of the C++ kernels, where no gradient is wanted.

The maps between the calls are never tensors. `csrc/chain_placement.h` places them.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sanain_fast._cache import cached
from sanain_fast._torch_private import is_observed
from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.joins import Call, Fieldwise, next_call
from sanain_fast.fusion.steps import Activation, Add, BatchNorm, Conv, Pool, Step, Upsample
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.core.dispatch import first_fit
from sanain_fast.ops.field_norm_act import pooled_size
from sanain_fast.ops.native import conv_call
from sanain_fast.ops.native.conv_call import in_3d
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.steerable_conv import SteerableConv, size_and_shape
from sanain_fast.ops.upsample import Upsample as UpsampleSpec
from sanain_fast.reference._scale_shift import numbered
from sanain_fast.reference._tensors import is_plain, wide
from sanain_fast.reference.field_norm_act import POOLS, fourier_matrices
from sanain_fast.steerable.representation import Pointwise, representation

STEPS = Conv, BatchNorm, Add, Activation, Pool, Upsample  # those that a chain may hold
_THREAD = threading.local()

Kind = tuple[tuple[int, ...], torch.dtype]  # a feature map's shape and type


class Setting(NamedTuple):
    """All that a chain depends on besides its steps and its inputs."""

    backend: str
    autocast: torch.dtype | None
    threads: int


def setting() -> Setting | None:
    """Return None if ops are being recorded or replaced, so that no chain may run."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or is_observed():
        return None
    if extension.native is None or (backend := backends.forced()) not in ("auto", "native"):
        return None
    autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return Setting(backend, autocast, torch.get_num_threads())


def kind_of(x: object) -> Kind | None:
    """Return None unless x is a plain feature map on the CPU."""
    if type(x) is not Tensor or not x.is_cpu or x.layout is not torch.strided or x.is_nested:
        return None
    fits = x.dtype in extension.STORED and x.ndim in (4, 5) and x.numel() > 0 and not x.is_neg()
    return (x.shape, x.dtype) if fits else None


def takes(x: object) -> bool:
    return setting() is not None and kind_of(x) is not None


def result_kind(step: Step, inputs: Sequence[Kind], setting: Setting) -> Kind | None:
    """Return what a step would make in a chain, or None if it must run eagerly. If its input is
    bad, the op will then say why."""
    (shape, dtype), *second = inputs
    if isinstance(step, Conv):
        dtype = dtype if dtype == torch.float64 else setting.autocast or dtype
        spec = _native_conv(step, (shape, dtype), setting)
        return None if spec is None else (spec.output_shape, dtype)
    if isinstance(step, Add):
        return (shape, dtype) if second == [(shape, dtype)] else None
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
        count = (shape[1] // step.fields.size,)
        fixed = step.mean is not None and step.variance is not None and step.eps >= 0
        if not fixed or not all(_is_array(tensor, count, dtype) for tensor in step.state):
            return None
    return shape, dtype


def _is_array(tensor: Tensor | None, shape: Sequence[int], dtype: torch.dtype) -> bool:
    """Tell whether the kernels can read a parameter where it lies, for maps of this type."""
    if tensor is None:
        return True
    plain = is_plain(tensor) and tensor.is_cpu and tensor.dtype is wide(dtype)
    return plain and tensor.shape == shape and tensor.is_contiguous()


def _native_conv(conv: Conv, kind: Kind, setting: Setting) -> SteerableConv | None:
    """Return a convolution's call on stand-ins, if it is valid and the C++ kernel would run it."""
    weights, dtype = conv.weight.shape, kind[1]
    arrays = (
        (conv.weight, weights),
        (conv.bias, weights[:1]),
        (conv.offset, (conv.target.channels,)),
    )
    if dtype not in extension.STORED or not all(_is_array(t, s, dtype) for t, s in arrays):
        return None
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


def longest(
    graph: Graph,
    start: int,
    given: Mapping[int, Kind | None],
    last_read: Sequence[int],
    setting: Setting,
) -> "Chain | None":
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
    if all(isinstance(node.step, Add) for node in graph.nodes[start:stop]):
        return None  # torch adds as fast, in any layout
    results = [number for number in range(start, stop) if last_read[number] >= stop]
    return Chain(graph, range(start, stop), kinds, results, setting)


class Chain:
    def __init__(
        self,
        graph: Graph,
        nodes: range,
        kinds: Mapping[int, Kind],
        results: Sequence[int],
        setting: Setting,
    ) -> None:
        self.stop, self._kinds, self._setting, self._results = nodes.stop, kinds, setting, results
        (batch, *_), self._dtype = kinds[nodes.start]
        self._like = torch.empty(batch, 0, 0, dtype=self._dtype, device="cpu")
        self._native = extension.native.Chain(to_dlpack(self._like))
        self._ops: list[str] = []
        self._convs: list[Conv] = []
        self._tables: list[conv_call.Tables] = []  # which the module refers to
        self._tensors: list[Tensor] = []  # the layers' own, and for each an alias of its memory
        self._aliases: list[Tensor] = []

        read = {number for at in nodes for number in graph.nodes[at].inputs}
        self._inputs = sorted(read.difference(nodes))
        maps = {n: self._native.input(kinds[n][0][1], self._extent(n)) for n in self._inputs}
        sizes = {number: shape[2:] for number, (shape, _) in kinds.items()}
        at = nodes.start
        while at < nodes.stop:
            call = next_call("chain", graph, at, nodes.stop, sizes)
            x, second = [*(maps[number] for number in call.inputs), -1][:2]
            at = call.stop
            maps[at - 1] = self._add(call, x, second)
        self._nbytes = self._native.place([maps[number] for number in results], setting.threads)
        self._addresses = [*map(Tensor.data_ptr, self._tensors)]

    def is_current(self) -> bool:
        """Tell whether each tensor still has the memory that the kernels read. `module.to` and an
        assignment to `.data` give it another."""
        if [*map(Tensor.data_ptr, self._tensors)] != self._addresses:
            return False
        return all(map(Tensor.is_set_to, self._tensors, self._aliases))

    def run(self, values: dict[int, Any]) -> None:
        """Read its inputs from `values`, and put its results there."""
        tensors = [values[number].to(self._dtype).contiguous() for number in self._inputs]
        for number in self._results:
            values[number] = extension.empty_map(self._like, *self._kinds[number][0])
            tensors.append(values[number])
        memory = _memory(self._like, self._nbytes)
        kept = [conv.matrices for conv in self._convs]
        kept = self._native.run([*map(to_dlpack, tensors)], to_dlpack(memory), kept)
        for conv, matrices in zip(self._convs, kept, strict=True):
            conv.matrices = matrices
        if backends.is_counting():
            for op in self._ops:
                route = "harmonic" if op == "steerable_conv" else "kernel"
                backends.count(op, "native", f"{route} (native)")

    def _extent(self, number: int) -> list[int]:
        return in_3d(self._kinds[number][0][2:], 1)

    def _add(self, call: Call, x: int, second: int) -> int:
        """Give a call to the module, with the numbers of its maps there. Return its result's."""
        if isinstance(call.main, Conv):
            op, arguments = "steerable_conv", self._conv(call, call.main)
        elif isinstance(call.main, Upsample):
            small, large = (self._kinds[number][0][2:] for number in call.inputs)
            grids = UpsampleSpec(self._like.new_empty(0, 0, *small), None, large, "centred").grids
            op, arguments = "upsample", (in_3d(large, 1), grids)
        else:
            op, arguments = "field_norm_act", self._fieldwise(call.before)
        self._ops.append(op)
        return getattr(self._native, op)(x, second, *arguments)

    def _conv(self, call: Call, conv: Conv) -> tuple[object, ...]:
        spec = _native_conv(conv, (self._kinds[call.inputs[0]][0], self._dtype), self._setting)
        assert spec is not None
        self._convs.append(conv)
        self._tables.append(tables := conv_call.whole_layer(spec, False, True, False))
        strides = in_3d(spec.stride, 1), in_3d(spec.padding, 0), spec.basis.dilation
        size = in_3d(spec.output_shape[2:], 1)
        rounds = conv_call.pays_to_round(spec.fields_out // spec.groups)
        direction = spec.basis.target.invariant.astype(float).tolist()
        bias = (conv.offset, []) if conv.bias is None else (conv.bias, direction)
        tensors = self._array(conv.weight), self._array(bias[0]), bias[1]
        return (
            *(tables.native, spec.groups, *strides, size, rounds, *tensors),
            *(self._norm_and_activation(call.before), self._norm_and_activation(call.after)),
            _pool_number(call.after),
        )

    def _fieldwise(self, steps: Fieldwise) -> tuple[object, ...]:
        norm, _, activation, _ = steps
        sampled = activation is not None and activation.samples > 0
        size, permutes, sampling = 1, True, [None, None]
        if norm is not None or sampled:
            fields = steps.fields()[0]
            size, permutes, field = fields.size, fields.permutes, representation(fields.name)
            if activation is not None and sampled and field.pointwise is Pointwise.SAMPLES:
                like = self._like.to(wide(self._dtype))
                matrices = fourier_matrices(like, field, activation.samples)
                sampling = [to_dlpack(matrix.contiguous()) for matrix in matrices]
        return size, permutes, self._norm_and_activation(steps), *sampling, _pool_number(steps)

    def _norm_and_activation(self, steps: Fieldwise) -> tuple[object, ...]:
        norm, _, activation, _ = steps
        function = numbered("none" if activation is None else activation.function)
        if isinstance(norm, BatchNorm):
            return *map(self._array, norm.state), float(norm.eps), function
        return None, None, None, None, 0.0, function

    def _array(self, tensor: Tensor | None) -> object:
        if tensor is None:
            return None
        self._tensors.append(tensor)
        self._aliases.append(tensor.data)
        return to_dlpack(self._aliases[-1])


def _pool_number(steps: Fieldwise) -> int:
    return POOLS.index("none" if steps.pool is None else steps.pool.kind)


def _memory(like: Tensor, nbytes: int) -> Tensor:
    """Return room for a chain's maps. What is too small for the recycler stays with the thread,
    since fresh pages can cost one input as much as its arithmetic."""
    dtype = torch.float64 if like.dtype is torch.float64 else torch.float32
    count = nbytes // dtype.itemsize + 1
    if nbytes >= extension.RECYCLED_BYTES or torch.are_deterministic_algorithms_enabled():
        return extension.empty(like, count)
    held: Tensor | None = getattr(_THREAD, "memory", None)
    if held is None or held.dtype is not dtype or len(held) < count:
        held = _THREAD.memory = extension.empty(like, count)
    return held
