"""A run under the affine maps that `sanain-fast invariance` draws."""

from pathlib import Path

import numpy as np
import torch

from sanain_fast.evaluation.invariance import random_maps
from sanain_fast.models.affine import warp
from sanain_fast.runs import run_folder
from sanain_fast.tasks.task import outputs_of

_KEPT_INK = 0.99


def distorted_error(folder: Path) -> float:
    """Each sample has its own map, which is the same for every run."""
    config, rng = run_folder.read_config(folder), torch.Generator().manual_seed(0)
    test, _ = config.split("test")
    moved = (
        (warp(x, random_maps(len(x), x.ndim - 2, rng)["affine"].inverse(), config.settings.fill), y)
        for x, y in test.batches(50)
    )
    outputs = outputs_of(run_folder.load(folder), config.task, moved)
    return config.task.scores(outputs, test.labels)["error"]


@torch.no_grad()
def invariance_in_frame(folder: Path, samples: int) -> float:
    """Return the affine invariance error of the test digits whose ink stays in the frame.

    No model can make up for ink that a map pushes over the edge.
    """
    config, rng = run_folder.read_config(folder), torch.Generator().manual_seed(0)
    x, _ = config.split("test")[0].batch(np.arange(samples))
    maps = random_maps(samples, x.ndim - 2, rng)["affine"]
    moved, model = warp(x, maps.inverse()), run_folder.load(folder)
    whole = moved.flatten(1).sum(1) >= _KEPT_INK * maps.det().abs() * x.flatten(1).sum(1)
    before, after = (torch.cat([*map(model, each[whole].split(50))]) for each in (x, moved))
    return float(((after - before).norm(dim=1) / before.norm(dim=1)).mean())
