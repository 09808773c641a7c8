"""What the readers of the paper's data sets share: finding, fetching and checking their files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanain_fast.data.dataset import Data, Request, Split
from sanain_fast.data.preprocess.preprocessing import Preprocessing, scaled

Labelled = tuple[NDArray[Any], NDArray[Any]]  # images as [N, height, width(, channels)], and labels
DIGITS = tuple("0123456789")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sanain-fast")


def folder_of(request: Request, name: str, contents: str) -> Path:
    """Return the folder of a source that has no download."""
    if request.path is None or not request.path.is_dir():
        raise ValueError(f"give --data {name}:DIR, where DIR is a folder that holds {contents}")
    return request.path


def download(loader: str, root: Path, wanted: str) -> None:
    """Fetch a set with the torchvision loader of this name, or say what to put where."""
    try:
        getattr(import_module("torchvision.datasets"), loader)(str(root), download=True)
    except Exception as error:  # a broken install or network raises many kinds
        raise ValueError(
            f"cannot download {loader} through torchvision ({error}); put {wanted} in {root}"
        ) from error


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Make any fault within the block name the file."""
    try:
        yield
    except Exception as error:  # decoders raise many kinds
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: cannot read it as {kind}: {cause}") from error


def checked_labels(values: Any, images: int, classes: int = 10) -> NDArray[np.int64]:
    labels = np.asarray(values).reshape(-1)
    if len(labels) != images or not images:
        raise ValueError(f"there are {len(labels):,} labels for {images:,} images")
    if len(wrong := labels[~np.isin(labels, range(classes))]):
        raise ValueError(f"the label {wrong[0]} is not one of 0 to {classes - 1}")
    return labels.astype(np.int64)


def in_memory(
    request: Request, parts: Mapping[str, Labelled], classes: Sequence[str], *notes: str
) -> Data:
    """Return the data of 8-bit images, by split."""
    _, height, width, *channels = next(iter(parts.values()))[0].shape
    size = scaled((height, width), request.size)
    read = request.preprocessing or Preprocessing(channels[0] if channels else 1, size)
    splits = {name: Split(images, labels, read) for name, (images, labels) in parts.items()}
    return Data(splits, tuple(classes), read, notes)
