"""What a task can put in the report. All text is plain: the report escapes it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sanain_fast.data.dataset import Split
from sanain_fast.tasks import class_scores

MOST_CURVES = 14
_MISTAKES = 20


class Table(NamedTuple):
    rows: Sequence[Sequence[object]]


class Matrix(NamedTuple):
    """Counts, [true, predicted], whose diagonal is right."""

    counts: Tensor
    names: Sequence[str]


class Picture(NamedTuple):
    """One input, [channels, *spatial], above some lines."""

    x: Tensor
    caption: Sequence[str]


class Panels(NamedTuple):
    """Pictures side by side, by their titles. Each is [3, height, width], from 0 to 1."""

    pictures: Mapping[str, Tensor]
    caption: str
    large: bool = False


class Curves(NamedTuple):
    title: str
    xlabel: str
    xs: Sequence[float]
    series: Mapping[str, Sequence[float]]


class Scatter(NamedTuple):
    title: str
    true: Sequence[float]
    predicted: Sequence[float]


Item = Table | Curves | Matrix | Picture | Panels | Scatter


class Section(NamedTuple):
    title: str
    note: str
    items: Sequence[Item] = ()


def score_cells(name: str, *columns: Mapping[str, float]) -> list[str]:
    """Return a row's scores. Its cell is empty in a column that lacks the name."""
    return [f"{column[name]:.3f}" if name in column else "" for column in columns]


def roc_curves(names: Sequence[str], sides: Mapping[int, tuple[Tensor, Tensor]]) -> list[Curves]:
    """Chart the classes with the least AUC, if there are any. See `one_against_rest`."""
    rates = torch.linspace(0, 1, 101, dtype=torch.float64)
    hardest = sorted(sides, key=lambda at: class_scores.auc(*sides[at]))[:MOST_CURVES]
    found = {names[at]: class_scores.roc(*sides[at], rates) for at in sorted(hardest)}
    chart = Curves("ROC: true positive rate", "false positive rate", rates.tolist(), found)
    return [chart] if found else []


def mistakes(
    split: Split, wrong: Tensor, confidence: Tensor, caption: Callable[[int], tuple[str, str]]
) -> Section:
    """Show the most confident of the samples that are `wrong`."""
    title, order = "Worst mistakes", confidence.argsort(descending=True, stable=True)
    worst = order[wrong[order]][:_MISTAKES].numpy()
    if len(worst) == 0:
        return Section(title, "None.")
    captions = [(*caption(index), split.name(index)) for index in worst]
    pictures = list(map(Picture, split.batch(worst)[0], captions))
    return Section(title, "The most confident wrong answers on the test split.", pictures)
