"""The files to predict, where some are listed in tables."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources import table
from sanain_fast.data.sources.unlabelled import Found, Inputs, Result


class ListedInputs(Inputs):
    """Each table among the paths stands for the files in the first of `columns` that it has."""

    def __init__(
        self,
        paths: Iterable[Path],
        columns: list[str],
        read: Preprocessing,
        report: Callable[[Exception], None],
    ) -> None:
        files: list[Path] = []
        self.roots: dict[Path, Path] = {}  # the folder that holds all the files of a file's table
        for path in paths:
            if path.suffix.lower() not in table.SUFFIXES or path.is_dir():
                files.append(path)
                continue
            try:
                listed = table.files(path, columns, report)
            except (ValueError, OSError) as error:
                report(error)
                continue
            files += listed
            if listed:
                root = os.path.commonpath([os.path.abspath(file.parent) for file in listed])
                self.roots |= dict.fromkeys(listed, Path(root))
        super().__init__(files, read, report)

    def map(self, function: Callable[[Found], Result]) -> Iterator[Result]:
        """A listed sample's root is its table's, so that masks keep their images' subfolders."""

        def placed(found: Found) -> Result:
            if found.whole_file and (root := self.roots.get(found.root)):
                found = found._replace(file=Path(os.path.abspath(found.file)), root=root)
            return function(found)

        return super().map(placed)
