"""One self-contained HTML page about a run. It has no scripts and fetches nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.data.dataset import Split
from sanain_fast.evaluation import figures, robustness
from sanain_fast.evaluation.scores import confusion
from sanain_fast.nn import SANAIN

_LARGEST_MATRIX = 60
_MISTAKES = 20
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1060px;
  margin: 24px auto; padding: 0 16px }
h1, td, figcaption { overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 } h2 { font-size: 18px; margin: 28px 0 4px }
p { margin: 4px 0 10px; color: #555 } .result { font-size: 18px; color: inherit }
.row { display: flex; flex-wrap: wrap; gap: 12px } .row .row { gap: 3px } .wide { overflow-x: auto }
figure { margin: 0; font-size: 13px }
.chart { width: 340px; align-self: end }
svg text { font-size: 11px; fill: #555; text-anchor: middle }
svg .y { text-anchor: end; dominant-baseline: middle }
polyline { fill: none; stroke-width: 1.8 }
.sample { width: 83px; font-size: 11px } .sample img { width: 100%; image-rendering: pixelated }
table { border-collapse: collapse; font-size: 13px } td, th { padding: 3px 8px }
.matrix td { text-align: center; border: 1px solid #e5e5e5; min-width: 22px; white-space: nowrap }
.matrix th { font-weight: normal; text-align: right; white-space: nowrap }
.matrix tr:first-child th { text-align: center; vertical-align: bottom }
.matrix span { writing-mode: vertical-rl; rotate: 180deg }
"""
_SWEEPS = {
    "rotation": ("degrees", (-180, -90, 0, 90, 180)),
    "stretch": ("factor along the width", (0.5, 1, 1.5, 2)),
    "shear": ("slope", (-0.6, -0.3, 0, 0.3, 0.6)),
}


def _row(items: Iterable[str]) -> str:
    return f'<div class="row">{"".join(items)}</div>'


@dataclass(frozen=True)
class Report:
    """`logits` are the model's on `test`, and the curves of error use `probes` of its samples."""

    title: str
    model: nn.Module
    classes: Sequence[str]
    test: Split
    logits: Tensor
    history: Sequence[Mapping[str, float]]
    metrics: Mapping[str, Any]
    settings: Mapping[str, Any]
    batch_size: int
    probes: int

    def html(self) -> str:
        metrics = self.metrics
        device = next(self.model.parameters()).device
        chosen = np.random.default_rng(0).permutation(len(self.test))[: self.probes]
        batches = list(self.test.subset(chosen).batches(self.batch_size, device, workers=0))
        sections = {
            "Training": self._curves(),
            "Both ends of the learned range": self._ends(batches[0][0][:4]),
            "Error under distortion": self._sweeps(batches),
            "Confusion matrix": self._confusion(),
            "Worst mistakes": self._mistakes(),
            "Settings": figures.table(self.settings.items()),
        }
        return (
            '<!doctype html><html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
            f"<title>{escape(self.title)}</title><style>{_STYLE}</style></head><body>"
            f'<h1>{escape(self.title)}</h1><p class="result">Test error '
            f"<b>{metrics['test_error']:.2f}%</b> on {len(self.test):,} samples, with the model of "
            f"epoch {metrics['best_epoch']} (validation error {metrics['val_error']:.2f}%).</p>"
            + "".join(f"\n<h2>{name}</h2>{body}" for name, body in sections.items() if body)
            + "\n</body></html>\n"
        )

    def _curves(self) -> str:
        plots = {
            "Loss": {"train": "train_loss", "validation": "val_loss"},
            "Error, %": {"train": "train_error", "validation": "val_error"},
            "Learned range": {name: name for name in self.metrics["learned"]},
        }
        epochs = [row["epoch"] for row in self.history]
        return _row(
            figures.chart(
                title,
                "epoch",
                epochs,
                {name: [row[key] for row in self.history] for name, key in keys.items()},
            )
            for title, keys in plots.items()
            if keys
        )

    def _ends(self, x: Tensor) -> str:
        if not isinstance(self.model, SANAIN):
            return ""
        low, high = self.model.scale_range
        factors = (low, 1, high)
        scale = x.new_ones(len(factors), len(x), x.ndim - 2)
        axes = slice(None) if self.model.scaling == "isotropic" else slice(-1, None)
        scale[..., axes] = x.new_tensor(factors)[:, None, None]
        return _row(
            _row(figures.picture(y, f"× {f:.2f}") for y, f in zip(copies, factors, strict=True))
            for copies in ops.warp_copies(x, scale).unbind(1)
        )

    def _sweeps(self, batches: list[tuple[Tensor, Tensor]]) -> str:
        curves = robustness.error_curves(self.model, batches)
        shared = (0, max(1, *(max(errors) for errors in curves.values())))
        charts = (
            figures.chart(
                f"Error against {kind}, %",
                label,
                robustness.AMOUNTS[kind],
                {kind: curves[kind]},
                ticks,
                shared,
            )
            for kind, (label, ticks) in _SWEEPS.items()
        )
        count = sum(len(x) for x, _ in batches)
        return f"<p>On {count:,} test samples. What leaves the frame is lost.</p>{_row(charts)}"

    def _confusion(self) -> str:
        counts, names = confusion(self.logits, self.test.labels), self.classes
        if len(names) <= _LARGEST_MATRIX:
            note = "<p>Rows are the true classes, and columns the predicted ones.</p>"
            return note + figures.matrix(counts, names)
        largest = counts.fill_diagonal_(0).flatten().topk(30)
        rows = [
            (names[pair // len(names)], names[pair % len(names)], count)
            for count, pair in zip(largest.values.tolist(), largest.indices.tolist(), strict=True)
            if count
        ]
        note = "<p>Its largest entries off the diagonal.</p>"
        return note + figures.table([("true", "predicted", "samples"), *rows])

    def _mistakes(self) -> str:
        labels = torch.as_tensor(self.test.labels, dtype=torch.int64)
        confidence, predicted = self.logits.double().softmax(1).max(1)
        order = confidence.argsort(descending=True, stable=True)
        worst = order[(predicted != labels)[order]][:_MISTAKES].numpy()
        if len(worst) == 0:
            return "<p>None.</p>"
        pictures = (
            figures.picture(
                x,
                f"is {self.classes[int(labels[index])]}",
                f"said {self.classes[int(predicted[index])]}, {confidence[index]:.0%}",
                self.test.name(index),
            )
            for index, x in zip(worst, self.test.batch(worst)[0], strict=True)
        )
        return "<p>The most confident wrong answers on the test split.</p>" + _row(pictures)
