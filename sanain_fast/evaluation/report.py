"""One self-contained HTML page about a run. It has no scripts and fetches nothing."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.data.dataset import Split
from sanain_fast.data.preprocess.canvas import centred
from sanain_fast.evaluation import figures, robustness
from sanain_fast.evaluation.saliency import saliency
from sanain_fast.models.zoomed import ZoomAverage, zoom_factors, zoomed
from sanain_fast.nn import SANAIN
from sanain_fast.tasks.sections import Section
from sanain_fast.tasks.task import Task

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1060px;
  margin: 24px auto; padding: 0 16px }
h1, td, figcaption { overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 0 } h2 { font-size: 18px; margin: 28px 0 4px }
p { margin: 4px 0 10px; color: #555 } .result { font-size: 18px; color: inherit }
.row { display: flex; flex-wrap: wrap; gap: 12px } .row .row { gap: 3px } .wide { overflow-x: auto }
figure { margin: 0; font-size: 13px }
.chart { width: 340px; align-self: end }
.chart svg { width: 100%; height: auto }
.sample { width: 83px; font-size: 11px } .case { max-width: 516px } .panel { width: 170px }
.crop .panel { width: 256px }
.sample img, .panel img { width: 100%; image-rendering: pixelated }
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


def _section(section: Section) -> str:
    return f"<p>{escape(section.note)}</p>{_row(map(figures.item, section.items))}"


@dataclass(frozen=True)
class Report:
    """`kept` is what the task kept of the outputs on `test`. A curve may use `probes` samples."""

    title: str
    model: nn.Module
    task: Task
    test: Split
    kept: Tensor
    history: Sequence[Mapping[str, float]]
    metrics: Mapping[str, Any]
    summary: Sequence[str]
    settings: Mapping[str, Any]
    batch_size: int
    probes: int

    def html(self) -> str:
        metrics, measure = self.metrics, self.task.measure
        val = measure.text(metrics.get(f"val_{measure.key}"))
        lines = "<br>".join(escape(line[:1].upper() + line[1:]) for line in self.summary)
        device = next(self.model.parameters()).device
        shown = np.random.default_rng(0).permutation(len(self.test))[: min(6, self.batch_size)]
        x = self.test.batch(shown)[0].to(device)
        own = self.task.sections(self.kept, self.test)
        own += self.task.illustrations(self.model, self.kept, self.test)
        sections = {
            "Cross-validation": self._folds(),
            "Training": self._curves(),
            "What the frame shows": self._frames(x),
            "Both ends of the learned range": self._ends(x[:4]),
            "The zoomed copies": self._zooms(x[:4]),
            f"{measure.title} under distortion": self._sweeps(),
            **{each.title: _section(each) for each in own},
            "Where the model looked": self._looks(x),
            "Settings": figures.table(self.settings.items()),
        }
        return (
            '<!doctype html><html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
            f"<title>{escape(self.title)}</title><style>{_STYLE}</style></head><body>"
            f'<h1>{escape(self.title)}</h1><p class="result"><b>{lines}</b></p>'
            f"<p>On {len(self.test):,} samples, with the model of "
            f"epoch {metrics['best_epoch']} (validation {measure.name} {val}).</p>"
            + "".join(f"\n<h2>{escape(name)}</h2>{body}" for name, body in sections.items() if body)
            + "\n</body></html>\n"
        )

    def _title(self, against: str = "") -> str:
        measure = self.task.measure
        return ", ".join(filter(None, [measure.title + against, measure.unit]))

    def _folds(self) -> str:
        measure = self.task.measure
        if not (summary := self.metrics.get("cross_validation", {}).get(f"test_{measure.key}")):
            return ""
        rows = [("fold", measure.name), *enumerate(map(measure.text, summary["folds"]), 1)]
        note = f"Each fold is scored by a model that did not see it: {measure.spread(summary)}."
        return f"<p>{escape(note)}</p>{figures.table(rows)}"

    def _column(self, key: str) -> list[float]:
        return [row.get(key, math.nan) for row in self.history]

    def _curves(self) -> str:
        measure = self.task.measure.key
        plots = {
            "Loss": {"train": "train_loss", "validation": "val_loss"},
            self._title(): {"train": f"train_{measure}", "validation": f"val_{measure}"},
            "Learned range": {name: name for name in self.metrics["learned"]},
        }
        epochs = [row["epoch"] for row in self.history]
        return _row(
            figures.chart(
                title,
                epochs,
                {name: self._column(key) for name, key in keys.items()},
                xlabel="epoch",
            )
            for title, keys in plots.items()
            if keys
        )

    def _frames(self, x: Tensor) -> str:
        if not isinstance(self.model, SANAIN) or self.model.frame is None:
            return ""
        pairs = zip(x, self.model.frame.eval()(x), strict=True)
        shown = (_row([figures.picture(a, "input"), figures.picture(b, "frame")]) for a, b in pairs)
        note = "The network sees only the frame. If that misses what matters, give --frame none."
        return f"<p>{note}</p>{_row(shown)}"

    def _ends(self, x: Tensor) -> str:
        if not isinstance(self.model, SANAIN) or self.model.scale_range == (1, 1):
            return ""
        if self.model.frame is not None:  # its predictions stretch nothing
            return ""
        low, high = self.model.scale_range
        factors = (low, 1, high)
        scale = x.new_ones(len(factors), len(x), x.ndim - 2)
        axes = slice(None) if self.model.scaling == "isotropic" else slice(-1, None)
        scale[..., axes] = x.new_tensor(factors)[:, None, None]
        return _row(
            _row(figures.picture(y, f"× {f:.2f}") for y, f in zip(copies, factors, strict=True))
            for copies in ops.warp_copies(x, scale, self.model.fill).unbind(1)
        )

    def _zooms(self, x: Tensor) -> str:
        average = next((m for m in self.model.modules() if isinstance(m, ZoomAverage)), None)
        if average is None:
            return ""
        copies = {f: zoomed(x, f, average.fill) for f in sorted(zoom_factors(average.zoom))}
        shown = {f"× {f:.2f}": [centred(y, x.shape[2:]) for y in ys] for f, ys in copies.items()}
        return _row(
            _row(figures.picture(ys[at], title) for title, ys in shown.items())
            for at in range(len(x))
        )

    def _looks(self, x: Tensor) -> str:
        if self.task.dense:
            return ""
        pairs = zip(x, saliency(self.model, x), strict=True)
        shown = (
            _row([figures.picture(a, "input"), figures.picture(b, "effect")]) for a, b in pairs
        )
        return f"<p>Bright where a change would most move the largest output.</p>{_row(shown)}"

    def _sweeps(self) -> str:
        if (chosen := robustness.chosen(self.test, self.probes)) is None:
            return "<p>Too few test samples or groups, or too little time, for a curve.</p>"
        fill, split = self.settings["fill"], self.test.subset(chosen)
        curves = robustness.curves(self.model, self.task, split, self.batch_size, fill)
        values = [value for curve in curves.values() for point in curve for value in point]
        if not all(map(math.isfinite, values)):
            return "<p>Too few test samples have a score for a curve.</p>"
        charts = (
            figures.chart(
                self._title(f" against {kind}"),
                robustness.AMOUNTS[kind],
                {kind: [point.score for point in curves[kind]]},
                band=[(point.low, point.high) for point in curves[kind]],
                xlabel=label,
                xticks=ticks,
                ylim=(min(0, *values), max(self.task.output_scale, *values)),
            )
            for kind, (label, ticks) in _SWEEPS.items()
        )
        note = "On one patch from each of" if self.task.dense else "On"
        note += f" {len(split):,} of the {len(self.test):,} test samples."
        note += " The band is the 95% interval. What leaves the frame is lost."
        if fill == "reflect":
            note += " What enters it is a mirror image."
        return f"<p>{note}</p>{_row(charts)}"
