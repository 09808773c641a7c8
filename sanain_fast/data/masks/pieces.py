"""The connected pieces of a mask, in which the pixels share a value and join by their sides."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.raster import Window


def neighbours(axes: int) -> Iterator[tuple[Window, Window]]:
    """Yield pairs of windows that set each pixel against the next one along an axis."""
    for axis in range(axes):
        before = (slice(None),) * axis
        yield (*before, slice(None, -1)), (*before, slice(1, None))


def pieces(values: NDArray[Any]) -> NDArray[np.int64]:
    """Number each pixel's piece from 0. Runs along the last axis are joined across the others."""
    starts = np.ones(values.shape, bool)
    starts[..., 1:] = values[..., 1:] != values[..., :-1]
    runs = starts.cumsum().reshape(values.shape) - 1
    links = []
    for one, other in neighbours(values.ndim - 1):
        joined = (values[one] == values[other]) & (starts[one] | starts[other])
        links.append([runs[one][joined], runs[other][joined]])
    ends, roots = np.concatenate(links, 1), np.arange(starts.sum())
    while (ends := ends[:, ends[0] != ends[1]]).size:
        np.minimum.at(roots, ends.max(0), ends.min(0))
        while not np.array_equal(roots, above := roots[roots]):
            roots = above
        ends = roots[ends]
    return np.unique(roots, return_inverse=True)[1][runs]
