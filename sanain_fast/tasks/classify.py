"""Classification: one class a sample, and one logit a class."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import Indices, Split
from sanain_fast.tasks import class_scores, intervals, sections
from sanain_fast.tasks.class_scores import confusion, one_against_rest
from sanain_fast.tasks.sections import Matrix, Section, Table
from sanain_fast.tasks.task import Labels, Measure, Task, some_of

_LARGEST_MATRIX = 60
_MOST_COLUMNS = 100  # of probabilities, in the table of the test
_CONFUSIONS = 30  # listed in place of a larger one


def _indices(labels: Labels) -> Tensor:
    return torch.as_tensor(labels, dtype=torch.int64)


class Classify(Task):
    measure = Measure("error", "%", decimals=2)
    output_name = "logits"
    shares: ClassVar = {"auc": "AUC"}
    loss_is_cross_entropy = True

    def describe(self) -> str:
        return f"{len(self.names)} classes: {some_of(self.names)}"

    def strata(self, labels: Labels) -> Indices:
        return labels

    def adopt(self, labels: Labels, names: tuple[str, ...]) -> Labels:
        ours = {name: index for index, name in enumerate(self.names)}
        adopted = np.array([ours.get(name, -1) for name in names])[labels]
        if adopted.min() < 0:
            unknown = names[labels[adopted.argmin()]]
            raise ValueError(f"the model was not trained on the class {unknown!r}")
        return adopted

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(outputs, target)

    def smoothing(self, outputs: Tensor, target: Tensor) -> Tensor:
        logits = outputs.float()
        return (logits.gather(1, target[:, None]) - logits).mean()

    def batch_score(self, outputs: Tensor, target: Tensor) -> Tensor:
        return 100 * (outputs.argmax(1) != target).float().mean()

    def scores(self, kept: Tensor, labels: Labels) -> dict[str, float]:
        target = _indices(labels)
        areas = [class_scores.auc(*pair) for pair in one_against_rest(kept, target).values()]
        return {
            "error": 100 * int((kept.argmax(1) != target).sum()) / len(target),
            "loss": self.loss(kept.double(), target).item(),
            "balanced_error": class_scores.balanced_error(confusion(kept, target)),
            **({"auc": sum(areas) / len(areas)} if areas else {}),
        }

    def telling(self, labels: Labels) -> NDArray[np.bool_]:
        return labels != np.bincount(labels).argmax()

    def rank(self, row: Mapping[str, float], imbalanced: bool) -> tuple[float, float]:
        if imbalanced and "val_auc" in row:  # the error would reward ignoring a rare class
            return -row["val_auc"], row["val_loss"]
        return super().rank(row, imbalanced)

    def details(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        counts = confusion(kept, _indices(labels))
        hits = counts.diagonal().tolist()

        def shares(totals: Tensor) -> dict[str, float]:
            by_class = zip(self.names, hits, totals.tolist(), strict=True)
            return {name: hit / total for name, hit, total in by_class if total}

        recall = shares(counts.sum(1))
        return {
            "class_error": {name: 100 - 100 * share for name, share in recall.items()},
            "class_precision": shares(counts.sum(0)),
            "class_recall": recall,
        }

    def interval(self, kept: Tensor, labels: Labels, groups: intervals.Groups) -> list[float]:
        return intervals.of_error((kept.argmax(1) != _indices(labels)).numpy(), groups)

    def summary(self, metrics: Mapping[str, Any], imbalanced: bool) -> list[str]:
        low, high = metrics["error_interval"]
        (error,) = super().summary(metrics, imbalanced)
        error += f", 95% interval {low:.1f} to {high:.1f}%"
        if groups := metrics.get("groups"):
            error += f" from {groups:,} groups" if groups > 1 else " from 1 group"
        area = f"test AUC: {metrics['test_auc']:.3f}, " if "test_auc" in metrics else "test "
        balanced = f"{area}balanced error: {metrics['test_balanced_error']:.2f}%"
        return [balanced, error] if imbalanced else [error, balanced]

    def calibration(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        return class_scores.fit_calibration(kept, _indices(labels))

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    @property
    def columns(self) -> list[str]:
        return ["label", "confidence"]

    def rows(self, outputs: Tensor, text: Callable[[str], str]) -> Iterator[list[str]]:
        confidences, labels = outputs.softmax(1).max(1)
        for label, confidence in zip(labels.tolist(), confidences.tolist(), strict=True):
            yield [text(self.names[label]), f"{confidence:.4f}"]

    def tested(
        self, kept: Tensor, labels: Labels, text: Callable[[str], str]
    ) -> Iterator[list[str]]:
        listed = self.names if len(self.names) <= _MOST_COLUMNS else ()
        yield ["true", *self.columns, *(f"p_{name}" for name in listed)]
        for true, cells, logits in zip(labels, self.rows(kept, text), kept, strict=True):
            chances = logits.double().softmax(0)[: len(listed)].tolist()
            yield [text(self.names[true]), *cells, *map(str, chances)]

    def answer(self, outputs: Tensor) -> dict[str, Any]:
        confidence, label = outputs.softmax(0).max(0)
        return {"label": self.names[int(label)], "confidence": confidence.item()}

    def sections(self, kept: Tensor, split: Split) -> list[Section]:
        by_class = (self._classes(kept, split.labels), self._confusions(kept, split.labels))
        return [*by_class, self._mistakes(kept, split)]

    def _classes(self, logits: Tensor, labels: Labels) -> Section:
        details, pairs = self.details(logits, labels), one_against_rest(logits, _indices(labels))
        areas = {self.names[c]: class_scores.auc(*pair) for c, pair in pairs.items()}
        columns = details["class_precision"], details["class_recall"], areas
        rows = [(name, *sections.score_cells(name, *columns)) for name in self.names]
        table, most = Table([("class", "precision", "recall", "AUC"), *rows]), sections.MOST_CURVES
        note = f"Each against the rest. The curves are of up to {most} with the least AUC."
        return Section("Classes", note, [table, *sections.roc_curves(self.names, pairs)])

    def _confusions(self, logits: Tensor, labels: Labels) -> Section:
        title, names = "Confusion matrix", self.names
        counts = confusion(logits, _indices(labels))
        if len(names) <= _LARGEST_MATRIX:
            note = "Rows are the true classes, and columns the predicted ones."
            return Section(title, note, [Matrix(counts, names)])
        largest = counts.fill_diagonal_(0).flatten().topk(_CONFUSIONS)
        rows = [
            (names[pair // len(names)], names[pair % len(names)], count)
            for count, pair in zip(largest.values.tolist(), largest.indices.tolist(), strict=True)
            if count
        ]
        table = Table([("true", "predicted", "samples"), *rows])
        return Section(title, "Its largest entries off the diagonal.", [table])

    def _mistakes(self, logits: Tensor, split: Split) -> Section:
        labels = _indices(split.labels)
        confidence, predicted = logits.double().softmax(1).max(1)

        def caption(at: int) -> tuple[str, str]:
            true, said = self.names[int(labels[at])], self.names[int(predicted[at])]
            return f"is {true}", f"said {said}, {confidence[at]:.0%}"

        return sections.mistakes(split, predicted != labels, confidence, caption)
