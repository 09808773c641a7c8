"""The questions that the loop, the run folder and the commands put to a task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sanain_fast.data.dataset import Data, Indices, Split
from sanain_fast.data.masks.legend import Legend
from sanain_fast.tasks import TASKS
from sanain_fast.tasks.intervals import Groups
from sanain_fast.tasks.sections import Section

Labels = NDArray[Any]  # a split's, one entry a sample


@dataclass(frozen=True)
class Measure:
    """The score that chooses the best epoch. It is stored as `train_KEY`, `val_KEY`, `test_KEY`."""

    key: str
    unit: str = ""
    decimals: int = 3
    rises: bool = False  # whether more is better
    spelling: str = ""
    form: str = "f"  # or "g", which makes `decimals` count all digits

    @property
    def name(self) -> str:
        return self.spelling or self.key.replace("_", " ")

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    def number(self, value: float) -> str:
        return f"{value:.{self.decimals}{self.form}}"

    def text(self, value: float | None) -> str:
        """A split may have no score, as one without any object has no Dice."""
        return "undefined" if value is None else self.number(value) + self.unit

    def spread(self, summary: Mapping[str, Any]) -> str:
        """Describe an entry of the metrics' "cross_validation"."""
        mean, deviation = self.text(summary["mean"]), summary["std"]
        count = sum(score is not None for score in summary["folds"])
        return f"mean {mean}, standard deviation {self.number(deviation)}, over {count} folds"

    def rank(self, row: Mapping[str, float]) -> tuple[float, float]:
        """Order the rows of a history, with the best first."""
        if (score := row.get(f"val_{self.key}")) is None:
            return math.inf, row["val_loss"]
        return -score if self.rises else score, row["val_loss"]


@dataclass(frozen=True)
class Task(ABC):
    """A task on the targets that the data calls `names`, such as its classes. It must pickle.

    `facts` is whatever else the run folder keeps of them.
    """

    names: tuple[str, ...]
    facts: Mapping[str, Any] = field(default_factory=dict)

    targets: ClassVar[str] = "class"  # what it asks the data for, as in `Hints`
    dense: ClassVar[bool] = False  # whether it has outputs at each pixel, and trains on patches
    separates: ClassVar[bool] = False  # whether it tells the objects of a mask apart
    scores_batches: ClassVar[bool] = True  # whether training has a `measure` too
    rescales: ClassVar[bool] = True  # whether an enlarged or tilted sample has a known target
    relighting: ClassVar[float] = 0  # how much augmentation varies contrast and brightness
    measure: ClassVar[Measure]
    shares: ClassVar[Mapping[str, str]] = {}  # the scores from 0 to 1 with an interval, and names
    output_name: ClassVar[str]  # in an exported model
    loss_is_cross_entropy: ClassVar[bool] = False  # which SANAIN fuses, and the baselines assume

    # A new run

    @classmethod
    def fitted(cls, data: Data) -> Mapping[str, Any]:
        """Return the `facts`, from the training split."""
        return data.facts

    @property
    def cover(self) -> float:
        """How many inputs it takes to cover one sample."""
        return 1

    @property
    def draws(self) -> int:
        """How many inputs an epoch takes from each sample."""
        return 1

    @property
    def worth(self) -> float:
        """How many samples one input counts as, when the norms' statistics are measured.

        A large patch counts as several, so fewer of them are needed.
        """
        return 1

    # Targets

    @property
    def legend(self) -> Legend | None:
        """What the values of its masks mean, if it has masks."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """Say in one line what the targets are."""

    @abstractmethod
    def strata(self, labels: Labels) -> Indices:
        """Number the kinds of sample from 0. Folds and `--per-class` balance them."""

    @abstractmethod
    def adopt(self, labels: Labels, names: tuple[str, ...]) -> Labels:
        """Return the labels of other data, which has its own `names`, in this task's terms."""

    def moved(self, target: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the target of a batch whose inputs went through `move`."""
        return move(target) if self.dense else target

    # Head and loss

    @property
    def outputs(self) -> int:
        """The width of the backbone's last layer."""
        return len(self.names)

    def finished(self, backbone: nn.Module) -> nn.Module:
        """Return the backbone with whatever turns its last layer into the outputs."""
        return backbone

    @property
    def output_scale(self) -> float:
        """The size of a usual difference between outputs."""
        return 1

    @abstractmethod
    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the batch's mean loss. A method adds its own terms to it."""

    def smoothing(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return what label smoothing of a share of 1 would add to the loss."""
        return outputs.new_zeros(())

    # Metrics

    @abstractmethod
    def batch_score(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return the `measure` of a training batch, or NaN if it has none. Never wait for it."""

    def keep(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Return what the scores need of each sample. It is held for a whole split, as `kept`."""
        return outputs

    def assess(
        self,
        model: nn.Module,
        split: Split,
        order: int | Sequence[Indices],
        device: torch.device,
        workers: int | None = None,
    ) -> Tensor:
        """Return `kept` for the samples that `order` gives, as in `Split.batches`."""
        return outputs_of(model, self, split.batches(order, device, workers=workers))

    @abstractmethod
    def scores(self, kept: Tensor, labels: Labels) -> dict[str, float]:
        """Return the `measure`, "loss" and any other numbers for the history and the metrics."""

    def sample_losses(self, kept: Tensor, labels: Labels) -> Tensor:
        """Return each sample's own loss, by which the command's trials are compared."""
        if type(self).keep is Task.keep:  # the outputs, whose loss is quicker than all the scores
            pairs = zip(kept.split(1), torch.as_tensor(labels).split(1), strict=True)
            return torch.stack([self.loss(*pair) for pair in pairs]).double()
        scores = (self.scores(kept[i : i + 1], labels[i : i + 1]) for i in range(len(kept)))
        return torch.tensor([each["loss"] for each in scores], dtype=torch.float64)

    def details(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        """Return what `eval` prints, and the metrics hold, beyond the scores."""
        return {}

    def interval(self, kept: Tensor, labels: Labels, groups: Groups) -> list[float] | None:
        """Return the 95% interval of the `measure`, if one is known that holds for few samples."""
        return None

    def telling(self, labels: Labels) -> NDArray[np.bool_]:
        """Mark the samples whose number limits what the `shares` can show."""
        return np.ones(len(labels), bool)

    def rank(self, row: Mapping[str, float], imbalanced: bool) -> tuple[float, float]:
        """Order a history's rows, with the best first. `imbalanced` is true with `--balance`."""
        return self.measure.rank(row)

    def summary(self, metrics: Mapping[str, Any], imbalanced: bool) -> list[str]:
        """Return the lines that sum up the test, the most telling first."""
        measure = self.measure
        return [f"test {measure.name}: {measure.text(metrics.get(f'test_{measure.key}'))}"]

    def calibration(self, kept: Tensor, labels: Labels) -> dict[str, Any]:
        """Return the "scale" and any "offsets" that calibrate logits, from the validation split."""
        return {}

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return [batch, names], from calibrated outputs."""
        raise ValueError("this run's task has no probabilities")

    # Predictions and the report

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The header of `predict`'s table, after "path"."""

    @abstractmethod
    def rows(self, outputs: Tensor, text: Callable[[str], str]) -> Iterator[list[str]]:
        """Yield each sample's cells. `text` guards a name against a spreadsheet."""

    def tested(
        self, kept: Tensor, labels: Labels, text: Callable[[str], str]
    ) -> Iterator[list[str]]:
        """Yield a header, and then the cells that compare each sample's answer with its truth."""
        yield ["loss"]
        for at in range(len(labels)):
            yield [f"{self.scores(kept[at : at + 1], labels[at : at + 1])['loss']:.6g}"]

    def answer(self, outputs: Tensor) -> dict[str, Any]:
        """Return the same of one sample for Python, as fields of a `Prediction`."""
        return {}

    @abstractmethod
    def sections(self, kept: Tensor, split: Split) -> list[Section]:
        """Return the task's own parts of the report."""

    def illustrations(self, model: nn.Module, kept: Tensor, split: Split) -> list[Section]:
        """Return the parts that need the model to run again."""
        return []


@torch.no_grad()
def outputs_of(model: nn.Module, task: Task, batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Put the model in eval mode, and return what the task keeps of its outputs, on the CPU."""
    model.eval()
    return torch.cat([task.keep(model(x).float(), target) for x, target in batches]).cpu()


def task_named(name: str) -> type[Task]:
    return resolve_name(TASKS[name])


def task_for(targets: str) -> str:
    return next(name for name in TASKS if task_named(name).targets == targets)


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 10 else [*names[:10], "..."])


def imbalanced(strata: Indices) -> bool:
    """Say whether a kind of sample is over three times rarer than the commonest."""
    counts = np.bincount(strata)
    return bool(counts.max() > 3 * counts[counts > 0].min())
