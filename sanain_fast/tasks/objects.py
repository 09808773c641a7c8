"""Objects: each one is found, counted and measured, even where they touch.

The network segments into the classes of `data/masks/objects.py`, and `watershed` cuts along the
borders. A row of `kept` has a sample's `soft_sums`, and then its `Matches.counts`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast.data.dataset import Data, Split
from sanain_fast.data.io.raster import Raster
from sanain_fast.data.io.scales import scale_of
from sanain_fast.data.masks.legend import UNLABELLED
from sanain_fast.data.masks.objects import NAMES, Numbers
from sanain_fast.data.masks.patches import MaskSplit, fill_gaps
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.preprocess.whole import WholeSample
from sanain_fast.tasks import maps, matching, measures, overlays, watershed
from sanain_fast.tasks.matching import IOUS
from sanain_fast.tasks.sections import Panels, Section, Table
from sanain_fast.tasks.segment import Beside, Segment, loss_of, soft_sums
from sanain_fast.tasks.task import Labels, Measure

_SUMS = 4 * len(NAMES)
_MEASURED = 32  # training masks, evenly chosen, show the objects' sizes
_SMALLEST = 0.5  # percent of the objects are smaller than any that is predicted
_DEVIATION = 0.2  # of whether one object is matched, at an F1 of 0.96
_WORST, _TYPICAL = 4, 2


def _f1(counts: Tensor) -> Tensor:
    """Take `Matches.counts` as [..., counts], and return [..., IOUS]."""
    return 2 * counts[..., 2:] / counts[..., :2].sum(-1, keepdim=True)


def _average_precision(counts: Tensor) -> Tensor:
    """The share of matches among the matches, misses and false objects, as is usual for cells."""
    return counts[..., 2:] / (counts[..., :2].sum(-1, keepdim=True) - counts[..., 2:])


def object_scores(counts: Tensor) -> dict[str, float]:
    """Take each sample's `Matches.counts`. Without a true object, there is no score."""
    if not (true := counts[:, 0]).any():
        return {}
    return {
        "f1": _f1(counts.sum(0))[0].item(),
        "average_precision": _average_precision(counts.sum(0)).mean().item(),
        "count_error": 100 * ((counts[:, 1] - true).abs() / true.clamp_min(1)).mean().item(),
    }


class Objects(Segment):
    separates = True
    scores_batches = False
    measure = Measure("f1", rises=True, spelling="F1")
    shares: ClassVar = {"f1": "F1"}

    @classmethod
    def fitted(cls, data: Data) -> Mapping[str, Any]:
        """The sizes are in the model's pixels."""
        train, sizes = data.splits["train"], []
        assert isinstance(train, MaskSplit)
        if not len(some := np.flatnonzero(train.labels[:, 1])):
            raise ValueError("the training masks hold no object")
        for index in np.unique(some[np.linspace(0, len(some) - 1, _MEASURED).astype(int)]):
            sample, numbers, _ = train.objects(index)
            pixels = np.bincount(numbers.ravel())[1:]
            sizes += (pixels[pixels > 0] * math.prod(sample.zooms)).tolist()
        smallest, usual = np.percentile(sizes or [1], [_SMALLEST, 50]).tolist()
        # Where all objects are alike, one that is cut by the image's edge must still count.
        least = min(smallest, usual / 10)
        return {**super().fitted(data), "least_size": least, "usual_size": usual}

    def describe(self) -> str:
        usual, least = self.facts["usual_size"], math.ceil(self.facts["least_size"])
        return f"objects of about {usual:,.0f} pixels; none under {least:,} is predicted"

    def _objects(self, levels: watershed.Levels, zoom: float = 1) -> tuple[Numbers, int]:
        return watershed.objects(levels, self.facts["least_size"] / zoom)

    def found(
        self, model: nn.Module, sample: WholeSample, read: Preprocessing
    ) -> tuple[Numbers, int]:
        """Return a sample's objects and their count. There are none where it has no data."""
        levels = maps.reduced(model, sample, watershed.levels)
        fill_gaps(levels, sample.raster, read, 0)
        return self._objects(levels, math.prod(sample.zooms))

    def batch_score(self, outputs: Tensor, target: Tensor) -> Tensor:
        return outputs.new_full((), math.nan)

    def keep(self, outputs: Tensor, target: Tensor) -> Tensor:
        """A patch has only its classes, so its true objects are cut from those."""
        counts = []
        for pair in zip(outputs.cpu(), target.cpu(), strict=True):
            labelled = pair[1].sum(0) > 0.5
            said, true = watershed.levels(pair[0]), watershed.levels(pair[1].clamp_min(1e-9).log())
            numbers = (self._objects(each.numpy())[0] for each in (true * labelled, said))
            counts.append(matching.matches(next(numbers), next(numbers), labelled.numpy()).counts())
        return torch.cat([soft_sums(outputs, target).flatten(1), outputs.new_tensor(counts)], 1)

    def _assess_whole(
        self, model: nn.Module, split: MaskSplit, index: int, device: torch.device
    ) -> Tensor:
        sample, true, classes = split.objects(index)
        levels, sums = np.empty(sample.shape, np.uint8), torch.zeros(_SUMS, dtype=torch.float64)
        for window, outputs, target in self._cells(model, sample, classes, device):
            sums += soft_sums(outputs[None], target).flatten().cpu()
            levels[window] = watershed.levels(outputs).cpu().numpy()
        fill_gaps(levels, sample.raster, split.read, 0)
        said, _ = self._objects(levels, math.prod(sample.zooms))
        counts = matching.matches(true, said, classes != UNLABELLED).counts()
        return torch.cat([sums, sums.new_tensor(counts)])

    def scores(self, kept: Tensor, labels: Labels) -> dict[str, float]:
        loss = loss_of(kept[:, :_SUMS].unflatten(1, (4, -1)), self.first).item()
        return {
            **object_scores(kept[:, _SUMS:]),
            "loss": loss,
            "objects": int(kept[:, _SUMS].sum()),
        }

    def rank(self, row: Mapping[str, float], imbalanced: bool) -> tuple[float, float]:
        """An epoch must beat one with twice its training by F1's standard error.

        Among a few hundred objects, the highest F1 is mostly luck, and later epochs are better.
        """
        score, tie = super().rank(row, imbalanced)
        error = _DEVIATION / math.sqrt(row["val_objects"] or 1)
        return score - error * math.log2(row["epoch"]), tie

    def details(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        counts = kept[:, _SUMS:].sum(0)
        found: dict[str, Any] = {"found_objects": int(counts[1])}
        if counts[0]:
            for name, score in (("f1", _f1), ("average_precision", _average_precision)):
                found[f"{name}_by_iou"] = dict(
                    zip(map(str, IOUS), score(counts).tolist(), strict=True)
                )
        return found

    def summary(self, metrics: Mapping[str, Any], imbalanced: bool) -> list[str]:
        counted = f"{metrics['found_objects']:,} objects found, of {metrics['test_objects']:,}"
        if "test_f1" not in metrics:
            lines = ["no test F1, since the test masks hold no object", counted]
        else:
            lines = [
                f"test F1: {metrics['test_f1']:.3f}, at an IoU of {IOUS[0]}",
                f"average precision: {metrics['test_average_precision']:.3f}, "
                f"over IoUs of {IOUS[0]} to {IOUS[-1]}",
                f"{counted}; mean error of a sample's count: {metrics['test_count_error']:.1f}%",
            ]
        if "val_f1" not in metrics:
            lines.append("the last epoch is kept, since the validation masks hold no object")
        return lines

    @property
    def mask_type(self) -> np.dtype[Any]:
        return np.dtype(np.uint16)

    def predicted(
        self,
        model: nn.Module,
        raster: Raster,
        read: Preprocessing,
        source: Path | None = None,
        marks_no_data: bool = True,
    ) -> maps.Prediction:
        assert read.statistics
        numbers, count = self.found(model, read.whole(raster), read)
        if count <= np.iinfo(self.mask_type).max:
            numbers = numbers.astype(self.mask_type)
        scale, no_data = scale_of(raster, source), read.statistics.units.no_data
        table = measures.table(numbers, count, raster, scale, no_data)
        return maps.Prediction(numbers, torch.tensor(count), objects=table)

    def beside_mask(self, axes: int) -> Mapping[str, Beside]:
        files = {"table": Beside(".csv", lambda found: measures.as_csv(found.objects or {}))}
        if axes == 2:
            files["outlines"] = Beside(".geojson", lambda found: measures.as_geojson(found.mask))
        return files

    @property
    def columns(self) -> list[str]:
        return ["count"]

    def rows(self, outputs: Tensor, text: Callable[[str], str]) -> Iterator[list[str]]:
        """Take each sample's count."""
        return ([str(count)] for count in outputs.tolist())

    def tested(
        self, kept: Tensor, labels: Labels, text: Callable[[str], str]
    ) -> Iterator[list[str]]:
        yield ["true_count", "count", *(f"matches_{iou}" for iou in IOUS)]
        yield from ([str(count) for count in row] for row in kept[:, _SUMS:].long().tolist())

    def answer(self, outputs: Tensor) -> dict[str, Any]:
        return {"count": int(outputs)}

    def sections(self, kept: Tensor, split: Split) -> list[Section]:
        if not (counts := kept[:, _SUMS:].sum(0))[0]:
            return []
        rows = [
            ("IoU", *IOUS),
            ("F1", *(f"{score:.3f}" for score in _f1(counts))),
            ("average precision", *(f"{score:.3f}" for score in _average_precision(counts))),
            ("true objects without a match", *(f"{n:,.0f}" for n in counts[0] - counts[2:])),
            ("predicted objects without one", *(f"{n:,.0f}" for n in counts[1] - counts[2:])),
        ]
        note = "A true and a predicted object match if their IoU is at least the column's."
        return [Section("Objects", note, [Table(rows)])]

    def illustrations(self, model: nn.Module, kept: Tensor, split: Split) -> list[Section]:
        assert isinstance(split, MaskSplit)
        f1 = _f1(kept[:, _SUMS:])[:, 0]
        order = [index for index in f1.argsort(stable=True).tolist() if f1[index].isfinite()]

        def shown(index: int, mistakes: bool) -> Panels:
            sample, true, classes = split.objects(index)
            said, count = self.found(model, sample, split.read)
            matches = matching.matches(true, said, classes != UNLABELLED)
            across = (self.facts["usual_size"] / math.prod(sample.zooms)) ** (1 / true.ndim)
            pictures = overlays.outlined(sample, true, said, matches.mistakes(), across, mistakes)
            caption = f"F1 {f1[index]:.3f}, {count:,} objects for {len(matches.true):,}"
            return Panels(pictures, f"{split.name(index)}: {caption}", large=True)

        count = min(_WORST, len(order) // 2)
        middle = order[max(count, (len(order) - _TYPICAL) // 2) :][:_TYPICAL]
        red = "An object without a match is outlined in red."
        typical = f"Test samples with the median F1, where most objects touch. {red}"
        sections = (
            Section("Typical cases", typical, [shown(index, False) for index in middle]),
            Section(
                "Worst cases",
                "Those with the least, where most is wrong.",
                [shown(index, True) for index in order[:count]],
            ),
        )
        return [section for section in sections if section.items]
