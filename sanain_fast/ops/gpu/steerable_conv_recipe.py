"""The harmonic form of a 3×3 or 1×1 basis, as the short sums that a kernel unrolls.

Along each axis, three taps fold into their ends' sum, their middle, and their ends' difference. A
stencil is even or odd along each axis, so it takes only a few of a window's nine folds.
`kernels/steerable_conv_registers.py` says what is done with the sums.

Triton knows a constant by its `repr`, so equal recipes share a compiled kernel. It can hand a part
of one to a function only if a method returned that part.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sanain_fast._cache import cached
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.harmonic import harmonic_form

HEADROOM = 4  # by which a spectrum is divided, so that float16 can hold its filtered sums
_FOLDS = np.array([[1, 0, 1], [0, 1, 0], [1, 0, -1]])
_STEP_COMPONENTS = 2


@dataclass(frozen=True, order=True)
class Sum:
    """Of factors[k] · values[indices[k]]. A first factor of 1 costs no multiply."""

    indices: tuple[int, ...]
    factors: tuple[float, ...]


class Use(NamedTuple):
    """products[product] += rows[row] @ matrices[matrix], counting within a step."""

    matrix: int
    product: int
    row: int


@dataclass(frozen=True)
class Step:
    """All that is done with one or two components of the spectrum."""

    components: tuple[int, ...]
    rows: tuple[Sum, ...]  # of the values [component, stencil]
    first_matrix: int
    matrices: int
    uses: tuple[Use, ...]

    def row(self, index: int) -> Sum:
        return self.rows[index]


@dataclass(frozen=True, eq=False)
class Recipe:
    kernel_size: int
    dilation: int
    analysis: tuple[Sum, ...]  # each component, of the input's channels
    stencils: tuple[Sum, ...]  # of the folds [horizontal, vertical]
    steps: tuple[Step, ...]
    synthesis: tuple[Sum, ...]  # each of the output's channels, of the products
    expansion: Array = field(repr=False)  # [filter, matrix]

    @property
    def nbytes(self) -> int:
        return self.expansion.nbytes + 1000 * self.expansion.shape[1]

    def component(self, index: int) -> Sum:
        return self.analysis[index]

    def stencil(self, index: int) -> Sum:
        return self.stencils[index]

    def step(self, index: int) -> Step:
        return self.steps[index]

    def channel(self, index: int) -> Sum:
        return self.synthesis[index]


def _sum(factors: Array) -> Sum:
    """Leave out the zeros, and put the greatest factor first."""
    rounded = factors.ravel().round(10)
    indices = sorted(np.flatnonzero(rounded).tolist(), key=lambda index: -rounded[index])
    return Sum(tuple(indices), tuple(rounded[indices].tolist()))


def _scale(factors: Array) -> float:
    """Return the first of the factors that are largest in size."""
    return float(factors.flat[np.argmax(abs(factors).round(10))])


def _stencils(basis: Basis) -> tuple[tuple[Sum, ...], Array]:
    """Return the stencils over their scales, and those scales.

    Stencils that turn into each other have scales of one size, so that their rows have too.
    """
    taps = basis.stencils.swapaxes(1, 2).reshape(len(basis.stencils), -1)
    factors = taps if basis.kernel_size == 1 else taps @ np.linalg.inv(np.kron(_FOLDS, _FOLDS))
    scales = np.array([_scale(each) or 1 for each in factors])
    for members in (coupling.stencils for coupling in basis.couplings):
        scales[members] = np.copysign(abs(scales[members]).max(), scales[members])
    return tuple(map(_sum, factors / scales[:, None])), scales


def _step_components(basis: Basis) -> list[list[int]]:
    """Keep each irrep whole, and pair those of one component."""
    steps: list[list[int]] = []
    for start, stop in sorted({(c.source.start, c.source.stop) for c in basis.couplings}):
        roomy = [step for step in steps if len(step) + stop - start <= _STEP_COMPONENTS]
        if roomy:
            roomy[0].extend(range(start, stop))
        else:
            steps.append(list(range(start, stop)))
    return steps


def _rows(basis: Basis, scales: Array, components: list[int]) -> list[tuple[Array, Array]]:
    """List the rows of these components as factors [component, stencil] and [product, filter].

    They are sorted, so that a basis and its adjoint can have equal recipes.
    """
    form = harmonic_form(basis)
    products = np.argmax(abs(basis.target.to_irreps @ form.synthesise), 0)
    weights = np.zeros((len(form.rows), basis.target.size, len(basis)))
    for entry in form.entries:
        weights[entry.row, products[entry.product], entry.filter] += entry.factor * HEADROOM
    rows = []
    for terms, own in zip(form.rows, weights, strict=True):
        if terms[0].component in components:
            factors = np.zeros((len(components), len(scales)))
            for component, stencil, factor in terms:
                factors[components.index(component), stencil] += factor * scales[stencil]
            rows.append((factors / _scale(factors), own * _scale(factors)))
    return sorted(rows, key=lambda row: _sum(row[0]))


def _step(
    basis: Basis, scales: Array, components: list[int], first: int
) -> tuple[Step, list[Array]]:
    """Return a step, and each of its matrices as a sum of the layer's filters.

    Matrices that differ at most in sign are kept once, so a complex weight's parts serve twice.
    """
    rows: list[Sum] = []
    matrices: dict[Sum, Array] = {}
    uses = []
    for factors, weights in _rows(basis, scales, components):
        for product in np.flatnonzero(weights.any(1)).tolist():
            sign = -1 if _sum(-weights[product]) in matrices else 1
            matrices.setdefault(key := _sum(sign * weights[product]), weights[product])
            if (row := _sum(sign * factors)) not in rows:
                rows.append(row)
            uses.append(Use(list(matrices).index(key), product, rows.index(row)))
    step = Step(tuple(components), tuple(rows), first, len(matrices), tuple(sorted(uses)))
    return step, list(matrices.values())


@cached
def recipe_for(basis: Basis) -> Recipe:
    stencils, scales = _stencils(basis)
    steps: list[Step] = []
    matrices: list[Array] = []
    for components in _step_components(basis):
        step, more = _step(basis, scales, components, len(matrices))
        steps.append(step)
        matrices += more
    return Recipe(
        basis.kernel_size,
        basis.dilation,
        tuple(map(_sum, basis.source.to_irreps / HEADROOM)),
        stencils,
        tuple(steps),
        tuple(map(_sum, basis.target.to_irreps.T)),
        np.stack(matrices, 1),
    )
