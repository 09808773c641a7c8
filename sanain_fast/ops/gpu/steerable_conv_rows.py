"""The route "rows+matmul" with its rows written by Triton."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast._cache import cached
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.rows import passes
from sanain_fast.ops.gpu.rows.tables import Filter, Indices, tables
from sanain_fast.ops.steerable_conv import OP, SteerableConv, irregular
from sanain_fast.reference._tensors import constant
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array

_DEPTH, _COLUMNS = 16, 128  # a tile's terms, and its (pixel, field) pairs
# An H100's tensor cores do about this many multiply-adds while L2 takes a value and gives it back.
_ROW_COST = 360


class _Groups(NamedTuple):
    """The filters, cut and padded to one height. The kernel gives their shapes."""

    members: tuple[Filter, ...]
    matrices: Array
    places: Indices
    depths: NDArray[np.int32]

    @property
    def nbytes(self) -> int:
        return 2 * self.matrices.nbytes


@cached
def _groups(basis: Basis) -> _Groups:
    filters = tables(basis).filters
    height = min((32, 16), key=lambda n: sum(-len(one.rows) % n for one in filters))
    members = tuple(
        one._replace(rows=one.rows[start : start + height], matrix=one.matrix[start:][:height])
        for one in filters
        for start in range(0, len(one.rows), height)
    )
    depths = np.array([-(-len(one.taps) // _DEPTH) * _DEPTH for one in members], np.int32)
    matrices = np.zeros((len(members), depths.max(), height))
    places = np.full((len(members), height), -1)
    for one, matrix, place in zip(members, matrices, places, strict=True):
        matrix[: len(one.taps), : len(one.rows)], place[: len(one.rows)] = one.matrix.T, one.rows
    return _Groups(members, matrices, places, depths)


def _table(basis: Basis, name: str) -> Array:
    return getattr(_groups(basis), name)


def _offsets(basis: Basis, shape: tuple[int, ...]) -> Indices:
    """The terms that only fill a tile repeat real ones, and their filters are zero."""
    groups = _groups(basis)
    terms = groups.matrices.shape[1]
    return np.stack([np.resize(passes.offsets(one, basis, shape), terms) for one in groups.members])


def _fill(spectrum: passes.Spectrum, corners: Tensor, rows: Tensor) -> None:
    values, basis, shape = spectrum
    matrices, places, depths = (constant(values, _table, basis, n) for n in _Groups._fields[1:])
    (groups, terms, height), (pixels, count, fields) = matrices.shape, rows.shape
    programs = groups * -(-pixels * fields // _COLUMNS)
    support.kernels("steerable_conv_rows").filter_rows[(programs,)](
        *(
            values,
            corners,
            constant(values, _offsets, basis, shape),
            matrices,
            places,
            depths,
            rows,
        ),
        *(pixels, fields // passes.PACK, count, groups, terms // _DEPTH),
        *(passes.PACK, height, _DEPTH, _COLUMNS),
        "tf32x3" if values.dtype == torch.float32 else "ieee",
        num_stages=1,
        **support.LAUNCH,
    )


def drawback(spec: SteerableConv) -> str | None:
    """A trial takes a compilation, so a layer gets one only if it could win."""
    if support.too_dense(spec.basis) or passes.relative_cost(spec, _ROW_COST) < 1.5:
        return None
    return "the layer is too narrow to pay for writing its rows"


ROUTE = support.route(
    SteerableConv,
    "rows+matmul",
    partial(passes.forward, _fill),
    partial(passes.backward, _fill),
    support.channels_last_like,
    limits=irregular,
    drawback=drawback,
    rank=40,
    speculative=True,
    multiplies=SteerableConv.harmonic_multiplies,
)
OP.add(ROUTE)
