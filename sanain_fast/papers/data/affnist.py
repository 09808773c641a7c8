"""affNIST's MATLAB batches. As in the paper, each split is one file."""

from pathlib import Path

import numpy as np

from sanain_fast.data.dataset import Data, Request
from sanain_fast.papers.data import files

_FOLDERS = {"train": "training_batches", "val": "validation_batches", "test": "test_batches"}
_WANTED = ", ".join(f"{folder}/1.mat" for folder in _FOLDERS.values())


def holds(root: Path) -> bool:
    return any((root / folder / "1.mat").is_file() for folder in _FOLDERS.values())


def _read_batch(path: Path) -> files.Labelled:
    from scipy.io import loadmat

    with files.reading(path, "an affNIST batch"):
        record = loadmat(path)["affNISTdata"][0, 0]
        columns = record["image"]
        if columns.ndim != 2 or len(columns) != 1600:
            raise ValueError(f"'image' must be 1600×N, got {'×'.join(map(str, columns.shape))}")
        labels = files.checked_labels(record["label_int"], columns.shape[1])
        if not 0 <= columns.min() <= columns.max() <= 255:
            raise ValueError("'image' has values outside 0 to 255")
        return columns.T.reshape(-1, 40, 40).astype(np.uint8), labels


def load(request: Request) -> Data:
    root = files.folder_of(request, "affnist", _WANTED)
    paths = {split: root / folder / "1.mat" for split, folder in _FOLDERS.items()}
    if not holds(root):
        raise ValueError(f"{root}: affNIST is a folder that holds {_WANTED}")
    # A split that is not there at all is cut from the training set later.
    parts = {split: _read_batch(path) for split, path in paths.items() if path.parent.exists()}
    return files.in_memory(request, parts, files.DIGITS)
