"""A peer's filters between two kinds of field, as sums of our own basis filters."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
from torch import Tensor

from sanain_fast._cache import STORE
from sanain_fast.interop import peers
from sanain_fast.interop.types import FilterInfo
from sanain_fast.interop.unsupported import TOLERANCE
from sanain_fast.reference._tensors import constant
from sanain_fast.steerable.basis import Basis, Ring, default_rings, filter_basis
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.representation import representation


@dataclass(frozen=True, eq=False)
class Fit:
    source: str
    target: str
    rings: tuple[float, ...]
    change: Array  # [the peer's basis filter, ours]
    only_scales: bool  # whether `change` is diagonal, as it is for most 1×1 layers

    def weights(self, theirs: Tensor) -> Tensor:
        """`theirs` is [target field, source field, filter]."""
        if self.only_scales:  # torch is slow at so thin a product, and with a short last axis
            return theirs * constant(theirs, _scales, self, theirs.shape[1])
        return theirs @ constant(theirs, _change, self)


def _change(fit: Fit) -> Array:
    return fit.change


def _scales(fit: Fit, sources: int) -> Array:
    return np.tile(np.diag(fit.change), (sources, 1))


def fitted(
    source: str, target: str, filters: Array, infos: Iterable[FilterInfo], dilation: int
) -> Fit:
    """Fit the peer's sampled `filters`, which `infos` describe, or raise `ValueError`."""
    size, rings = filters.shape[-1], _rings(infos)
    is_default = rings == default_rings(representation(source).group, size, dilation)
    basis = filter_basis(source, target, size, dilation, () if is_default else rings)
    key = _solve, basis, sha256(np.ascontiguousarray(filters).data).digest()
    return STORE.get(key, lambda: _solve(basis, filters), lambda fit: fit.change.nbytes)


def _rings(infos: Iterable[FilterInfo]) -> tuple[Ring, ...]:
    """Return the rings and cut-offs that are left in a sampled basis."""
    highest: dict[tuple[float, float], int] = {}
    for info in infos:
        if "radius" not in info:
            raise ValueError("the filters do not lie on rings")
        ring = round(info["radius"], 7), round(info["sigma"], 7)
        highest[ring] = max(highest.get(ring, 0), peers.frequency(info))
    return tuple(Ring(*ring, frequency) for ring, frequency in sorted(highest.items()))


def _solve(basis: Basis, filters: Array) -> Fit:
    ours = basis.filters().reshape(len(basis), -1)
    theirs = filters.reshape(-1, ours.shape[1]).astype(np.float64)
    change = np.linalg.lstsq(ours.T, theirs.T, rcond=1e-6)[0].T
    # In float32, so that a fit which leans on cancellation fails too.
    rebuilt = change.astype(np.float32) @ ours.astype(np.float32)
    error = np.max(np.linalg.norm(rebuilt - theirs, axis=1) / np.linalg.norm(theirs, axis=1))
    if not error <= TOLERANCE:
        raise ValueError(f"our basis misses the filters by {error:.0e}")
    rings = tuple(float(number) for ring in basis.rings for number in ring)
    return Fit(basis.source.name, basis.target.name, rings, change, _is_diagonal(change))


def _is_diagonal(change: Array) -> bool:
    """Up to the rounding of the peer's filters, which are float32."""
    rows, columns = change.shape
    others = np.abs(change * (1 - np.eye(rows, columns)))
    return rows == columns and bool((others <= 1e-7 * np.abs(np.diag(change))[:, None]).all())
