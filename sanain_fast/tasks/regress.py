"""Regression: one or more numbers a sample, which the model gives in their own units."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast.data.dataset import Data, Indices, Split
from sanain_fast.tasks.sections import Picture, Scatter, Section, Table, score_cells
from sanain_fast.tasks.task import Labels, Measure, Task, some_of

_STRATUM, _MOST_STRATA = 30, 10  # samples in each range of the first number, and ranges
_MOST_PLOTS = 12
_MISSES = 12


class Rescaled(nn.Module):
    """centre + spread · the network's outputs, so that it learns numbers of about 1.

    In `eval()`, a number that is not `signed`, such as an area, is never below 0.
    """

    def __init__(
        self,
        network: nn.Module,
        centre: Sequence[float],
        spread: Sequence[float],
        signed: Sequence[bool],
    ) -> None:
        super().__init__()
        self.unscaled = network
        self.centre: Tensor = nn.Buffer(torch.tensor(centre), persistent=False)
        self.spread: Tensor = nn.Buffer(torch.tensor(spread), persistent=False)
        least = torch.tensor([-math.inf if each else 0.0 for each in signed])
        self.least: Tensor = nn.Buffer(least, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        values = self.centre + self.spread * self.unscaled(x)
        return values if self.training else values.maximum(self.least)

    @staticmethod
    def inner_key(key: str) -> str:
        """Return the name that a weight would have without this module."""
        return key.replace("unscaled.", "", 1)


def _r2(kept: Tensor, labels: Labels) -> Tensor:
    """Return each number's share of variance explained, which is NaN if it has none."""
    true = torch.as_tensor(labels).double()
    variance = true.var(0, correction=0)
    return 1 - (kept - true).square().mean(0) / variance.where(variance > 0, torch.nan)


class Regress(Task):
    targets = "numbers"
    rescales = False  # the number may be a size or an angle
    measure = Measure("mae", decimals=4, spelling="MAE", form="g")
    output_name = "values"

    @classmethod
    def fitted(cls, data: Data) -> Mapping[str, Any]:
        labels = data.splits["train"].labels.astype(np.float64)
        for name, column in zip(data.classes, labels.T, strict=True):
            if np.ptp(column) == 0:
                raise ValueError(f"the {name} is {column[0]:g} in every training sample")
        found = {"centre": labels.mean(0), "spread": labels.std(0), "signed": labels.min(0) < 0}
        return {key: values.tolist() for key, values in found.items()}

    def describe(self) -> str:
        return f"{len(self.names)} number{'s' * (len(self.names) > 1)}: {some_of(self.names)}"

    def strata(self, labels: Labels) -> Indices:
        count = min(max(len(labels) // _STRATUM, 1), _MOST_STRATA)
        return labels[:, 0].argsort(kind="stable").argsort() * count // len(labels)

    def adopt(self, labels: Labels, names: tuple[str, ...]) -> Labels:
        if len(names) == len(self.names) == 1:
            return labels
        if missing := [name for name in self.names if name not in names]:
            raise ValueError(f"the model gives {missing[0]!r}, but there are only {some_of(names)}")
        return labels[:, [names.index(name) for name in self.names]]

    def finished(self, backbone: nn.Module) -> nn.Module:
        return Rescaled(backbone, self.facts["centre"], self.facts["spread"], self.facts["signed"])

    @property
    def output_scale(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.facts["spread"]))))

    def _misses(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the errors in spreads. Nothing is copied to the device, so a graph can hold it."""
        columns = zip((outputs - target).unbind(1), self.facts["spread"], strict=True)
        return torch.stack([column / spread for column, spread in columns], 1)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        misses = self._misses(outputs, target)
        return F.smooth_l1_loss(misses, torch.zeros_like(misses), beta=0.5)

    def batch_score(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).abs().mean()

    def scores(self, kept: Tensor, labels: Labels) -> dict[str, float]:
        true = torch.as_tensor(labels).double()
        return {
            "mae": self.batch_score(kept, true).item(),
            "loss": self.loss(kept, true).item(),
            "rmse": (kept - true).square().mean().sqrt().item(),
            **({"r2": r2.item()} if (r2 := _r2(kept, labels).nanmean()).isfinite() else {}),
        }

    def rank(self, row: Mapping[str, float], imbalanced: bool) -> tuple[float, float]:
        if len(self.names) > 1:  # the MAE would heed only the number with the largest unit
            return row["val_loss"], row["val_mae"]
        return super().rank(row, imbalanced)

    def details(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        errors = (kept.double() - torch.as_tensor(labels)).abs().mean(0).tolist()
        explained = zip(self.names, _r2(kept, labels).tolist(), strict=True)
        return {
            "value_mae": dict(zip(self.names, errors, strict=True)),
            "value_r2": {name: r2 for name, r2 in explained if np.isfinite(r2)},
        }

    def summary(self, metrics: Mapping[str, Any], imbalanced: bool) -> list[str]:
        def line(mae: float, r2: float | None) -> str:
            return f"MAE: {self.measure.text(mae)}" + ("" if r2 is None else f", R²: {r2:.3f}")

        each = [
            f"{name} {line(mae, metrics['value_r2'].get(name))}"
            for name, mae in metrics["value_mae"].items()
        ]
        whole = f"test {line(metrics['test_mae'], metrics.get('test_r2'))}"
        return [whole, *each[:_MOST_PLOTS]] if len(each) > 1 else [whole]

    @property
    def columns(self) -> list[str]:
        return list(self.names) if len(self.names) > 1 else ["value"]

    def rows(self, outputs: Tensor, text: Callable[[str], str]) -> Iterator[list[str]]:
        return ([f"{value:.7g}" for value in row] for row in outputs.tolist())

    def tested(
        self, kept: Tensor, labels: Labels, text: Callable[[str], str]
    ) -> Iterator[list[str]]:
        yield [*(f"true_{name}" for name in self.columns), *map(text, self.columns)]
        yield from self.rows(torch.cat([torch.as_tensor(labels).to(kept), kept], 1), text)

    def answer(self, outputs: Tensor) -> dict[str, Any]:
        return {"values": dict(zip(self.names, outputs.tolist(), strict=True))}

    def sections(self, kept: Tensor, split: Split) -> list[Section]:
        details, true = self.details(kept, split.labels), torch.as_tensor(split.labels)
        rows = [
            (name, self.measure.text(mae), *score_cells(name, details["value_r2"]))
            for name, mae in details["value_mae"].items()
        ]
        plots = [
            Scatter(name, true[:, at].tolist(), kept[:, at].tolist())
            for at, name in enumerate(self.names[:_MOST_PLOTS])
        ]
        sizes, columns = self._misses(kept, true).abs().max(1)
        worst = sizes.argsort(descending=True, stable=True)[:_MISSES].numpy()
        captions = [
            (f"{self.names[at]} is {true[i, at]:.4g}", f"said {kept[i, at]:.4g}", split.name(i))
            for i, at in zip(worst, columns[worst].tolist(), strict=True)
        ]
        return [
            Section(
                "Predicted against true",
                "Each point is a test sample, and lies on the line if it is right.",
                [Table([("", "MAE", "R²"), *rows]), *plots],
            ),
            Section(
                "Worst misses",
                "The largest errors on the test split.",
                list(map(Picture, split.batch(worst)[0], captions)),
            ),
        ]
