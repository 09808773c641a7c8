"""Everything that decides the result of a run. Each field is a flag of `train`.

`training/planning/` decides those that no flag gives. A run folder stores every field. One that
predates a field gets its default, so a new field's default must mean "as before".
"""

import math
import sys
from argparse import BooleanOptionalAction
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sanain_fast._checks import one_of
from sanain_fast.tasks import TASKS

# Each method's `Method` class, by name so that listing them does not import torch.
METHODS = {
    "sanain": "sanain_fast.runs.methods:Sanain",
    "stretched-conv": "sanain_fast.runs.stretched:StretchedFirstLayer",
    "augerino": "sanain_fast.papers.methods:ReleasedAugerino",
    "augerino-averaged": "sanain_fast.papers.methods:AveragedAugerino",
    "lila": "sanain_fast.papers.methods:Lila",
    "backbone": "sanain_fast.runs.methods:BackboneAlone",
    "cnn": "sanain_fast.papers.methods:AugmentedCNN",
}
COLUMNS = ("path_column", "label_column", "group_column", "split_column")
# For the help, which must not import the rules of `training/planning/` that choose them.
FROM_DATA = (
    *("task", "patch", "backbone", "group", "width", "pose", "augment", "fill", "crop", "zoom"),
    *("label_smoothing", "balance", "method", "copies", "train_copies", "scaling", "range_weight"),
    *("init_range", "fixed_range", "epochs", "batch_size", "learning_rate", "weight_decay"),
    *("resize", "standardise_each", "no_data", "micro_batch", "prefer_later", "erase"),
    *("frame", "frame_share", "frame_side", "frame_reach", "frame_head", "size", "per_class"),
)
# No run can use more, and float32 and int64 have room to compute with these.
LARGEST = {float: 1e6, int: 10**12}
_MOST = {
    "augment": 5,
    "zoom": 4,
    "crop": 1,
    "label_smoothing": 1,
    "balance": 1,
    "width": 16,
    "sensitivity": 1,
    "erase": 1,
    "frame_share": 1,
    "frame_side": 1024,
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _setting(default: Any, help: str, least: float | None = None, **more: Any) -> Any:
    """Declare a field. `more` goes to argparse, and `least` bounds a number."""
    if isinstance(default, bool):
        more.setdefault("action", "store_true")
    elif least is not None:
        more |= {"type": type(least), "metavar": "N" if isinstance(least, int) else "X"}
    return field(default=default, metadata={"least": least, "argparse": {"help": help, **more}})


def _column(role: str) -> Any:
    return _setting(None, f"a table's column for the {role} (default: {role})", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """Which samples there are, and what is to be learned of them."""

    recipe: str | None = _setting(None, "ready settings for a data set; other flags override")
    data: str = _setting(
        "digits",
        "a folder of class folders or of images and masks, a CSV table, an .npz or NAME[:PATH]",
        metavar="SOURCE",
    )
    unlabelled: str | None = _setting(
        None, "classify: a folder or table of files without labels, to learn from", metavar="PATH"
    )
    sensitivity: float = _setting(
        0.0, "two classes: set the threshold to find this share of --positive; 0 is off", 0.0
    )
    positive: str | None = _setting(None, "the class that --sensitivity is of", metavar="CLASS")
    task: str = _setting("classify", "what the model learns", choices=TASKS)
    size: int | None = _setting(
        None, "the longest side of the input, to which samples are scaled", 4
    )
    resize: str = _setting(
        "each",
        "files of mixed sizes: alike keeps their relative scale; mirror does too, and pads them "
        "with their mirror images; each fits every one to the input",
        choices=("alike", "mirror", "each"),
    )
    patch: int | None = _setting(None, "masks: the longest side of a training patch", 8)
    margin: int = _setting(0, "then add this many zeros on every side", 0)
    folds: int | None = _setting(None, "also cross-validate, in this many folds", 2)
    seed: int = _setting(0, "seeds the split, the weights and every draw", 0)


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    """What a user's own files cannot say themselves."""

    read_as: str | None = _setting(
        None,
        "whether a stack is bands or slices (default: as its file says)",
        choices=("images", "volumes"),
    )
    no_data: float | None = _setting(None, "a value that marks missing data", -sys.float_info.max)
    unlabelled_value: int | None = _setting(
        None, "the value of mask pixels that have no label", -(2**31)
    )
    standardise_each: bool = _setting(
        False, "scale each sample by its own values, as MRI needs", action=BooleanOptionalAction
    )
    path_column: str | None = _column("path")
    label_column: str | None = _setting(
        None, "a table's column for the label, or several as A,B (default: label)", metavar="NAME"
    )
    group_column: str | None = _setting(
        None,
        "the column or array for the group, or none (default: group, or one such as patient_id)",
        metavar="NAME",
    )
    split_column: str | None = _column("split")


@dataclass(frozen=True, kw_only=True)
class PoseSettings:
    """How the samples may lie, and how training moves them."""

    pose: str | None = _setting(
        None,
        "any is exactly invariant to quarter turns; learned can tell a 6 from a 9",
        choices=("any", "learned"),
    )
    augment: float = _setting(0.0, "the strength of random turns, scales and shifts; 0 is off", 0.0)
    crop: float = _setting(1.0, "train on this share of each side", 0.1)
    erase: float = _setting(0.0, "in training, blank a box with this share of each side", 0.0)
    fill: str = _setting("zeros", "what lies around a sample", choices=("zeros", "reflect"))
    max_shift: int = _setting(0, "also move each training sample by up to this many pixels", 0)


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """What surrounds the backbone. Each method names the ones that it `uses`."""

    method: str = _setting("sanain", "how the backbone is wrapped", choices=METHODS)
    frame: str = _setting(
        "none",
        "measure an object's place and size, or its stretch too, and take them out",
        choices=("none", "size", "affine"),
    )
    frame_share: float = _setting(0.5, "affine: the share of the stretch that is taken out", 0.0)
    frame_side: int = _setting(32, "the side of the grid on which a frame shows its object", 4)
    frame_reach: float | None = _setting(
        None, "from the grid's centre to its edge, in the object's standard deviations", 1.0
    )
    frame_head: bool = _setting(
        False, "let an object's size and elongation count too", action=BooleanOptionalAction
    )
    copies: int = _setting(2, "transformed copies of each input", 1)
    train_copies: int = _setting(0, "how many of them a training step takes; 0 is all", 0)
    mirrors: bool = _setting(False, "a mirror image has the same label: be exactly invariant to it")
    zoom: float = _setting(
        1.0, "average five copies, scaled from 1/X to X, and train on such scales; 1 is off", 1.0
    )
    label_smoothing: float = _setting(0.0, "the share of a label given to all classes alike", 0.0)
    scaling: str = _setting(
        "uniaxial", "the axes to stretch", choices=("uniaxial", "isotropic", "crossed")
    )
    init_range: float = _setting(1.25, "the largest stretch at the start", 1.0)
    fixed_range: bool = _setting(False, "keep the range where it starts")
    range_weight: float = _setting(0.1, "the loss's reward for a wide range", 0.0)
    variance_weight: float = _setting(1e-3, "its penalty on variance over copies", 0.0)
    max_rotation: float = _setting(20.0, "cnn: its augmentation's, in degrees", 0.0)
    burn_in: int = _setting(10, "lila: epochs before the ranges start to move", 0)
    tune_samples: int = _setting(0, "lila: samples for a step on them; 0 is all", 0)


@dataclass(frozen=True, kw_only=True)
class BackboneSettings:
    """The network."""

    backbone: str | None = _setting(
        None,
        "compact64 to compact512, compact3d32, compact3d64, small, affnist, sim2mnist, cifar10, "
        "imagenet, shrec17, unet, unet3d, net-k, or timm:NAME for a pretrained one",
        metavar="NAME",
    )
    init: str | None = _setting(
        None, "start from this run's model, and fine-tune it", metavar="DIR"
    )
    freeze: bool = _setting(False, "timm: train the last layer alone, on features computed once")
    group: str | None = _setting(None, "such as C4 or D8, for the backbone's own", metavar="NAME")
    width: float = _setting(1.0, "multiplies the number of fields in every layer", 0.01)
    fusion: str | None = _setting(
        None, "give the backbone a spectrum too", choices=("early", "concat", "add")
    )
    spectrum: str = _setting(
        "log",
        "log turns with the input, fftshift is its usual centring, mellin is Fourier-Mellin",
        choices=("log", "fftshift", "mellin"),
    )
    depth: int = _setting(1, "net-k: its convolutions", 1)
    kernel_size: int = _setting(3, "net-k: their size", 1)
    filters: int = _setting(8, "net-k: their channels", 1)
    max_pool: bool = _setting(False, "net-k: pool after each")


@dataclass(frozen=True, kw_only=True)
class BatchSettings:
    """What one step sees."""

    batch_size: int = _setting(32, "samples a step, over all processes", 1)
    micro_batch: int = _setting(
        0, "save memory: run at most this many samples at once; 0 is off", 0
    )
    per_class: int = _setting(
        0, "balance: an epoch draws this many a class on average; 0 is off", 0
    )
    balance: float = _setting(0.0, "draw a sample by its class's size to the power -X", 0.0)
    sync_norm: bool = _setting(False, "torchrun: norm statistics span processes")


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """The optimiser and its schedule."""

    epochs: int = _setting(30, "passes over the training data", 1)
    minutes: float | None = _setting(
        None, "fit the model and the epochs' length to this time for the whole command", 0.01
    )
    patience: int = _setting(0, "stop after this many epochs without a better one; 0 is never", 0)
    prefer_later: bool = _setting(
        False,
        "classify: keep the last epoch whose validation error is within chance of the least",
        action=BooleanOptionalAction,
    )
    average: bool = _setting(False, "validate and keep the mean of each epoch's weights")
    learning_rate: float = _setting(3e-3, "the highest rate", 0.0)
    optimizer: str = _setting(
        "adamw", "sgd has Nesterov momentum 0.9", choices=("adamw", "adam", "sgd", "rmsprop")
    )
    weight_decay: float = _setting(1e-2, "never applied to the range", 0.0)
    precision: str | None = _setting(
        None,
        "of training and validation (default: bfloat16 on a GPU, or float16 if it lacks that; "
        "float32 elsewhere)",
        choices=("float32", "bfloat16", "float16"),
    )
    schedule: str = _setting(
        "cosine",
        "cosine warms up, then falls to 0; step is constant between its decays",
        choices=("cosine", "step"),
    )
    decay_every: int = _setting(0, "step: epochs between decays, 0 for never", 0)
    decay_at: tuple[int, ...] = _setting((), "step: decay after these epochs too", 1, nargs="*")
    decay_factor: float = _setting(0.1, "step: multiplies the rate", 0.0)


# By their titles in the help.
GROUPS: dict[str, Any] = {
    "data": DataSettings,
    "files": FileSettings,
    "pose and augmentation": PoseSettings,
    "method": MethodSettings,
    "backbone": BackboneSettings,
    "batches": BatchSettings,
    "optimisation": OptimizerSettings,
}


@dataclass(frozen=True, kw_only=True)
class Settings(
    OptimizerSettings,
    BatchSettings,
    BackboneSettings,
    MethodSettings,
    PoseSettings,
    FileSettings,
    DataSettings,
):
    """All the groups, side by side, as a run folder stores them."""

    @property
    def unstretched(self) -> bool:
        """Whether the model is a SANAIN whose copies are all the input itself."""
        return self.method == "sanain" and self.fixed_range and self.init_range == 1

    @property
    def framed(self) -> bool:
        return self.method == "sanain" and self.frame != "none"

    def seen(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape in which the backbone sees an input of `shape`, channels first."""
        return (shape[0], *[self.frame_side] * (len(shape) - 1)) if self.framed else shape

    @property
    def inputs(self) -> list[Path]:
        """The files or folders that the run reads."""
        given = self.data.partition(":")[2], self.unlabelled
        return [Path(each).resolve() for each in given if each]

    @property
    def pretrained(self) -> bool:
        return (self.backbone or "").startswith("timm:")

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay_at", tuple(self.decay_at))
        for setting in fields(self):
            name, value = flag(setting.name), getattr(self, setting.name)
            least, choices = setting.metadata["least"], setting.metadata["argparse"].get("choices")
            if value is None and setting.default is None:
                continue
            if choices is not None:
                one_of(name, value, choices)
            for number in value if isinstance(value, tuple) else [value]:
                if least is not None and not least <= number < math.inf:
                    raise ValueError(f"{name} must be finite and at least {least}, got {number}")
        for name, most in _MOST.items():
            if getattr(self, name) > most:
                raise ValueError(f"{flag(name)} must be at most {most}, got {getattr(self, name)}")

    def check_largest(self) -> None:
        """Refuse huge numbers. This is for flags: a stored run may hold one that it never used."""
        for setting in fields(self):
            value = getattr(self, setting.name)
            if (
                setting.name not in ("seed", "no_data")
                and (most := LARGEST.get(type(value)))
                and value > most
            ):
                raise ValueError(f"{flag(setting.name)} must be at most {most:g}, got {value}")
