"""The basis of steerable filters between two kinds of field.

A basis filter takes one irrep of the source, filters it with one ring × harmonic stencil, and
couples the result to one irrep of the target. Together they span what escnn's `R2Conv` and
`R3Conv` span by default. Checkpoints hold one weight for each, so their order, sign and scale
must never change.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanain_fast._cache import cached
from sanain_fast.steerable.group import Array, Group, Stencils
from sanain_fast.steerable.patches import whole_kernel
from sanain_fast.steerable.representation import Representation, check_size, representation

_COUPLING_BYTES = 900  # as Python objects, with its twin in the adjoint
_MAX_FILTERS = 2**18  # between one pair of fields
_MAX_PATCH_SIDE, _MAX_PATCH_TAPS = 16, 512


class NoFilters(ValueError):
    """No filter of this size joins the two fields and commutes with the group."""


class Ring(NamedTuple):
    """A Gaussian profile, in pixels, that carries the harmonics up to `highest_frequency`."""

    radius: float
    width: float
    highest_frequency: int


WHOLE_KERNEL = (Ring(0.0, 0.0, 0),)  # as `rings`, it asks for the stencils of patches.py


@dataclass(frozen=True, eq=False)
class Coupling:
    """One basis filter: `tensor` joins these irrep components through these stencils."""

    target: slice
    source: slice
    stencils: slice
    tensor: Array


@dataclass(frozen=True, eq=False)
class Basis:
    source: Representation
    target: Representation
    dilation: int
    stencils: Array  # [stencil, *kernel]
    couplings: tuple[Coupling, ...]
    rings: tuple[Ring, ...]  # empty for the default ones

    def __len__(self) -> int:
        return len(self.couplings)

    @property
    def ndim(self) -> int:
        return self.source.group.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        """The kernel's size along each axis."""
        return tuple(self.stencils.shape[1:])

    @property
    def spans(self) -> tuple[int, ...]:
        """How many pixels a filter covers along each axis."""
        return tuple(self.dilation * (taps - 1) + 1 for taps in self.shape)

    @property
    def kernel_size(self) -> int:
        return max(self.shape)

    @property
    def span(self) -> int:
        return max(self.spans)

    @property
    def nbytes(self) -> int:
        return self.stencils.nbytes + _COUPLING_BYTES * len(self)

    @property
    def dense_size(self) -> int:
        """How many numbers `filters` returns. It grows with the fourth power of a field's size."""
        return len(self) * self.target.size * self.source.size * self.stencils[0].size

    def filters(self) -> Array:
        """Compute the dense filters, as [filter, target channel, source channel, *kernel]."""
        taps = self.stencils.reshape(len(self.stencils), -1)
        filters = np.empty((len(self), self.target.size, self.source.size, taps.shape[1]))
        for dense, c in zip(filters, self.couplings, strict=True):
            spread = self.source.to_irreps[c.source].T @ (c.tensor @ taps[c.stencils])
            dense[...] = np.tensordot(self.target.to_irreps[c.target].T, spread, 1)
        return filters.reshape(*filters.shape[:3], *self.stencils.shape[1:])

    @cached_property
    def fan_in(self) -> Array:
        """For each filter, how many feed its target irrep. Each adds unit variance there."""
        starts = np.array([c.target.start for c in self.couplings])
        return np.bincount(starts)[starts].astype(np.float64)

    @property
    def gains(self) -> Array:
        """For each filter, the variance that its transpose adds to its source irrep."""
        return np.array([len(c.tensor) / c.tensor.shape[1] for c in self.couplings])

    @property
    def transposed_fan_in(self) -> Array:
        return self.adjoint.fan_in * self.gains

    @cached_property
    def adjoint(self) -> "Basis":
        """The basis whose convolution, with the same weights, is this one's transpose."""
        mirrored = np.flip(self.stencils, tuple(range(1, self.stencils.ndim)))
        couplings = tuple(
            Coupling(c.source, c.target, c.stencils, c.tensor.swapaxes(0, 1))
            for c in self.couplings
        )
        return Basis(self.target, self.source, self.dilation, mirrored, couplings, self.rings)


def default_rings(group: Group[Any], kernel_size: int, dilation: int) -> tuple[Ring, ...]:
    radii = range(0, (kernel_size + 1) // 2 * dilation, dilation)
    widths = [0.005 if radius == 0 else 0.4 if radius == radii[-1] else 0.6 for radius in radii]
    return tuple(
        Ring(radius, width, group.highest_frequency(radius, kernel_size))
        for radius, width in zip(radii, widths, strict=True)
    )


def tap_positions(shape: tuple[int, ...], dilation: int) -> Array:
    """Return [axis of space, tap], from the centre of a square or a cube."""
    grid = np.indices(shape).reshape(len(shape), -1)[::-1]
    points = (grid.astype(float) - (shape[0] - 1) / 2) * dilation
    points[1:] *= -1  # rows and slices count against y and z
    return points


def _stencils(
    group: Group[Any], shape: tuple[int, ...], rings: tuple[Ring, ...], dilation: int
) -> Stencils:
    """Return ring × harmonic on the filter's grid."""
    if len(set(shape)) > 1:
        return group.box_stencils(shape, partial(_stencils, rings=rings, dilation=dilation))
    kernel_size = shape[0]
    points = tap_positions(shape, dilation)
    if rings == WHOLE_KERNEL or (kernel_size == 2 and not rings):  # no default ring meets a tap
        return whole_kernel(group, points)
    distance = np.linalg.norm(points, axis=0)
    directions = points / np.where(distance > 0, distance, 1)

    stencils = []
    for radius, width, highest_frequency in rings or default_rings(group, kernel_size, dilation):
        ring = np.exp(-0.5 * ((distance - radius) / width) ** 2)
        for frequency in range(highest_frequency + 1):
            for irrep, angular in group.harmonics(frequency, directions):
                values = ring * angular
                if (energy := np.sum(values**2) / len(values)) > 1e-15:
                    stencils.append((irrep, values / np.sqrt(energy)))
    return stencils


_GIVEN: dict[tuple[str, str], Basis] = {}


def register(basis: Basis) -> None:
    """Make a basis that was built elsewhere known by the names of its fields, in this process."""
    _GIVEN.setdefault((basis.source.name, basis.target.name), basis)


def filter_basis(
    source: str,
    target: str,
    kernel_size: int | Sequence[int],
    dilation: int,
    rings: tuple[Ring, ...] = (),
) -> Basis:
    """Return the basis between the fields of these names, on `rings` or else the default ones."""
    if (given := _GIVEN.get((source, target))) is not None:
        return given
    fields = representation(source), representation(target)
    if not isinstance(kernel_size, Sequence):
        kernel_size = (kernel_size,) * fields[0].group.ndim
    return _basis(*fields, tuple(kernel_size), dilation, rings)


def _check(
    source: Representation,
    target: Representation,
    shape: tuple[int, ...],
    dilation: int,
    rings: tuple[Ring, ...],
) -> None:
    group = source.group
    if target.group is not group:
        raise ValueError(
            f"the input and output fields must share a group, got {source.name}, {target.name}"
        )
    if len(shape) != group.ndim:
        raise ValueError(f"kernel_size must have {group.ndim} entries, one an axis, got {shape}")
    if rings == WHOLE_KERNEL:
        if min(shape) < 1 or max(shape) > _MAX_PATCH_SIDE or prod(shape) > _MAX_PATCH_TAPS:
            raise ValueError(
                f"a patch may have from 1 to {_MAX_PATCH_SIDE} pixels a side, and "
                f"{_MAX_PATCH_TAPS} in all, got {shape}"
            )
    elif not 1 <= min(shape) <= max(shape) <= group.max_kernel_size:
        raise ValueError(
            f"kernel_size must be from 1 to {group.max_kernel_size} for the group {group.name}, "
            f"got {_spelled(shape)}"
        )
    if dilation < 1:
        raise ValueError(f"dilation must be at least 1, got {dilation}")
    check_size(max(source.size, target.size))


def _spelled(shape: tuple[int, ...]) -> str:
    return str(shape if len(set(shape)) > 1 else shape[0])


def no_filters(
    source: Representation, target: Representation, shape: tuple[int, ...], dilation: int
) -> NoFilters:
    return NoFilters(
        f"no filter of kernel_size={_spelled(shape)} with dilation={dilation} takes "
        f"{source.name} to {target.name} and commutes with the group"
    )


def _tensors(
    group: Group[Any], irrep_out: Any, irrep_in: Any, stencil_irrep: Any, values: Array
) -> list[Array]:
    """Return the couplings that the grid does not lose, scaled to keep the variance of noise."""
    tensors = group.couplings(irrep_out, irrep_in, stencil_irrep)
    energies = [np.sum((tensor @ values) ** 2) / len(tensor) for tensor in tensors]
    return [t / np.sqrt(e) for t, e in zip(tensors, energies, strict=True) if e > 1e-15]


def filter_counts(
    source: Representation,
    target: Representation,
    shape: tuple[int, ...],
    dilation: int,
    rings: tuple[Ring, ...],
) -> NDArray[np.int64]:
    """Count the filters as [stencil, target irrep, source irrep], which is their order."""
    _check(source, target, shape, dilation, rings)
    counts = [
        len(_tensors(source.group, irrep_out, irrep_in, *stencil))
        for stencil in _stencils(source.group, shape, rings, dilation)
        for (irrep_out, _), (irrep_in, _) in product(target.irreps, source.irreps)
    ]
    return np.array(counts, np.int64).reshape(-1, len(target.irreps), len(source.irreps))


@cached
def _basis(
    source: Representation,
    target: Representation,
    shape: tuple[int, ...],
    dilation: int,
    rings: tuple[Ring, ...],
) -> Basis:
    _check(source, target, shape, dilation, rings)
    if not (stencils := _stencils(source.group, shape, rings, dilation)):
        raise ValueError(
            f"kernel_size={_spelled(shape)} with dilation={dilation} has no tap on a ring of the "
            "steerable basis. Use an odd kernel_size, and Downsample to halve the resolution"
        )
    return coupled(source, target, stencils, shape, dilation, rings)


def coupled(
    source: Representation,
    target: Representation,
    stencils: Stencils,
    shape: tuple[int, ...],
    dilation: int,
    rings: tuple[Ring, ...],
) -> Basis:
    """Return all the filters that these stencils give."""
    group = source.group
    outs, ins = (Counter(irrep for irrep, _ in field.irreps) for field in (target, source))
    tables = [
        {pair: _tensors(group, *pair, *stencil) for pair in product(outs, ins)}
        for stencil in stencils
    ]
    count = sum(outs[o] * ins[i] * len(t) for table in tables for (o, i), t in table.items())
    if count == 0:
        raise no_filters(source, target, shape, dilation)
    if count > _MAX_FILTERS:
        raise ValueError(
            f"{source.name} and {target.name} are joined by {count} filters, and the limit is "
            f"{_MAX_FILTERS}. Use a larger count of a shorter sum"
        )

    couplings: list[Coupling] = []
    used: list[Array] = []  # a kernel filters with every stencil, so the idle ones are left out
    for (_, values), table in zip(stencils, tables, strict=True):
        members = slice(len(used), len(used) + len(values))
        for (irrep_out, rows), (irrep_in, columns) in product(target.irreps, source.irreps):
            couplings += [Coupling(rows, columns, members, t) for t in table[irrep_out, irrep_in]]
        if any(table.values()):
            used.extend(values)
    shaped = np.stack(used).reshape(-1, *shape)
    return Basis(source, target, dilation, shaped, tuple(couplings), rings)
