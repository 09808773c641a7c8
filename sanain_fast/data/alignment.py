"""Joining a mask to its image by what their headers say of their place."""

import numpy as np

from sanain_fast.data.raster import Raster


def aligned(image: Raster, mask: Raster, mask_name: str) -> Raster:
    """Return an arranged mask on the grid of its arranged image, or refuse one that is not on it.

    Volumes are turned by their headers, so a mask that lost its own would lie wrongly.
    """
    if image.turn == mask.turn:
        return mask
    if image.affine is None or mask.affine is None or np.abs(image.affine - mask.affine).max() > 1:
        raise ValueError(
            f"the header of {mask_name} orients it otherwise than its image, and elsewhere; "
            "save the mask as NIfTI with the image's geometry"
        )
    return mask
