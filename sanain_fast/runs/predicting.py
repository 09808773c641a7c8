"""A run's answers for new samples. `sanain-fast predict` prints and writes what this gives."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from sanain_fast._checks import whole_number
from sanain_fast.data.io.maps import writer
from sanain_fast.data.io.raster import for_tiles
from sanain_fast.data.io.scales import scale_of
from sanain_fast.data.preprocess.preprocessing import Sample
from sanain_fast.data.sources.unlabelled import Found, Inputs
from sanain_fast.evaluation.embeddings import EmbeddingReader
from sanain_fast.evaluation.pose import PoseReader
from sanain_fast.evaluation.scores import with_variance
from sanain_fast.nn import SANAIN
from sanain_fast.nn.frame.locating import outline
from sanain_fast.runs import calibration, migrations, poses
from sanain_fast.tasks import maps
from sanain_fast.tasks.segment import Segment

if TYPE_CHECKING:
    from sanain_fast.runs.run_folder import Config

_WITHOUT_NO_DATA = (".nii", ".nii.gz", ".nrrd", ".mha", ".npy", ".bmp")  # they have no such mark
Report = Callable[[Exception], None]


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What a run says of one sample. A field that its task lacks, or was not asked for, is None.

    Attributes:
        path: the sample's file. An array or an image is named by its place in the inputs, as "#0".
        label: a classifier's class.
        confidence: that class's probability.
        labels: those that hold, in a task with several.
        values: a regression's numbers, by name.
        probabilities: each class's, by name.
        variance: that of the outputs over SANAIN's copies. Beside a mask, it is a map.
        pose: how the sample is turned, such as "45°".
        frame: beside the pose, the place, size, elongation and direction of the object that the
            run's frame found, by the names of the command's columns.
        embedding: the sample's invariant features.
        mask: the values of the mask that the command writes, or each pixel's object from 1. It is
            upright, and lies on the sample as that was read.
        no_data: the mask's value where the sample has no data, if it has such a value.
        shares: each class's share of the mask, by name.
        count: the number of objects.
        objects: the columns of the table of objects, by name.
    """

    path: str
    _outputs: Tensor  # what `Task.rows` takes of this sample
    label: str | None = None
    confidence: float | None = None
    labels: tuple[str, ...] | None = None
    values: Mapping[str, float] | None = None
    probabilities: Mapping[str, float] | None = None
    variance: float | NDArray[np.float32] | None = None
    pose: str | None = None
    frame: Mapping[str, float | str] | None = None
    embedding: NDArray[np.float32] | None = None
    mask: NDArray[Any] | None = None
    no_data: int | None = None
    shares: Mapping[str, float] | None = None
    count: int | None = None
    objects: Mapping[str, NDArray[Any]] | None = None

    def geojson(self) -> str:
        """Return the outlines of an image's objects, as the command writes them."""
        if self.objects is None or self.mask is None or self.mask.ndim != 2:
            raise ValueError("only the objects of an image have outlines")
        from sanain_fast.tasks import measures  # its libraries are slow to load

        return measures.as_geojson(self.mask).decode()

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in vars(self).items() if v is not None and k[0] != "_")
        return f"Prediction({', '.join(given)})"


class Wanted(NamedTuple):
    """The flags of `predict` that add to an answer."""

    probabilities: bool = False
    variance: bool = False
    pose: bool = False
    embeddings: bool = False


def inputs_for(
    config: "Config", samples: Iterable[Sample], report: Report, path_column: str | None = None
) -> Inputs:
    columns = [path_column] if path_column else [config.settings.path_column, "path"]
    return Inputs(samples, config.preprocessing, report, [*filter(None, columns)])


def _raise(error: Exception) -> None:
    raise error


@dataclass(frozen=True, eq=False)
class Predictor:
    """The `predict` of a loaded `model`. `metrics` is the path of its run's metrics."""

    model: nn.Module = field(repr=False)
    config: "Config" = field(repr=False)
    metrics: Path

    def __call__(
        self,
        inputs: Sample | Iterable[Sample],
        *,
        probabilities: bool = False,
        variance: bool = False,
        pose: bool = False,
        embeddings: bool = False,
        batch_size: int = 32,
        path_column: str | None = None,
        on_error: Report | None = None,
    ) -> list[Prediction]:
        """Return a `Prediction` for each sample, as `sanain-fast predict` gives them.

        Args:
            inputs: a file, a folder, a table of files, a Pillow image or an array, or several of
                them. An array is read as the same .npy would be, so it may be a stack of samples.
            on_error: gets the error of a sample that has no answer, and the others then go on.
                Without it, that error is raised.

        The other arguments are the command's flags.
        """
        one = isinstance(inputs, str | os.PathLike | np.ndarray | Image.Image)
        several: Any = [inputs] if one else inputs
        wanted, doubts = Wanted(probabilities, variance, pose, embeddings), list[str]()
        samples = inputs_for(self.config, several, on_error or _raise, path_column)
        modes = {module: module.training for module in self.model.modules()}
        try:
            self.model.eval()
            if self.config.task.dense:
                self.check_for_masks(wanted)
                with for_tiles():
                    found = list(samples.map(lambda each: self._with_mask(each, variance)))
            else:
                size = whole_number("batch_size", batch_size, 1)
                found = list(self.rows(samples, wanted, size, doubts.append))
        finally:
            for module, training in modes.items():
                module.training = training
        for doubt in (*doubts, *samples.warnings()):
            warnings.warn(doubt, stacklevel=2)
        return found

    # One answer for each sample

    def rows(
        self, inputs: Inputs, wanted: Wanted, batch_size: int, warn: Callable[[str], None]
    ) -> Iterator[Prediction]:
        """Refuse at once what the run cannot give. The samples are read as they are asked for."""
        task, settings, run = self.config.task, self.config.settings, self.metrics.parent
        if wanted.variance and not isinstance(self.model, SANAIN):
            raise ValueError(f"{run}: --variance needs a run with --method sanain")
        if wanted.variance and settings.copies == 1:
            warn(f"{run} has one copy, so its variance is 0; train more --copies")
        to_apply = {}
        if wanted.probabilities and not calibration.of(self.model):  # as in format 1 or 2
            task.probabilities(torch.zeros(1, task.outputs))  # a task that has none says so
            if not (to_apply := migrations.calibration(self.metrics)):
                warn(f"{run} has no calibration; train --resume would add it")
        reader = PoseReader(self.model, task.outputs) if wanted.pose else None
        embedder = EmbeddingReader(self.model) if wanted.embeddings else None
        size = min(batch_size, settings.micro_batch or batch_size)
        device = next(self.model.parameters()).device

        @torch.no_grad()
        def answers(x: Tensor) -> tuple[Tensor, dict[str, list[Any]]]:
            """Return a batch's outputs, and the wanted fields with an entry for each sample."""
            more: dict[str, list[Any]] = {}
            with ExitStack() as stack:
                for watching in [each.watching for each in (reader, embedder) if each]:
                    stack.enter_context(watching())
                if wanted.variance:
                    outputs, variances = with_variance(self.model, x)
                    more["variance"] = variances.tolist()
                else:
                    outputs = self.model(x)
            if reader:
                more["pose"] = reader.poses(x, outputs)
            if embedder:
                more["embedding"] = list(embedder.embeddings(len(x)).cpu().numpy())
            if wanted.probabilities:
                chances = task.probabilities(calibration.applied(to_apply, outputs)).tolist()
                more["probabilities"] = [dict(zip(task.names, p, strict=True)) for p in chances]
            return outputs.cpu(), more

        def read(found: Found) -> tuple[str, Tensor, dict[str, float | str] | None]:
            x, placement = self.config.preprocessing.placed(found.raster)
            if not (wanted.pose and settings.framed):
                return found.name, x, None
            centre, covariance = (each[0].double().numpy() for each in outline(x[None]))
            scale = scale_of(found.raster, found.file if found.whole_file else None)
            return found.name, x, poses.described(centre, covariance, placement, scale)

        def predictions() -> Iterator[Prediction]:
            samples = inputs.map(read)
            while batch := list(islice(samples, size)):
                names, tensors, frames = zip(*batch, strict=True)
                outputs, more = answers(torch.stack(tensors).to(device))
                more["frame"] = list(frames)
                for at, (name, own) in enumerate(zip(names, outputs, strict=True)):
                    if own.isfinite().all():
                        extras = {key: column[at] for key, column in more.items()}
                        yield Prediction(name, own, **task.answer(own), **extras)
                    else:
                        inputs.report(ValueError(f"{name}: the model's output is NaN or infinite"))

        return predictions()

    # An answer at every pixel

    def check_for_masks(self, wanted: Wanted) -> None:
        for name in ("probabilities", "pose", "embeddings"):
            if getattr(wanted, name):
                raise ValueError(f"{self.metrics.parent} makes masks, so it has no --{name}")

    def mask(self, found: Found) -> maps.Prediction:
        task, source = self.config.task, found.file if found.whole_file else None
        assert isinstance(task, Segment)
        suffix, _ = writer(source, len(found.raster.sides), task.mask_type)
        marks_no_data = suffix not in _WITHOUT_NO_DATA
        read = self.config.preprocessing
        return task.predicted(self.model, found.raster, read, source, marks_no_data)

    def variance_map(self, found: Found) -> NDArray[np.float32]:
        return maps.variance(self.model, self.config.preprocessing.whole(found.raster))

    def _with_mask(self, found: Found, variance: bool) -> Prediction:
        said = self.mask(found)
        whole = Prediction(
            found.name,
            said.totals,
            mask=said.mask,
            no_data=said.no_data,
            objects=said.objects,
            **self.config.task.answer(said.totals),
        )
        return replace(whole, variance=self.variance_map(found)) if variance else whole
