"""What a run lists sample by sample: its splits, the test's answers, and what to label next."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor, nn

from sanain_fast.data.dataset import Data, Split
from sanain_fast.data.masks.patches import MaskSplit
from sanain_fast.runs import tables
from sanain_fast.runs.tables import as_text
from sanain_fast.tasks.segment import Segment
from sanain_fast.tasks.task import Task
from sanain_fast.training import guessing

Rows = Iterator[list[str]]


def _named(split: Split) -> Rows:
    """Yield a header, and then each sample's name and any group."""
    yield ["sample"] if split.groups is None else ["sample", "group"]
    for index in range(len(split)):
        group = [] if split.groups is None else [as_text(str(split.groups[index]))]
        yield [as_text(split.name(index)), *group]


def _splits(data: Data) -> Rows:
    grouped = any(split.groups is not None for split in data.splits.values())
    yield ["split", "sample", "group"] if grouped else ["split", "sample"]
    for name, split in data.splits.items():
        _, *rows = _named(split)
        yield from ([name, *cells] for cells in rows)


def write(folder: Path, model: nn.Module, task: Task, data: Data, kept: Tensor) -> None:
    """`kept` is that of the test split."""
    test = data.splits["test"]
    tables.write(folder / tables.SPLITS, _splits(data))
    rows = zip(_named(test), task.tested(kept, test.labels, as_text), strict=True)
    tables.write(folder / tables.PREDICTIONS, (name + cells for name, cells in rows))
    if isinstance(task, Segment) and isinstance(test, MaskSplit):
        places = {test.name(index): index for index in range(len(test))}  # a row may be repeated
        rasters = ((name, test.read.raster(test.items[at])) for name, at in places.items())
        masks = ((name, task.predicted(model, x, test.read).mask) for name, x in rasters)
        tables.write_arrays(folder / tables.MASKS, masks)


def write_label_next(folder: Path, task: Task, names: Sequence[str], logits: Tensor) -> Path:
    """The guesses are not in a column "label", so that nobody trains on them by mistake."""
    chances, classes = (each.tolist() for each in logits.double().softmax(1).topk(2))

    def rows() -> Rows:
        yield ["path", "guess", "confidence", "runner_up"]
        for at in guessing.worth_labelling(logits):
            first, second = (as_text(task.names[number]) for number in classes[at])
            yield [as_text(names[at]), first, f"{chances[at][0]:.4f}", second]

    return tables.write(folder / tables.LABEL_NEXT, rows())
