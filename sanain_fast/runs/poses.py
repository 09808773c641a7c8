"""What `predict --pose` tells of the object that a frame found, in its file's own units."""

import math

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.io.scales import Scale
from sanain_fast.data.preprocess.canvas import Placement

COLUMNS = {
    2: ("x", "y", "size", "elongation", "angle", "unit"),
    3: ("x", "y", "z", "size", "elongation", "axis_x", "axis_y", "axis_z", "unit"),
}


def described(
    centre: NDArray[np.float64], covariance: NDArray[np.float64], placement: Placement, scale: Scale
) -> dict[str, float | str]:
    """Return the `COLUMNS` of an object, given its moments in the input's pixels.

    Its lengths are those of the ellipse or ellipsoid with the same moments, and its size is their
    geometric mean. If nothing was found, the moments are NaN, and so are all the numbers.
    """
    ndim, columns = len(centre), COLUMNS[len(centre)]
    if not np.isfinite(covariance).all():
        return {**dict.fromkeys(columns, math.nan), "unit": scale.unit}
    place = scale.steps @ (placement.centre + placement.steps * centre) + scale.first
    steps = scale.steps * placement.steps
    variances, axes = np.linalg.eigh(steps @ covariance @ steps.T)
    lengths, longest = 2 * np.sqrt((ndim + 2) * variances[-ndim:]), axes[:, -1]
    direction = longest * np.sign(longest[np.abs(longest).argmax()])
    if ndim == 2:  # as the picture is seen, in which the rows run down
        down, right = np.linalg.lstsq(scale.steps, longest, rcond=None)[0]
        down, right = np.linalg.norm(scale.steps, axis=0) * (down, right)
        direction = np.degrees([math.atan2(-down, right)]) % 180
    size = np.exp(np.log(lengths).mean())
    numbers = map(float, (*place[:ndim], size, lengths[-1] / lengths[0], *direction))
    return dict(zip(columns, (*numbers, scale.unit), strict=True))
