"""Records the kernels' calls of a training chain's forward pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from sanain_fast.fusion import kernel_options
from sanain_fast.fusion.blueprint import RUNNING, Blueprint
from sanain_fast.fusion.joins import Call, Fieldwise, all_calls
from sanain_fast.fusion.kinds import conv_spec
from sanain_fast.fusion.steps import Conv, Mean, Step, Upsample
from sanain_fast.ops.native import conv_call
from sanain_fast.ops.native.program import Buffer, KernelCall
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.reference._tensors import wide

Named = dict[str, Buffer | None]


class Done(NamedTuple):
    """A call of the forward pass, with what its backward pass needs to know."""

    call: Call
    arrays: Named  # by the names that `conv_call.arguments` reads, and "to_samples", "from_samples"
    batch_statistics: bool
    spec: SteerableConv | None  # of its convolution


class Recorder:
    """What both passes share."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.calls: list[KernelCall] = []
        self.constants: dict[Buffer, Tensor] = {}
        self._dtype, self._threads = blueprint.kinds[0][1], blueprint.setting.threads

    def _numbers(self, *shape: int) -> Buffer:
        return Buffer(shape, wide(self._dtype))

    def _constant(self, tensor: Tensor) -> Buffer:
        buffer = Buffer(tensor.shape, tensor.dtype)
        self.constants[buffer] = tensor
        return buffer

    def _call(self, function: str, *arguments: object) -> None:
        self.calls.append(KernelCall(function, arguments))

    def _conv_run(self, run: conv_call.Run, arrays: Named, options: conv_call.Options) -> None:
        weight = arrays[run.weight]
        assert weight is not None
        arguments = conv_call.arguments(run, arrays, options, weight.shape)
        self._call("conv", *arguments, False, None, self._threads)

    def _field_norm_act(
        self, steps: Fieldwise, arrays: Named, batch_statistics: bool = False, summed: bool = False
    ) -> None:
        """It runs forward into "y" or, given "x_grad", backward from the gradient in "y"."""
        names = (
            *("x", "residual", "y", "x_grad", "residual_grad", "x_grad_so_far"),
            *("gain", "shift", "mean", "variance", "to_samples", "from_samples"),
            *("gain_grad", "shift_grad"),
        )
        self._call(
            "field_norm_act",
            *(*kernel_options.field_of(steps), batch_statistics, summed),
            *(*kernel_options.eps_and_function(steps), kernel_options.pool_of(steps)),
            *(*map(arrays.get, names), self._threads),
        )

    def _upsample(self, maps: Sequence[Buffer | None], sizes: Sequence[Buffer], back: bool) -> None:
        grids = kernel_options.grids(*(each.shape[2:] for each in sizes))
        self._call("upsample", *maps, grids, False, back, self._threads)


class ForwardPass(Recorder):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.blueprint = blueprint
        self.maps = [Buffer(*kind) for kind in blueprint.kinds]
        self.operands = [Buffer(each.shape, each.dtype) for each in blueprint.operands]
        self.running = [Buffer(each.shape, each.dtype) for each in blueprint.running]
        self.done: list[Done] = []

        graph = blueprint.graph()
        self._own: dict[Step | None, dict[str, Buffer]] = {step: {} for step, _ in graph.nodes}
        described = (*blueprint.operands, *blueprint.running)
        for operand, buffer in zip(described, (*self.operands, *self.running), strict=True):
            self._own[graph.nodes[operand.node].step][operand.name] = buffer
        self._momenta = iter(blueprint.momenta)
        self._statistics: dict[tuple[int, int, bool], Named] = {}  # by the value and `field_of`

        self._planned = [*all_calls("training", graph, range(graph.inputs, len(graph.nodes)), {})]
        for call in self._planned:
            self._record(call)

    def _takes_statistics(self, call: Call) -> bool:
        return call.before.norm is not None and "mean" not in self._own[call.before.norm]

    def _record(self, call: Call) -> None:
        x, *second = (self.maps[number] for number in call.inputs)
        norm, y = self._own[call.before.norm], self.maps[call.stop - 1]
        arrays: Named = {"x": x, "residual": second[0] if second else None}
        arrays |= {"gain": norm.get("weight"), "shift": norm.get("bias")}
        arrays |= {"mean": norm.get("mean"), "variance": norm.get("variance")}
        matrices = map(self._constant, kernel_options.sampling(call.before, self._dtype))
        arrays |= zip(("to_samples", "from_samples"), matrices, strict=False)

        batch_statistics, field = self._takes_statistics(call), kernel_options.field_of(call.before)
        lacking = batch_statistics and (call.inputs[0], *field) not in self._statistics
        if batch_statistics:
            arrays |= self._statistics_of(call.inputs[0], *field)
        spec = None
        if isinstance(call.main, Conv):
            if lacking:
                self._field_norm_act(call.before, arrays | {"residual": None}, True)
            spec = self._conv(call, call.main, arrays)
        elif isinstance(call.main, Upsample):
            self._upsample([x, *second, y], [x, y], False)
        elif isinstance(call.main, Mean):
            self._call("plane_means", x, y, False, self._threads)
        else:
            self._field_norm_act(call.before, arrays | {"y": y}, lacking)
        if RUNNING[0] in norm:
            values = math.prod(x.shape) // x.shape[1] * field[0]
            moved = arrays["mean"], arrays["variance"], *(norm[name] for name in RUNNING)
            self._call("track", *moved, next(self._momenta), values)
        self.done.append(Done(call, arrays, batch_statistics, spec))

    def _statistics_of(self, value: int, size: int, shift_all: bool) -> Named:
        fields = self.maps[value].shape[1] // size
        fresh: Named = {"mean": self._numbers(fields), "variance": self._numbers(fields)}
        return self._statistics.setdefault((value, size, shift_all), fresh)

    def _conv(self, call: Call, conv: Conv, arrays: Named) -> SteerableConv:
        own, made = self._own[conv], call.stop - 1
        arrays |= own
        kind, setting = self.blueprint.kinds[call.inputs[0]], self.blueprint.setting
        spec = conv_spec(conv, tuple(own["weight"].shape), kind, setting)
        assert spec is not None
        further: Named = {"y": self.maps[made]}
        if "bias" in own:
            further["offset"] = self._numbers(conv.target.channels)
            direction = spec.basis.target.invariant.astype(float).tolist()
            self._call("spread_over_fields", own["bias"], further["offset"], direction, False)
        shift_all = True
        for later in self._planned:  # it takes the statistics for a norm that reads its result
            if later.inputs[0] == made and self._takes_statistics(later):
                size, shift_all = kernel_options.field_of(later.before)
                if size == conv.target.size:
                    found = self._statistics_of(made, size, shift_all)
                    further |= {"y_mean": found["mean"], "y_variance": found["variance"]}
                    break
        options = conv_call.Options(*kernel_options.eps_and_function(call.before), shift_all)
        self._conv_run(conv_call.forward_run(spec), arrays | further, options)
        return spec
