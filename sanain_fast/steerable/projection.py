"""From dense filters back to the weights of a basis."""

import numpy as np

from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array


def projected(blocks: Array, basis: Basis) -> Array:
    """Return the weights [output field, input field, filter] that come nearest to these filters.

    `blocks` is [output field, input field, the rest of a dense filter]. Filters that join other
    irreps are orthogonal, so each pair of irreps is a small problem of its own.
    """
    fields, source, target = blocks.shape[:2], basis.source, basis.target
    taps = basis.stencils.reshape(len(basis.stencils), -1)
    blocks = blocks.reshape(-1, target.size, source.size, taps.shape[1])
    blocks = np.einsum(
        "at,ntsk,bs->nabk", target.to_irreps, blocks, source.to_irreps, optimize=True
    )
    pairs: dict[tuple[int, int], list[int]] = {}
    for number, coupling in enumerate(basis.couplings):
        pairs.setdefault((coupling.target.start, coupling.source.start), []).append(number)
    weights = np.empty((len(blocks), len(basis)))
    for numbers in pairs.values():
        couplings = [basis.couplings[number] for number in numbers]
        filters = np.array([(each.tensor @ taps[each.stencils]).ravel() for each in couplings])
        wanted = blocks[:, couplings[0].target, couplings[0].source].reshape(len(blocks), -1)
        # Nearly equal filters would take large weights of opposite signs, which float32 loses.
        weights[:, numbers] = wanted @ np.linalg.pinv(filters, 1e-6)
    return weights.reshape(*fields, -1)
