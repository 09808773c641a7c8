"""`--sensitivity`: moving the threshold of a classifier of two classes, and scoring it there.

The threshold is a shift of the positive class's logit, which joins the calibration's offsets. So
the label is still the class with the larger logit, wherever the model runs.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sanain_fast.data.dataset import Split
from sanain_fast.tasks import intervals
from sanain_fast.tasks.task import Labels, Task


def positive_class(task: Task, name: str | None) -> int:
    if task.targets != "class" or len(task.names) != 2:
        raise ValueError(f"--sensitivity needs two classes, but the data has {task.describe()}")
    if name not in task.names:
        raise ValueError(
            "--sensitivity needs the class that is to be found, as --positive "
            + " or --positive ".join(map(repr, task.names))
        )
    return task.names.index(name)


def doubts(wanted: float, positives: int) -> Sequence[str]:
    """Refuse a validation split without positive samples, and warn of one with too few."""
    if not positives:
        raise ValueError("--sensitivity: the validation split has no sample of --positive")
    if _to_find(wanted, positives) <= positives:
        return []
    return [
        f"--sensitivity {wanted:g}: the validation split has {positives:,} positive samples, so "
        f"expect no more than {positives / (positives + 1):.3f} on new ones"
    ]


def _to_find(wanted: float, positives: int) -> int:
    """A threshold at the k-th of n samples finds k / (n + 1) of new ones, on average."""
    return max(math.ceil(wanted * (positives + 1) - 1e-9), 1)


def unshifted(calibration: Mapping[str, Any]) -> dict[str, Any]:
    found = dict(calibration)
    if "shift" in found:
        found["offsets"] = np.subtract(found["offsets"], found.pop("shift")).tolist()
    return found


def shifted(
    calibration: Mapping[str, Any], logits: Tensor, labels: Labels, positive: int, wanted: float
) -> dict[str, Any]:
    """Return the calibration with a "shift". `logits` are the validation split's, without it."""
    scaled = calibration["scale"] * logits.double().numpy() + calibration["offsets"]
    leads = scaled[:, positive] - scaled[:, 1 - positive]
    own, others = np.sort(leads[labels == positive])[::-1], leads[labels != positive]
    last = own[min(_to_find(wanted, len(own)), len(own)) - 1]
    # Down to the next negative sample, a lower threshold costs no specificity. Go half the way.
    below = others[others < last]
    threshold = (last + below.max()) / 2 if len(below) else last - 1
    shift = -threshold * np.eye(2)[positive]
    offsets = np.add(calibration["offsets"], shift).tolist()
    return {**calibration, "offsets": offsets, "shift": shift.tolist()}


def scores(logits: Tensor, split: Split, positive: int, name: str) -> dict[str, Any]:
    """Return the sensitivity and specificity, and for the test their intervals, from 0 to 1."""
    right, found = logits.argmax(1).numpy() == split.labels, dict[str, Any]()
    for key, number in (("sensitivity", positive), ("specificity", 1 - positive)):
        if (own := split.labels == number).any():
            found[f"{name}_{key}"] = float(right[own].mean())
            if name == "test":
                groups = None if split.groups is None else split.groups[own]
                found[f"{key}_interval"] = [x / 100 for x in intervals.of_error(right[own], groups)]
    return found


def summary(metrics: Mapping[str, Any], positive: str) -> list[str]:
    def line(key: str) -> str:
        low, high = metrics[f"{key}_interval"]
        on_val = f"; {metrics[f'val_{key}']:.3f} on validation" if f"val_{key}" in metrics else ""
        interval = f"95% interval {low:.3f} to {high:.3f}"
        return f"test {key} for {positive}: {metrics[f'test_{key}']:.3f}, {interval}{on_val}"

    return [line(key) for key in ("sensitivity", "specificity") if f"test_{key}" in metrics]
