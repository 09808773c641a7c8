"""How a run reads its samples' files."""

import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sanain_fast.data.io import channel_files, formats
from sanain_fast.data.io.formats import picture
from sanain_fast.data.io.raster import Raster


@dataclass(frozen=True)
class Reading:
    """A run stores this, so that it reads new files as it read its training files.

    Attributes:
        channel_files: how many files a sample has, if they are named case_0000, case_0001 and so
            on. Any of them then stands for the whole sample.
    """

    channel_files: int = 1

    def files(self, path: Path) -> list[Path]:
        """Return all the files of the sample that this one belongs to."""
        return channel_files.beside(path, self.channel_files)

    def __call__(self, path: str | os.PathLike[str]) -> Raster:
        if len(files := self.files(Path(path))) > 1:
            return channel_files.stacked(files)
        return self.from_file(Path(path))

    def from_file(self, path: Path) -> Raster:
        return formats.read(path)

    def from_pillow(self, image: Image.Image) -> Raster:
        return picture.from_pillow(image)
