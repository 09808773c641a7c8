"""The networks that `sanain-fast train` chooses without flags, on made-up data of each kind."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.speed import networks, workloads
from bench.speed.results import Result, results_of
from bench.speed.turns import Pace
from sanain_fast.runs.methods import Method
from sanain_fast.runs.run_folder import Config
from sanain_fast.training import pace as clock
from sanain_fast.training.planning import new_run
from sanain_fast.training.world import World

SAMPLES = 60


def _blobs(rng: np.random.Generator, classes: np.ndarray, side: int) -> np.ndarray:
    """Spots and rings of any size, stretch and angle, on an empty background."""
    points = np.stack(np.meshgrid(*[np.linspace(-1, 1, side)] * 2), -1)
    shapes = []
    for is_ring in classes % 2:
        turn, _ = np.linalg.qr(rng.normal(size=(2, 2)))
        radius = np.linalg.norm(points @ turn / rng.uniform(0.3, 0.6, 2), axis=-1)
        shapes.append((radius < 1) & (radius > 0.5 * is_ring))
    return np.uint8(shapes) * 255


def _made_up(kind: str) -> tuple[np.ndarray, np.ndarray]:
    rng, classes = np.random.default_rng(0), np.arange(SAMPLES) % workloads.CLASSES
    if kind == "shapes":
        return _blobs(rng, classes, 64), classes
    if kind == "scenes":
        return rng.integers(1, 255, (SAMPLES, 64, 64, 3), np.uint8), classes
    masks = rng.integers(workloads.DENSE_CLASSES, size=(SAMPLES, 128, 128))
    return rng.integers(1, 255, (SAMPLES, 128, 128, 3), np.uint8), masks


def _planned(kind: str) -> Config:
    with tempfile.TemporaryDirectory() as folder:
        x, y = _made_up(kind)
        np.savez(path := Path(folder) / "data.npz", x=x, y=y)
        world = World(torch.device(workloads.DEVICE))
        return new_run.planned({"data": str(path)}, {}, world, clock.clock())[0]


def _described(config: Config) -> str:
    settings = config.settings
    words = [f"`{settings.backbone}`"]
    if settings.group:
        words.append(f"on {settings.group}")
    if settings.width != 1:
        words.append(f"at width {settings.width:g}")
    if settings.framed:
        words.append(f"in a frame of {settings.frame_side}")
    if settings.method != "sanain" or settings.copies == 1:
        return f"{' '.join(words)}, one copy"
    in_training = settings.train_copies or settings.copies
    return f"{' '.join(words)}, {settings.copies} copies and {in_training} in training"


class _Trained(nn.Module):
    """Gives a method's outputs or, with a target, its loss first, as SANAIN does."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method

    def forward(self, x: Tensor, target: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        return self.method.model(x) if target is None else self.method(x, target)


def measure(kind: str, pace: Pace) -> Iterator[Result]:
    config = _planned(kind)
    settings, (channels, *size) = config.settings, config.preprocessing.shape
    cropped = [round(settings.crop * side) for side in size]
    x, _ = workloads.batch((settings.batch_size, channels, *size))
    part, target = workloads.batch((settings.batch_size, channels, *cropped), config.task.dense)
    if config.task.dense:
        target = F.one_hot(target, config.task.outputs).movedim(-1, 1).float().contiguous()
    torch.manual_seed(0)
    yield Result("command", kind, note=_described(config))
    for table, times, shape in networks.compared(
        _Trained(config.method()), x, (part, target), pace
    ):
        yield from results_of(f"command {table}", kind, times, shape)
