"""The route "rows+matmul" in plain PyTorch, for devices that have no kernel of ours."""

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.rows import passes
from sanain_fast.ops.gpu.rows.tables import Indices, tables
from sanain_fast.ops.steerable_conv import OP, SteerableConv, irregular
from sanain_fast.reference._tensors import constant
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array

ROW_COST = 500  # fitted to bench/speed/rows_plain.py, so that it takes no layer on which it loses


def _table(basis: Basis, index: int, name: str) -> Array:
    return getattr(tables(basis).filters[index], name)


def _offsets(basis: Basis, index: int, shape: tuple[int, ...]) -> Indices:
    return passes.offsets(tables(basis).filters[index], basis, shape)[:, None]


def _fill(spectrum: passes.Spectrum, corners: Tensor, rows: Tensor) -> None:
    values, basis, shape = spectrum
    for index in range(len(tables(basis).filters)):
        lines = constant(values, _offsets, basis, index, shape) + corners
        terms = values.index_select(0, lines.flatten()).view(len(lines), -1)
        filtered = passes.product(constant(values, _table, basis, index, "matrix"), terms)
        places = constant(values, _table, basis, index, "rows")
        rows[:, places] = filtered.view(len(places), len(rows), -1).transpose(0, 1)


def _forward(spec: SteerableConv) -> Tensor:
    return passes.forward(_fill, spec).contiguous()


def _backward(spec: SteerableConv, back: Backward) -> Gradients:
    found = passes.backward(_fill, spec, back)
    return {name: grad.contiguous() for name, grad in found.items() if grad is not None}


def _drawback(spec: SteerableConv) -> str | None:
    x = spec.x
    if x.is_cuda and not support.why_not(x.device, x.dtype):
        return "Triton writes the rows on this device"
    if passes.relative_cost(spec, ROW_COST) >= 1:
        return "the layer is too narrow for it to beat a dense convolution"
    return None


ROUTE = Route(
    "rows+matmul",
    "torch",
    kernel(
        SteerableConv, "rows", _forward, _backward, multiplies=SteerableConv.harmonic_multiplies
    ),
    obstacle=irregular,
    drawback=_drawback,
    rank=50,
    speculative=True,
)
OP.add(ROUTE)
