"""A run's test error under the affine maps that `sanain-fast invariance` draws."""

from pathlib import Path

import torch

from sanain_fast.evaluation.invariance import random_maps
from sanain_fast.models.affine import warp
from sanain_fast.runs import run_folder
from sanain_fast.tasks.task import outputs_of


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
