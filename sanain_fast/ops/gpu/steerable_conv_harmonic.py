"""The harmonic `steerable_conv` on Triton: tile sizes, constant tables and launches."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sanain_fast._cache import cached
from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import steerable_conv_registers as registers
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.steerable_conv_filter import contract, expand
from sanain_fast.ops.gpu.steerable_conv_plan import DEPTH, Plan, plan_for, power_of_two
from sanain_fast.ops.gpu.window import Window, windows
from sanain_fast.ops.steerable_conv import OP, SteerableConv, irregular
from sanain_fast.reference._tensors import outlasting_graphs, wide
from sanain_fast.reference.steerable_conv import bias_gradient
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array

_MAX_FIELD_SIZE = 32
_QUAD = 4
_PROGRAMS = 528  # how many share a weight gradient: fixed, so that its sums keep their order


@dataclass(frozen=True)
class _Setup:
    """What a basis needs on one device, at one precision."""

    plan: Plan
    tables: dict[str, Tensor]
    shared: dict[str, Any]  # the constants of both large kernels

    @property
    def nbytes(self) -> int:
        return self.plan.nbytes + sum(table.nbytes for table in self.tables.values())


def _bits(dtype: torch.dtype) -> int:
    """How much room an operand takes. Exact float32 is split in two, and so counts double."""
    return 64 if support.dot_precision(dtype) == "tf32x3" else 8 * dtype.itemsize


def _multiplies(plan: Plan, fields_out: int, outputs: int) -> int:
    """For one pixel and input field, in tiles of `outputs` fields. Padding counts."""
    return -(-fields_out // outputs) * (plan.filters.size + outputs * plan.expansion[0].size)


def _tiles(plan: Plan, bits: int, fields_out: int) -> tuple[dict[str, int], dict[str, int]]:
    """Return the launch options of the convolution and of its weight gradient.

    Of the tiles that keep the sums of products and of rows in registers, and the operands within
    99 KiB of shared memory, it takes the one that wastes least.
    """
    most = 32 if plan.products <= 2 else 16 if bits == 16 else 8  # for one team
    most = min(most, 16) if bits == 64 else most
    choices = [2 * most] * (plan.lanes == 4 and bits == 16) + [most, min(most, 16)]
    outputs = min(choices, key=lambda each: _multiplies(plan, fields_out, each))
    doubled = outputs > most
    teams = 2 if doubled or (plan.lanes == 4 and plan.rows >= 16 and outputs == 32) else 1
    warps = min(teams * plan.lanes, 8)
    shared = {"OUTPUTS": outputs, "TEAMS": teams, "num_warps": warps, **support.LAUNCH}

    fields = max(_QUAD, DEPTH // plan.rows)
    columns, depth = outputs * plan.products, fields * plan.rows

    def fits(pixels: int) -> bool:
        sums = plan.lanes * pixels * (columns + depth) // (32 * warps)
        operands = plan.lanes * depth * (teams * pixels + columns) * bits // 8
        return plan.products > 1 and sums * bits <= 160 * 16 and operands <= 96 * 1024

    pixels = next(filter(fits, (64, 32)), 16)
    stages = 1 if bits == 64 else 3
    large_stage = 2 * DEPTH < plan.terms <= 3 * DEPTH or bits == 32  # as a 3×3 filter's whole turn
    forward = {"PIXELS": pixels, "FIELDS": fields, "num_stages": min(stages, 3 - large_stage)}
    fields = max(fields, (32 * teams if bits == 16 else 16) // plan.rows)
    return shared | forward, shared | {"PIXELS": 16, "FIELDS": fields, "num_stages": stages}


def _bundled(matrix: Array, bundle: int) -> Array:
    """Repeat [channel, column] for a bundle of fields, and pad its rows to a tile's width."""
    blocks = np.kron(np.eye(bundle), matrix)
    return np.pad(blocks, [(0, max(DEPTH, power_of_two(len(blocks))) - len(blocks)), (0, 0)])


@cached
def _setup(
    basis: Basis, direct: bool, dtype: torch.dtype, device: torch.device, precision: str
) -> _Setup:
    plan = plan_for(basis, direct)
    size_in, size_out = basis.source.size, basis.target.size
    bundle_in = min(_QUAD, max(1, DEPTH // power_of_two(size_in)))
    bundle_out = max(1, DEPTH // min(power_of_two(size_out), plan.lanes * plan.products))

    analysis = plan.analysis.reshape(size_in, -1)
    spare = max(8, power_of_two(analysis.shape[1])) - analysis.shape[1]
    filters = plan.filters.reshape(plan.steps * plan.terms, -1)
    synthesis = _bundled(plan.synthesis.reshape(-1, size_out).T, bundle_out)
    synthesis = synthesis.reshape(len(synthesis), bundle_out, plan.lanes, -1).swapaxes(1, 2)
    synthesis = synthesis.reshape(len(synthesis), -1)  # [channel, (lane, field, product)]
    operands = {
        "analysis": _bundled(np.pad(analysis, [(0, 0), (0, spare)]), 1),
        "filters": _bundled(filters, bundle_in) if direct else filters,
        "synthesis": synthesis.T,
        "transposed_synthesis": synthesis,
    }

    def resident(table: Array, dtype: torch.dtype) -> Tensor:
        return torch.tensor(np.ascontiguousarray(table), dtype=dtype).to(device)

    tables = {name: resident(table, dtype) for name, table in operands.items()}
    if precision == "tf32" and not support.interpreting():
        for table in tables.values():  # round to nearest, where tensor cores would cut short
            table.view(torch.int32).add_(0x1000).bitwise_and_(~0x1FFF)
    tables["expansion"] = resident(plan.expansion.reshape(len(basis), -1), wide(dtype))
    tables["invariant"] = resident(plan.synthesis @ basis.target.invariant, wide(dtype))

    language = support.kernels("steerable_conv").tl
    shared = dict(
        TERMS=0 if direct else plan.terms,
        STEPS=plan.steps,
        SIZE_IN=size_in,
        SIZE_OUT=size_out,
        BUNDLE_IN=bundle_in,
        BUNDLE_OUT=bundle_out,
        LANES=plan.lanes,
        PRODUCTS=plan.products,
        ROWS=plan.rows,
        WIDE=language.float64 if dtype == torch.float64 else language.float32,
        PRECISION=precision,
    )
    return _Setup(plan, tables, shared)


class _Convolution:
    """An input made ready for the kernels that filter it."""

    def __init__(self, x: Tensor, basis: Basis, window: Window, fields_out: int) -> None:
        pointwise = not any(window.shift) and max(*window.spread, *window.stride) == 1
        direct = pointwise and basis.kernel_size == 1
        setup = _setup(basis, direct, x.dtype, x.device, support.dot_precision(x.dtype))
        self.setup = outlasting_graphs(x, setup)
        self.kernels = support.kernels("steerable_conv")
        self.x = support.channels_last(x)
        self.shape = (x.shape[0], fields_out * basis.target.size, *window.output)
        self.pixels = x.shape[0] * prod(window.output)
        self.fields_in, self.fields_out = x.shape[1] // basis.source.size, fields_out

        plan = self.setup.plan
        *source, slab = (self.x, None, None, 0) if direct else self._analyse(basis, window)
        counts = (self.pixels, self.fields_in, fields_out, slab)
        self.inputs = (*source, self.setup.tables["filters"], *counts)
        self.tiles = _tiles(plan, _bits(x.dtype), fields_out)

    def _matrix_shape(self, tile: dict[str, int]) -> tuple[int, ...]:
        plan, chunk = self.setup.plan, tile["FIELDS"]
        outer = plan.steps * plan.lanes * plan.products
        return -(-self.fields_in // chunk), self.fields_out, outer, chunk, plan.rows

    def _analyse(self, basis: Basis, window: Window) -> tuple[Tensor, Tensor, Tensor, int]:
        """Return the spectrum, its two tables of offsets, and the size of one step in it."""
        x, plan, table = self.x, self.setup.plan, self.setup.tables["analysis"]
        padded, in_step = window.padded(basis.span), plan.analysis.shape[2]
        plane, quads = x.shape[0] * prod(padded), -(-self.fields_in // _QUAD)
        spectrum = x.new_empty(quads, plan.steps * in_step, plane, _QUAD)
        corners = x.new_empty(self.pixels, dtype=torch.int32)
        taps = x.new_empty(plan.terms, dtype=torch.int64)

        def in_3d(values: Sequence[int], flat: int = 1) -> list[int]:
            return [*[flat] * (3 - basis.ndim), *values]

        self.kernels.analyse[(-(-plane // 64) * quads,)](
            *(x, table, spectrum, corners, taps, x.shape[0], self.fields_in),
            *(plan.steps * in_step, in_step, plan.terms, basis.dilation),
            *(*in_3d(x.shape[2:]), *in_3d(window.output), *in_3d(padded), *in_3d(window.shift, 0)),
            *(*in_3d(window.spread), *in_3d(window.stride), *in_3d(basis.stencils.shape[1:])),
            SIZE=basis.source.size,
            COMPONENTS=table.shape[1],
            PIXELS=64,
            PRECISION=self.setup.shared["PRECISION"],
            num_warps=8,
            **support.LAUNCH,
        )
        return spectrum, corners, taps, in_step * plane

    def output(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        tables, shared, tile = self.setup.tables, self.setup.shared, self.tiles[0]
        matrices = self.x.new_empty(self._matrix_shape(tile))
        expand(weight, tables["expansion"], matrices, shared["PRECISION"])
        y = support.empty_channels_last(self.x, self.shape)
        programs = -(-self.pixels // tile["PIXELS"]) * -(-self.fields_out // tile["OUTPUTS"])
        self.kernels.convolve[(programs,)](
            *(*self.inputs, matrices, None if bias is None else bias.contiguous()),
            *(tables["invariant"], tables["synthesis"], y),
            **shared,
            **tile,
        )
        return y

    def weight_gradient(self, grad: Tensor) -> Tensor:
        tables, tile = self.setup.tables, self.tiles[1]
        tiles = -(-self.fields_in // tile["FIELDS"]) * -(-self.fields_out // tile["OUTPUTS"])
        tiles *= self.setup.plan.steps
        span = 128 * max(1, -(-self.pixels // (128 * max(1, _PROGRAMS // tiles))))
        parts = -(-self.pixels // span)
        shares = tables["expansion"].new_empty(parts, *self._matrix_shape(tile))
        self.kernels.weight_gradient[(parts * tiles,)](
            *(*self.inputs, grad, tables["transposed_synthesis"], shares, span),
            **self.setup.shared,
            **tile,
        )
        total = shares[0] if parts == 1 else shares.sum(0)
        return contract(total, tables["expansion"], self.fields_in)


def _limits(spec: SteerableConv) -> str | None:
    if max(spec.basis.source.size, spec.basis.target.size) > _MAX_FIELD_SIZE:
        return f"it keeps a field in registers, which hold {_MAX_FIELD_SIZE} channels"
    padded = max(prod(window.padded(spec.basis.span)) for window in windows(spec))
    return irregular(spec) or support.too_many(spec.x.shape[0] * padded)


def drawback(spec: SteerableConv) -> str | None:
    """A trial takes a compilation, so a layer gets one only if it could win."""
    if not registers.limits(spec) and not registers.drawback(spec):
        return "the route that filters in registers does the same with less work"
    basis, fields_out = spec.basis, spec.fields_out
    plan = plan_for(basis, basis.kernel_size == 1)
    outputs = _tiles(plan, _bits(spec.x.dtype), fields_out)[0]["OUTPUTS"]
    harmonic = _multiplies(plan, fields_out, outputs)
    dense = fields_out * basis.source.size * basis.target.size * basis.stencils[0].size
    return None if harmonic < 1.5 * dense else "the layer is too narrow for it to save multiplies"


def _forward(spec: SteerableConv) -> Tensor:
    window, _ = windows(spec)
    return _Convolution(spec.x, spec.basis, window, spec.fields_out).output(spec.weight, spec.bias)


def _backward(spec: SteerableConv, back: Backward) -> Gradients:
    basis, (window, reverse) = spec.basis, windows(spec)
    grad = support.channels_last(back.grads[0])
    found = {}
    if "weight" in back.needs:
        found["weight"] = _Convolution(spec.x, basis, window, spec.fields_out).weight_gradient(grad)
    if "x" in back.needs:
        transpose = _Convolution(grad, basis.adjoint, reverse, spec.fields_in)
        found["x"] = transpose.output(spec.weight.transpose(0, 1), None)
    if "bias" in back.needs:
        found["bias"] = bias_gradient(grad, basis.target)
    return found


ROUTE = support.route(
    SteerableConv,
    "harmonic",
    _forward,
    _backward,
    support.channels_last_like,
    limits=_limits,
    drawback=drawback,
    speculative=True,
    tensor_cores=True,
    multiplies=SteerableConv.harmonic_multiplies,
)
OP.add(ROUTE)
