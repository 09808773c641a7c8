"""How a run reads its samples' files."""

import os
from dataclasses import dataclass

from sanain_fast.data import formats
from sanain_fast.data.raster import Raster


@dataclass(frozen=True)
class Reading:
    """A run stores this, so that it reads new files as it read its training files.

    Attributes:
        displayed: take the values that a viewer would show, and not the stored ones. Runs of
            formats 1 and 2 were trained on those.
    """

    displayed: bool = False

    def __call__(self, path: str | os.PathLike[str]) -> Raster:
        return formats.read(path, displayed=self.displayed)
