"""A short last axis as a tuple of its slices, and back. A thread holds all slices of an element."""

import triton.language as tl

from ._common import inline


@inline
def unstack(values: tl.tensor) -> tl.tuple:
    """Return the slices of a tensor along the last of its three axes."""
    if values.shape[2] == 1:
        slices = (values.reshape(values.shape[0], values.shape[1]),)
    else:
        parts = values.reshape(values.shape[0], values.shape[1], 2, values.shape[2] // 2)
        low, high = parts.permute(0, 1, 3, 2).split()
        slices = unstack(low) + unstack(high)
    return slices


@inline
def stack(slices: tl.tuple) -> tl.tensor:
    """The inverse of `unstack`."""
    if len(slices) == 1:
        values = slices[0].reshape(slices[0].shape[0], slices[0].shape[1], 1)
    else:
        parts = tl.join(stack(slices[: len(slices) // 2]), stack(slices[len(slices) // 2 :]))
        values = parts.permute(0, 1, 3, 2).reshape(parts.shape[0], parts.shape[1], len(slices))
    return values
