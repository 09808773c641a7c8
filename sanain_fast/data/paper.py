"""The sources of the paper's data sets."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sanain_fast.data import affnist, cifar10, imagenet, mnist, npz, shrec17
from sanain_fast.data.dataset import Data, Request


def _sim2mnist(request: Request) -> Data:
    path = request.path
    if path is not None and path.is_dir():
        path = path / "sim2mnist.npz"
    if path is None or not path.is_file():
        raise ValueError(
            "give --data sim2mnist:PATH, where PATH is sim2mnist.npz or its folder, "
            "or generate digits like them with --data sim2mnist-style"
        )
    return npz.load(replace(request, path=path), axes=2)


SOURCES: dict[str, Callable[[Request], Data]] = {
    "mnist": mnist.load,
    "affnist": affnist.load,
    "affnist-style": mnist.load_affnist_style,
    "sim2mnist": _sim2mnist,
    "sim2mnist-style": mnist.load_sim2mnist_style,
    "cifar10": cifar10.load,
    "imagenet": imagenet.load,
    "shrec17": shrec17.load,
}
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
