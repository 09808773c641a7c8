"""The settings that a new run takes from its data: its size, its amount and how it looks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sanain_fast.data.dataset import Data, Indices
from sanain_fast.data.sources import catalogue
from sanain_fast.runs.backbones import compact_backbone, fitting_backbone
from sanain_fast.runs.methods import method_named
from sanain_fast.runs.settings import UNSTRETCHED, Settings
from sanain_fast.tasks.task import Task, plain_unless_copies
from sanain_fast.training.evidence import border_share
from sanain_fast.training.pace import GROWTH

_EMPTY, _FULL = 0.25, 0.75  # the border's root mean square, as a share of the whole's
_SEEN, _EPOCHS = 60_000, (15, 60)  # samples in all, within these bounds
_WIDTHS = (0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_PASSES, _MOST_STEPS = 30, 40_000  # that a width must get
_MANY = 20_000  # training samples, which earn a wider model
_DECAY = 0.05
_DECAYED = 300  # this over the number of samples is a decay that forgets in about ten epochs
_RARE = 3  # times fewer samples than the commonest class


def framing(data: Data) -> dict[str, Any]:
    """Tell an object on an empty background from a scene that fills its frame.

    Zeros around a scene would be bars that no test sample has. A part of one is cheaper to
    train on, if a trial finds that it shows the class.
    """
    share = border_share(data)
    crops = share > _FULL and min(data.preprocessing.shape[1:]) >= 48
    return {"fill": "zeros" if share < _EMPTY else "reflect", "crop": 0.75 if crops else 1.0}


def _for_scenes(samples: int) -> dict[str, Any]:
    """Return what suits flat scenes that are learned from parts of them, and from no other weights.

    Their fine texture has more use for twice the fields than for the turns by 45°, and a few of
    them are soon learned by heart.
    """
    return {
        "group": "C4",
        "width": 3.0 if samples >= _MANY else 2.0,
        "crop": 0.625,
        "weight_decay": round(float(np.clip(_DECAYED / samples, _DECAY, 0.3)), 3),
    }


def imbalanced(strata: Indices) -> bool:
    counts = np.bincount(strata)
    return bool(counts.max() > _RARE * counts[counts > 0].min())


def width_for(steps: float, steps_a_pass: float, fewest: int = Task.enough_steps) -> float:
    """Return the widest model that still gets enough steps, given those of a width of 1."""
    enough = np.clip(_PASSES * steps_a_pass, fewest, _MOST_STEPS)
    return max((w for w in _WIDTHS if steps / w**GROWTH >= enough), default=_WIDTHS[0])


def tuned(given: Mapping[str, Any], data: Data, task: Task) -> dict[str, Any]:
    """Return the defaults of SANAIN and of the backbone alone. They yield to what was `given`."""
    asked, train, shape = Settings(**given), data.splits["train"], data.preprocessing.shape
    axes = len(shape) - 1
    chosen = {
        "backbone": compact_backbone(shape, task.dense),
        "width": 2.0 if "backbone" not in given and len(train) >= _MANY else 1.0,
        "pose": "learned" if asked.data.partition(":")[0] in catalogue.UPRIGHT else "any",
        "augment": 1.0,
        "label_smoothing": 0.1,
        "balance": 0.5 if imbalanced(task.strata(train.labels)) and not asked.per_class else 0.0,
        "epochs": int(np.clip(_SEEN // len(train), *_EPOCHS)),
        "range_weight": 0.03,
        "train_copies": 0 if given.keys() & {"copies", "variance_weight"} else 1,
        **framing(data),
    }
    chosen |= task.defaults(data, given)
    if "scaling" not in given and given.get("copies", axes) % axes == 0:
        chosen["scaling"] = "crossed"
    if given.get("scaling", chosen.get("scaling")) == "crossed":
        chosen["copies"] = axes
    if asked.optimizer == "adamw":
        rate = 5e-4 if asked.pretrained else 3e-3 if asked.init else 1e-2
        chosen |= {"learning_rate": rate, "weight_decay": _DECAY}
        if chosen["crop"] < 1 and axes == 2 and not given.keys() & {"backbone", "group", "width"}:
            chosen |= _for_scenes(len(train))
            if "method" not in given and plain_unless_copies(given):
                chosen |= UNSTRETCHED  # which beats the copies on scenes
    if (
        given.get("method") == "sanain"
        and asked.init
        and not task.rescales
        and plain_unless_copies(given)
    ):
        chosen |= UNSTRETCHED  # the copies of the earlier run would change a size
    if asked.pretrained:  # its turns already make a prediction four passes
        chosen |= {"method": "backbone", "epochs": chosen["epochs"] // 4}
    if asked.freeze:
        chosen |= {"epochs": _EPOCHS[0], "learning_rate": 1e-2, "augment": 0.0, "crop": 1.0}
    if asked.backbone == "net-k":  # it has no pose, and takes inputs of one size
        chosen |= {"pose": None, "crop": 1.0}
    return chosen


def is_tuned(asked: Settings) -> bool:
    return method_named(asked.method).tuned and asked.recipe is None


def settings(given: Mapping[str, Any], data: Data, task: Task) -> Settings:
    """Return `given` with the defaults that these rules take from the data."""
    asked, samples = Settings(**given), len(data.splits["train"])
    chosen = {"backbone": fitting_backbone(data.preprocessing.shape, samples, task.dense)}
    if is_tuned(asked):
        chosen = tuned(given, data, task)
    elif asked.augment or asked.crop < 1:
        chosen |= {**data.defaults, "fill": framing(data)["fill"]}
    else:
        chosen |= data.defaults
    return Settings(**{**chosen, **method_named(asked.method).defaults, **given})
