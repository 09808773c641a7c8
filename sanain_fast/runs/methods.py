"""What differs between the methods that `train` can run."""

from collections.abc import Callable, Iterable, Mapping
from pkgutil import resolve_name
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

from sanain_fast.models.averaged import GridAverage
from sanain_fast.models.pretrained import Architecture
from sanain_fast.models.zoomed import ZoomAverage
from sanain_fast.nn import SANAIN, Frame, StretchedConv
from sanain_fast.runs import backbones
from sanain_fast.runs.settings import METHODS, Settings
from sanain_fast.tasks.task import Task

Batches = Callable[[], Iterable[tuple[Tensor, Tensor]]]
_JITTER = 0.1  # of a frame, at an augmentation of 1


class Method(nn.Module):
    """A `model` for a task, with the way to train it.

    `model` maps a batch to outputs, and is what `sanain_fast.load` returns. A checkpoint holds
    this whole module's state and that of `own_optimizers`.

    Args:
        shape: that of one input, [channels, *spatial].
        samples: the size of the training set.
        architecture: that of a timm backbone from the hub or a folder, as its run stored it.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}  # of `Settings`
    uses: ClassVar[tuple[str, ...]] = ()  # of `MethodSettings`; giving another earns a warning
    undecayed: ClassVar[tuple[str, ...]] = ()  # how names of parameters without decay end
    tuned: ClassVar[bool] = False  # whether the rules for the defaults apply, without a recipe
    capturable: ClassVar[bool] = True  # whether `forward` can be replayed as a CUDA graph

    def __init__(
        self,
        settings: Settings,
        shape: tuple[int, ...],
        task: Task,
        samples: int,
        architecture: Architecture | None = None,
    ):
        super().__init__()
        self.settings, self.shape, self.task, self.samples = settings, shape, task, samples
        self.architecture = architecture
        self.zoom = zoom_of(settings)
        self.model = self.build()

    def build(self) -> nn.Module:
        raise NotImplementedError

    def forward(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the outputs of a training batch."""
        x, target = self.augmented(x, target)
        outputs = self.model(x)
        return self.smoothed(self.task.loss(outputs, target), outputs, target), outputs

    def smoothed(self, loss: Tensor, outputs: Tensor, target: Tensor) -> Tensor:
        share = self.settings.label_smoothing
        return loss + share * self.task.smoothing(outputs, target) if share else loss

    def augmented(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return a training batch as `model` is to see it."""
        return x, target

    def backbone(self) -> nn.Module:
        """Return a new backbone, as the settings describe it."""
        shape, task = self.settings.seen(self.shape), self.task
        return backbones.create(self.settings, shape, task.outputs, task.dense, self.architecture)

    def finished(self, network: nn.Module) -> nn.Module:
        """Give a network the task's last step, and any averages over scales and reflections."""
        if self.zoom > 1:
            network = self._over_scales(network)
        if self.settings.mirrors:
            network = GridAverage(network, len(self.shape) - 1, False, True, self.task.dense)
        return self.task.finished(network)

    def _over_scales(self, network: nn.Module) -> nn.Module:
        settings = self.settings
        if self.task.dense or not self.task.rescales:
            raise ValueError(f"--zoom hides a sample's scale, which --task {settings.task} needs")
        if settings.backbone == "net-k" or settings.freeze:
            raise ValueError("--zoom takes neither --backbone net-k nor --freeze")
        return ZoomAverage(network, self.zoom, settings.fill)

    def learned(self) -> dict[str, float]:
        """Return the learned ranges by name, for the history and the report."""
        return {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return what the run's optimiser trains. A group's "lr" follows the schedule."""
        named = dict(self.model.named_parameters())
        free = [named.pop(name) for name in list(named) if name.endswith(self.undecayed)]
        return [{"params": list(named.values())}, {"params": free, "weight_decay": 0.0}]

    def own_optimizers(self) -> list[Optimizer]:
        """Return the optimisers that `after_epoch` steps."""
        return []

    def after_epoch(self, epoch: int, batches: Batches) -> None:
        """Run after each epoch (from 1), before validation. `batches()` is the training set, or
        `tune_samples` of it, on the model's device and the same in every process."""


class Sanain(Method):
    model: SANAIN
    uses: ClassVar[tuple[str, ...]] = (
        *("copies", "train_copies", "scaling", "init_range", "fixed_range", "zoom"),
        *("range_weight", "variance_weight", "mirrors", "label_smoothing"),
        *("frame", "frame_share", "frame_side", "frame_reach", "frame_head"),
    )
    undecayed = ("raw_theta", "raw_prior")
    tuned = True

    def build(self) -> SANAIN:
        settings, axes = self.settings, len(self.shape) - 1
        if settings.scaling == "crossed" and settings.copies % axes:
            raise ValueError(f"--scaling crossed needs --copies to be a multiple of {axes}")
        if settings.train_copies > settings.copies:
            raise ValueError(f"--train-copies must be at most --copies {settings.copies}")
        return SANAIN(
            self.finished(self.backbone()),
            copies=settings.copies,
            scaling=settings.scaling,
            init_range=settings.init_range,
            learn_range=not settings.fixed_range,
            range_weight=settings.range_weight,
            variance_weight=settings.variance_weight / self.task.output_scale**2,
            criterion=None if self.task.loss_is_cross_entropy else self.task.loss,
            fill=settings.fill,
            train_copies=settings.train_copies or None,
            output="dense" if self.task.dense else "vector",
            frame=self._frame() if settings.framed else None,
        )

    def _frame(self) -> Frame:
        settings, task = self.settings, self.task
        if task.dense or not task.rescales:
            raise ValueError(
                f"--frame {settings.frame} hides an object's place, size and angle, "
                f"which --task {settings.task} needs"
            )
        return Frame(
            share=settings.frame_share if settings.frame == "affine" else 0,
            side=settings.frame_side,
            pose="any" if settings.pose == "any" else "learned",
            jitter=settings.augment * _JITTER,
            erase=settings.erase,
            mirrors=settings.mirrors,
            outputs=task.outputs if settings.frame_head else None,
            reach=settings.frame_reach,
        )

    def forward(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(x, target)
        return self.smoothed(output.loss, output.logits, target), output.logits

    def stretcher(self) -> SANAIN | StretchedConv:
        """Return the module that learns the range."""
        return self.model

    def learned(self) -> dict[str, float]:
        try:
            return dict(zip(("scale_min", "scale_max"), self.stretcher().scale_range, strict=True))
        except OverflowError:
            raise FloatingPointError("the learned range became infinite") from None


class BackboneAlone(Method):
    uses = ("mirrors", "zoom", "label_smoothing")
    undecayed = ("raw_prior",)
    tuned = True

    def build(self) -> nn.Module:
        return self.finished(self.backbone())


def method_named(name: str) -> type[Method]:
    return resolve_name(METHODS[name])


def zoom_of(settings: Settings) -> float:
    """Return the range of a run's zoomed copies, which is 1 if its model has none."""
    has_them = "zoom" in method_named(settings.method).uses and not settings.framed
    return settings.zoom if has_them else 1.0
