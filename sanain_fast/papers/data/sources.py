"""Which of the paper's data sets a folder holds, and those that are one .npz file."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sanain_fast.data.dataset import Data, Hints, Request
from sanain_fast.data.sources import npz
from sanain_fast.papers.data import affnist, cifar10, imagenet, mnist, shrec17


def plain_npz(request: Request, axes: int | None = None) -> Data:
    """Read an .npz as the papers scale their data: to [0, 1], with no standardisation."""
    return npz.load(replace(request, hints=Hints(plain=True, guards_splits=False)), axes)


def sim2mnist(request: Request) -> Data:
    path = request.path
    if path is not None and path.is_dir():
        path = path / "sim2mnist.npz"
    if path is None or not path.is_file():
        raise ValueError(
            "give --data sim2mnist:PATH, where PATH is sim2mnist.npz or its folder, "
            "or generate digits like them with --data sim2mnist-style"
        )
    return plain_npz(replace(request, path=path), axes=2)


_TESTS: dict[str, Callable[[Path], bool]] = {
    "mnist": mnist.holds,
    "affnist": affnist.holds,
    "sim2mnist": lambda root: (root / "sim2mnist.npz").is_file(),
    "cifar10": cifar10.holds,
    "imagenet": imagenet.holds,
    "shrec17": shrec17.holds,
}


def recognise(root: Path) -> str | None:
    """Name the data set whose files a folder holds, if it is one of the paper's."""
    found = [name for name, holds in _TESTS.items() if holds(root)]
    if len(found) > 1:
        raise ValueError(f"{root} holds {' and '.join(found)}; choose with --data NAME:{root}")
    return found[0] if found else None
