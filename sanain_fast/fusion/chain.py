"""The executor that makes many calls as one of the C++ kernels, where no gradient is wanted.

The maps between the calls are never tensors. `csrc/chain_placement.h` places them.
"""

import threading
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sanain_fast.fusion import kernel_options
from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.joins import Call, Fieldwise, all_calls
from sanain_fast.fusion.kinds import Setting, Span, native_conv
from sanain_fast.fusion.steps import BatchNorm, Conv, Mean, Upsample
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.native import conv_call
from sanain_fast.ops.native.conv_call import in_3d

_THREAD = threading.local()


class Chain:
    def __init__(self, graph: Graph, span: Span, setting: Setting) -> None:
        nodes, self._inputs, self._results, kinds = span
        self.stop, self._kinds, self._setting = nodes.stop, kinds, setting
        (batch, *_), self._dtype = kinds[nodes.start]
        self._like = torch.empty(batch, 0, 0, dtype=self._dtype, device="cpu")
        self._native = extension.native.Chain(to_dlpack(self._like))
        self._ops: list[str] = []
        self._convs: list[Conv] = []
        self._tables: list[conv_call.Tables] = []  # which the module refers to
        self._tensors: list[Tensor] = []  # the layers' own, and for each an alias of its memory
        self._aliases: list[Tensor] = []

        maps = {n: self._native.input(kinds[n][0][1], self._extent(n)) for n in self._inputs}
        sizes = {number: shape[2:] for number, (shape, _) in kinds.items()}
        for call in all_calls("chain", graph, nodes, sizes):
            x, second = [*(maps[number] for number in call.inputs), -1][:2]
            maps[call.stop - 1] = self._add(call, x, second)
        self._nbytes = self._native.place(
            [maps[number] for number in span.results], setting.threads
        )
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
                kernel_options.count(op)

    def _extent(self, number: int) -> list[int]:
        return in_3d(self._kinds[number][0][2:], 1)

    def _add(self, call: Call, x: int, second: int) -> int:
        """Give a call to the module, with the numbers of its maps there. Return its result's."""
        if isinstance(call.main, Mean):  # which is no op of ours
            return self._native.plane_means(x)
        if isinstance(call.main, Conv):
            op, arguments = "steerable_conv", self._conv(call, call.main)
        elif isinstance(call.main, Upsample):
            small, large = (self._kinds[number][0][2:] for number in call.inputs)
            op, arguments = "upsample", (in_3d(large, 1), kernel_options.grids(small, large))
        else:
            op, arguments = "field_norm_act", self._fieldwise(call.before)
        self._ops.append(op)
        return getattr(self._native, op)(x, second, *arguments)

    def _conv(self, call: Call, conv: Conv) -> tuple[object, ...]:
        spec = native_conv(conv, (self._kinds[call.inputs[0]][0], self._dtype), self._setting)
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
            kernel_options.pool_of(call.after),
        )

    def _fieldwise(self, steps: Fieldwise) -> tuple[object, ...]:
        size, permutes = kernel_options.field_of(steps)
        matrices = kernel_options.sampling(steps, self._dtype)
        sampling = [*map(to_dlpack, matrices)] or [None, None]
        norm, pool = self._norm_and_activation(steps), kernel_options.pool_of(steps)
        return size, permutes, norm, *sampling, pool

    def _norm_and_activation(self, steps: Fieldwise) -> tuple[object, ...]:
        state = steps.norm.state if isinstance(steps.norm, BatchNorm) else [None] * 4
        return *map(self._array, state), *kernel_options.eps_and_function(steps)

    def _array(self, tensor: Tensor | None) -> object:
        if tensor is None:
            return None
        self._tensors.append(tensor)
        self._aliases.append(tensor.data)
        return to_dlpack(self._aliases[-1])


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
