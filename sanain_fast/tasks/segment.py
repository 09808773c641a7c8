"""Segmentation: a class at each pixel. It trains on patches, and is scored on whole samples.

A target is [batch, classes, *spatial]. Its classes sum to 1 at a labelled pixel and to 0 at any
other, so it can be resampled like an image.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sanain_fast.data.dataset import Data, Indices, Split
from sanain_fast.data.io.raster import Raster, Window
from sanain_fast.data.masks.legend import Legend
from sanain_fast.data.masks.patches import MaskSplit, fill_gaps, one_hot
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.preprocess.whole import WholeSample
from sanain_fast.tasks import maps, overlays, tiling
from sanain_fast.tasks.sections import Panels, Section, Table, score_cells
from sanain_fast.tasks.task import Labels, Measure, Task, some_of

_FEWEST_PATCHES = 64  # in an epoch
_PIXELS = 64**2  # a patch counts as one sample for each so many pixels; see `Task.worth`
_STRATUM = 5  # samples that a class needs for the splits to balance it
_WORST, _TYPICAL = 4, 2


class Beside(NamedTuple):
    """A file that goes with a predicted mask."""

    suffix: str
    content: Callable[[maps.Prediction], bytes]


def soft_sums(logits: Tensor, target: Tensor) -> Tensor:
    """Return [batch, 4, classes]: the cross-entropy, and the pixels found, said and true."""
    logs, target = logits.float().flatten(2).log_softmax(1), target.flatten(2)
    said = logs.exp()
    parts = -logs * target, said * target, said * target.sum(1, keepdim=True), target
    return torch.stack([part.sum(2) for part in parts], 1)


def loss_of(sums: Tensor, first: int) -> Tensor:
    entropy, found, said, true = sums.sum(0)
    dice = (2 * found + 1) / (said + true + 1)
    return entropy.sum() / true.sum().clamp_min(1) + 1 - dice[first:].mean()


class Segment(Task):
    targets = "mask"
    dense = True
    relighting = 0.25
    measure = Measure("dice", rises=True, spelling="Dice")
    output_name = "logits"
    shares: ClassVar = {"dice": "Dice"}

    @classmethod
    def fitted(cls, data: Data) -> Mapping[str, Any]:
        read, surveys = data.preprocessing, data.splits["train"].surveys or ()
        pixels = [math.prod(s.shape[:-1]) * math.prod(read.zooms(s.spacing)) for s in surveys]
        cover = float(np.mean(pixels)) / math.prod(read.size)
        draws = max(round(cover), math.ceil(_FEWEST_PATCHES / len(pixels)))
        return {**data.facts, "cover": cover, "draws": draws, "pixels": math.prod(read.size)}

    @property
    def cover(self) -> float:
        return self.facts["cover"]

    @property
    def draws(self) -> int:
        return self.facts["draws"]

    @property
    def worth(self) -> float:
        return max(self.facts["pixels"] / _PIXELS, 1)

    @property
    def legend(self) -> Legend:
        return Legend(**self.facts["legend"])

    @property
    def first(self) -> int:
        """The number of the first class that is scored. Only a background comes before it."""
        return 1 if self.facts.get("legend", {}).get("background", True) else 0

    def describe(self) -> str:
        background = "the background first" if self.first else "and no background"
        return f"{len(self.names)} classes, {background}: {some_of(self.names)}"

    def strata(self, labels: Labels) -> Indices:
        """A sample's stratum is its rarest class. Very rare ones share one, as do empty masks."""
        has = labels[:, self.first :] > 0
        rarest = np.where(has, has.sum(0), len(labels) + 1).argmin(1)
        sizes = np.bincount(rarest, has.any(1))
        kinds = np.where(has.any(1), np.where(sizes[rarest] < _STRATUM, -1, rarest), -2)
        return np.unique(kinds, return_inverse=True)[1]

    def adopt(self, labels: Labels, names: tuple[str, ...]) -> Labels:
        """Other data was read with this task's legend."""
        return labels

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Cross-entropy, plus 1 less the soft Dice of the batch's objects."""
        return loss_of(soft_sums(outputs, target), self.first)

    def batch_score(self, outputs: Tensor, target: Tensor) -> Tensor:
        said = (outputs == outputs.amax(1, keepdim=True)) * target.sum(1, keepdim=True)
        axes = (0, *range(2, target.ndim))
        dice = 2 * (said * target).sum(axes) / (said + target).sum(axes)
        return dice[self.first :].nanmean()

    def keep(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return `soft_sums`, and three more counts of the pixels where a class is the likeliest.

        They count those that truly have it, those that have any label, and all.
        """
        likeliest = one_hot(outputs.max(1).indices, self.outputs)
        said = likeliest * target.sum(1, keepdim=True)
        hard = torch.stack([x.flatten(2).sum(2) for x in (said * target, said, likeliest)], 1)
        return torch.cat([soft_sums(outputs, target), hard], 1)

    def assess(
        self,
        model: nn.Module,
        split: Split,
        order: int | Sequence[Indices],
        device: torch.device,
        workers: int | None = None,
    ) -> Tensor:
        assert isinstance(split, MaskSplit)
        indices = range(len(split)) if isinstance(order, int) else np.concatenate(order)
        model.eval()
        return torch.stack([self._assess_whole(model, split, index, device) for index in indices])

    def _assess_whole(
        self, model: nn.Module, split: MaskSplit, index: int, device: torch.device
    ) -> Tensor:
        """Return one sample's row of `kept`."""
        sample, classes = split.whole(index)
        cells = self._cells(model, sample, classes, device)
        sums = torch.cat([self.keep(outputs[None], target) for _, outputs, target in cells])
        return sums.cpu().double().sum(0)  # some GPUs lack float64

    def _cells(
        self,
        model: nn.Module,
        sample: WholeSample,
        classes: NDArray[np.uint8],
        device: torch.device,
    ) -> Iterator[tuple[Window, Tensor, Tensor]]:
        """Yield what `tiling.cells` does, and each cell's target as a batch of one."""
        for window, outputs in tiling.cells(model, sample, device):
            true = torch.from_numpy(classes[window])[None].to(device)
            yield window, outputs, one_hot(true, self.outputs)

    def _overlaps(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        """Return Dice and IoU as [samples, scored classes].

        They are NaN where a class is neither true nor said, and for one that no sample has.
        """
        true, found, said = kept[:, 3:6, self.first :].unbind(1)
        found = found.where(true.any(0), math.nan)
        return 2 * found / (said + true), found / (said + true - found)

    def _means(self, **overlaps: Tensor) -> dict[str, float]:
        """Return the mean of each over its samples and then its classes, if it has any."""
        means = {name: each.nanmean(0).nanmean() for name, each in overlaps.items()}
        return {name: mean.item() for name, mean in means.items() if mean.isfinite()}

    def scores(self, kept: Tensor, labels: Labels) -> dict[str, float]:
        dice, iou = self._overlaps(kept)
        loss = loss_of(kept[:, :4], self.first).item()
        return {**self._means(dice=dice), "loss": loss, **self._means(iou=iou)}

    def telling(self, labels: Labels) -> NDArray[np.bool_]:
        return np.asarray(labels[:, self.first :].any(1))

    def rank(self, row: Mapping[str, float], imbalanced: bool) -> tuple[float, float]:
        """Without objects, the validation loss would favour a model that finds none."""
        if f"val_{self.measure.key}" not in row:
            return math.inf, -row["epoch"]
        return self.measure.rank(row)

    def details(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        def by_name(overlaps: Tensor) -> dict[str, float]:
            pairs = zip(self.names[self.first :], overlaps.nanmean(0).tolist(), strict=True)
            return {name: value for name, value in pairs if math.isfinite(value)}

        (dice, iou), (pooled, _) = self._overlaps(kept), self._overlaps(kept.sum(0, keepdim=True))
        found = {"class_dice": by_name(dice), "class_iou": by_name(iou)}
        scored = (kept[:, 5].double().sum() / kept[:, 6].double().sum()).item()
        absent = [name for name in self.names[self.first :] if name not in found["class_dice"]]
        more = {"scored_share": scored, "absent_classes": absent}
        return found | self._means(pooled_dice=pooled) | more

    def summary(self, metrics: Mapping[str, Any], imbalanced: bool) -> list[str]:
        if "test_dice" not in metrics:
            lines = ["no test Dice, since the test masks hold no object"]
        else:
            lines = [f"test Dice: {metrics['test_dice']:.3f}, IoU: {metrics['test_iou']:.3f}"]
            if (share := metrics.get("scored_share", 1)) < 1:
                percent = min(100 * share, 99.9)
                lines[0] += f", on the {percent:.3g}% of the pixels that have a label"
            if len(each := metrics["class_dice"]) > 1:
                scores = [f"{name} {dice:.3f}" for name, dice in each.items()]
                lines.append(f"Dice by class: {some_of(scores)}")
            if absent := metrics.get("absent_classes"):
                lines.append(f"no Dice for {some_of(absent)}, which the test masks lack")
        if "val_dice" not in metrics:
            lines.append("the last epoch is kept, since the validation masks hold no object")
        return lines

    @property
    def mask_type(self) -> np.dtype[Any]:
        """That of a predicted mask, unless its values need a wider one."""
        return self.legend.values().dtype

    def predicted(
        self,
        model: nn.Module,
        raster: Raster,
        read: Preprocessing,
        source: Path | None = None,
        marks_no_data: bool = True,
    ) -> maps.Prediction:
        """`source` is the file that holds just this sample. Its mask's may not mark no data."""
        legend, classes = self.legend, maps.classes(model, read.whole(raster))
        values = written = legend.values()
        no_data = None
        # The pixels without data get one more class, which has no share.
        if legend.marks_gaps and fill_gaps(classes, raster, read, len(values)):
            if legend.background and not marks_no_data:
                written = np.append(values, values[0])
            else:
                no_data = legend.no_data()
                written = np.append(values, values.dtype.type(no_data))
        counts = torch.from_numpy(classes).flatten().bincount(minlength=len(values))[: len(values)]
        shares = counts.double() / counts.sum()
        return maps.Prediction(written[classes], shares, legend.palette(), no_data)

    def beside_mask(self, axes: int) -> Mapping[str, Beside]:
        """Return the other files that `predict` writes for a sample, by their column's name."""
        return {}

    @property
    def columns(self) -> list[str]:
        return [f"share_{name}" for name in self.names[self.first :]]

    def rows(self, outputs: Tensor, text: Callable[[str], str]) -> Iterator[list[str]]:
        """Take each class's share of a sample's pixels."""
        return (
            [f"{share:.6g}" for share in shares] for shares in outputs[:, self.first :].tolist()
        )

    def tested(
        self, kept: Tensor, labels: Labels, text: Callable[[str], str]
    ) -> Iterator[list[str]]:
        dice, iou = self._overlaps(kept)
        yield [f"{score}_{name}" for score in ("dice", "iou") for name in self.names[self.first :]]
        for row in torch.cat([dice, iou], 1).tolist():
            yield ["" if math.isnan(score) else f"{score:.6g}" for score in row]

    def answer(self, outputs: Tensor) -> dict[str, Any]:
        shares = outputs[self.first :].tolist()
        return {"shares": dict(zip(self.names[self.first :], shares, strict=True))}

    def sections(self, kept: Tensor, split: Split) -> list[Section]:
        details, shares = self.details(kept, split.labels), kept[:, 3].sum(0) / kept[:, 3].sum()
        columns = details["class_dice"], details["class_iou"]
        rows = [
            (
                name,
                overlays.colour_name(number - self.first),
                f"{shares[number]:.2%}",
                *score_cells(name, *columns),
            )
            for number, name in enumerate(self.names[self.first :], self.first)
        ]
        note = "Each is the mean over the samples in which the class is present or predicted."
        return [
            Section("Classes", note, [Table([("class", "colour", "pixels", "Dice", "IoU"), *rows])])
        ]

    def illustrations(self, model: nn.Module, kept: Tensor, split: Split) -> list[Section]:
        assert isinstance(split, MaskSplit)
        dice = self._overlaps(kept)[0].nanmean(1)
        order = [index for index in dice.argsort(stable=True).tolist() if dice[index].isfinite()]

        def shown(index: int) -> Panels:
            sample, true = split.whole(index)
            pictures = overlays.panels(sample, true, maps.classes(model, sample), self.first)
            return Panels(pictures, f"{split.name(index)}: Dice {dice[index]:.3f}")

        count = min(_WORST, len(order) // 2)
        middle = order[max(count, (len(order) - _TYPICAL) // 2) :][:_TYPICAL]
        sections = (
            ("Typical cases", "Test samples with the median Dice.", middle),
            ("Worst cases", "Those with the least. A large one is shown in part.", order[:count]),
        )
        return [Section(title, note, [*map(shown, some)]) for title, note, some in sections if some]
