"""Test errors that show where a run's own error comes from."""

from pathlib import Path

import numpy as np

from sanain_fast.models.zoomed import ZoomAverage
from sanain_fast.runs import run_folder
from sanain_fast.tasks.task import outputs_of


def one_copy_error(folder: Path) -> float:
    """Return that of a run with `--zoom`, if every copy has the input's own scale."""
    config, model = run_folder.read_config(folder), run_folder.load(folder)
    test, _ = config.split("test")
    next(each for each in model.modules() if isinstance(each, ZoomAverage)).zoom = 1
    outputs = outputs_of(model, config.task, test.batches(50))
    return config.task.scores(outputs, test.labels)["error"]


def six_nine_error(folder: Path) -> float:
    """Return the percentage of all test digits that are a 6 taken for a 9, or a 9 for a 6."""
    config = run_folder.read_config(folder)
    test, _ = config.split("test")
    found = outputs_of(run_folder.load(folder), config.task, test.batches(50)).argmax(1).numpy()
    return 100 * float(np.mean(np.isin(test.labels, (6, 9)) & (found + test.labels == 6 + 9)))
