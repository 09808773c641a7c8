"""Multi-label classification: a sample has any number of labels, and each has its own logit."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import Data, Indices, Split
from sanain_fast.tasks import class_scores, sections
from sanain_fast.tasks.sections import Section, Table
from sanain_fast.tasks.task import Labels, Measure, Task, some_of

_STRATUM = 10  # samples that a label needs for the splits to balance it


def _sides(logits: Tensor, labels: Labels) -> dict[int, tuple[Tensor, Tensor]]:
    """Return each label's logits where it holds and, sorted, where not, if there are both."""
    columns = enumerate(zip(logits.double().T, torch.as_tensor(labels).T > 0, strict=True))
    return {
        at: (x[has], x[~has].sort().values) for at, (x, has) in columns if 0 < has.sum() < len(has)
    }


def _f1(logits: Tensor, target: Tensor) -> Tensor:
    """Return each label's F1 at a probability of a half. It is NaN if none is true or said."""
    said = (logits > 0).to(target.dtype)
    return 2 * (said * target).sum(0) / (said + target).sum(0)


class Multilabel(Task):
    targets = "labels"
    measure = Measure("f1", rises=True, spelling="F1")
    output_name = "logits"
    shares: ClassVar = {"auc": "AUC", "f1": "F1"}

    @classmethod
    def fitted(cls, data: Data) -> Mapping[str, Any]:
        if not np.ptp(data.splits["train"].labels, axis=0).any():
            raise ValueError("every training sample has the same labels")
        return data.facts

    def describe(self) -> str:
        return f"{len(self.names)} labels: {some_of(self.names)}"

    def strata(self, labels: Labels) -> Indices:
        """A sample's stratum is its rarest label."""
        counts = labels.sum(0)
        rarity = (labels > 0) * (counts >= _STRATUM) / counts.clip(1)
        rarest = np.where(rarity.any(1), rarity.argmax(1), -1)
        return np.unique(rarest, return_inverse=True)[1]

    def adopt(self, labels: Labels, names: tuple[str, ...]) -> Labels:
        if unknown := [name for name in names if name not in self.names]:
            raise ValueError(f"the model was not trained on the label {unknown[0]!r}")
        adopted = np.zeros((len(labels), len(self.names)), np.float32)
        adopted[:, list(map(self.names.index, names))] = labels
        return adopted

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs.to(target.dtype), target)

    def smoothing(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs * (target - 0.5)).mean()

    def batch_score(self, outputs: Tensor, target: Tensor) -> Tensor:
        return _f1(outputs, target).nanmean()

    def scores(self, kept: Tensor, labels: Labels) -> dict[str, float]:
        target = torch.as_tensor(labels).double()
        areas = [class_scores.auc(*pair) for pair in _sides(kept, labels).values()]
        return {
            **({"f1": self.batch_score(kept, target).item()} if target.any() else {}),
            "loss": self.loss(kept, target).item(),
            **({"auc": sum(areas) / len(areas)} if areas else {}),
        }

    def telling(self, labels: Labels) -> NDArray[np.bool_]:
        return np.asarray(labels.any(1))

    def rank(self, row: Mapping[str, float], imbalanced: bool) -> tuple[float, float]:
        """The AUC is steadier than F1, which a few samples of a rare label swing."""
        if "val_f1" not in row:  # without labels, the loss would favour a model that says none
            return math.inf, -row["epoch"]
        return -row.get("val_auc", row["val_f1"]), row["val_loss"]

    def details(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        f1 = zip(self.names, _f1(kept, torch.as_tensor(labels).double()).tolist(), strict=True)
        sides = _sides(kept, labels).items()
        return {
            "label_auc": {self.names[at]: class_scores.auc(*pair) for at, pair in sides},
            "label_f1": {name: value for name, value in f1 if np.isfinite(value) and labels.any()},
        }

    def summary(self, metrics: Mapping[str, Any], imbalanced: bool) -> list[str]:
        if "test_f1" in metrics:
            area = f"AUC: {metrics['test_auc']:.3f}, " if "test_auc" in metrics else ""
            lines = [f"test {area}F1: {metrics['test_f1']:.3f}"]
        else:
            lines = ["no test F1, since no test sample has a label"]
        if "val_f1" not in metrics:
            lines.append("the last epoch is kept, since no validation sample has a label")
        return lines

    def calibration(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        """Fit one scale, as for two classes. The targets are smoothed, as in `class_scores`."""
        scales, share = torch.logspace(-1, 1, 81).tolist(), 1 / (len(labels) + 1)
        target = torch.as_tensor(labels).double() * (1 - share) + share / 2
        return {"scale": min(scales, key=lambda scale: self.loss(scale * kept, target).item())}

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    @property
    def columns(self) -> list[str]:
        return ["labels"]

    def _listed(self, holds: Tensor) -> str:
        return ";".join(name for name, own in zip(self.names, holds.tolist(), strict=True) if own)

    def rows(self, outputs: Tensor, text: Callable[[str], str]) -> Iterator[list[str]]:
        return ([text(self._listed(holds))] for holds in outputs > 0)

    def tested(
        self, kept: Tensor, labels: Labels, text: Callable[[str], str]
    ) -> Iterator[list[str]]:
        yield ["true", *self.columns, *(f"p_{name}" for name in self.names)]
        for true, cells, logits in zip(labels, self.rows(kept, text), kept, strict=True):
            chances = logits.double().sigmoid().tolist()
            yield [text(self._listed(torch.as_tensor(true) > 0)), *cells, *map(str, chances)]

    def answer(self, outputs: Tensor) -> dict[str, Any]:
        return {"labels": tuple(compress(self.names, (outputs > 0).tolist()))}

    def sections(self, kept: Tensor, split: Split) -> list[Section]:
        return [self._labels(kept, split.labels), self._mistakes(kept, split)]

    def _labels(self, logits: Tensor, labels: Labels) -> Section:
        details, sides = self.details(logits, labels), _sides(logits, labels)
        columns = details["label_auc"], details["label_f1"]
        rows = [
            (name, int(count), *sections.score_cells(name, *columns))
            for name, count in zip(self.names, labels.sum(0), strict=True)
        ]
        table = Table([("label", "samples", "AUC", "F1"), *rows])
        note = f"The curves are of up to {sections.MOST_CURVES} labels with the least AUC."
        return Section("Labels", note, [table, *sections.roc_curves(self.names, sides)])

    def _mistakes(self, logits: Tensor, split: Split) -> Section:
        true = torch.as_tensor(split.labels) > 0
        wrongness = torch.where(true, -logits, logits).amax(1)

        def caption(at: int) -> tuple[str, str]:
            has, said = self._listed(true[at]), self._listed(logits[at] > 0)
            return f"has {has or 'none'}", f"said {said or 'none'}"

        return sections.mistakes(split, wrongness > 0, wrongness, caption)
