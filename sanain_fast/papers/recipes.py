"""Named `Settings`: the papers' experiments, and one that is cut to fit an hour on two cores.

SANAIN's five are named after their source and backbone. Its copies and loss weights are the
defaults of `Settings` already.
"""

from collections.abc import Mapping
from typing import Any

_DIGITS = {
    "optimizer": "adam",
    "epochs": 150,
    "batch_size": 64,
    "learning_rate": 1e-3,
    "weight_decay": 1e-4,
    "decay_every": 10,
    "decay_factor": 0.7,
}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},  # its method on any data, with no default chosen beyond the backbone
    "affnist": _DIGITS,
    "affnist-cpu": {
        "data": "affnist-style",
        "backbone": "small",
        "max_shift": 2,
        "range_weight": 0.03,
        "schedule": "cosine",
        "epochs": 22,
        "batch_size": 64,
        "learning_rate": 0.01,
    },
    "sim2mnist": _DIGITS | {"scaling": "isotropic", "max_rotation": 180.0},
    "cifar10": {
        "optimizer": "sgd",
        "epochs": 200,
        "batch_size": 128,
        "learning_rate": 0.1,
        "weight_decay": 5e-4,
        "decay_every": 70,
        "decay_factor": 0.2,
    },
    "imagenet": {
        "size": 224,
        "optimizer": "sgd",
        "epochs": 100,
        "batch_size": 256,
        "learning_rate": 0.1,
        "weight_decay": 1e-4,  # the paper gives none; this is ResNet's
        "decay_at": (30, 60, 90),
        "decay_factor": 0.1,
    },
    "shrec17": {
        "optimizer": "adam",
        "epochs": 2000,
        "per_class": 44,
        "batch_size": 32,
        "learning_rate": 0.01,
        "weight_decay": 0.0,
        "decay_at": (700, 1400),
        "decay_factor": 0.1,
        "max_rotation": 180.0,
    },
    "spectrum": {
        "data": "mnist",
        "margin": 5,
        "method": "backbone",
        "backbone": "net-k",
        "spectrum": "fftshift",
        "optimizer": "rmsprop",
        "epochs": 100,
        "batch_size": 5000,
        "micro_batch": 125,
        "learning_rate": 1e-3,
        "weight_decay": 0.0,
    },
}
_AVERAGED_COPIES = {"cifar10": 20, "imagenet": 2}


def values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the recipe named in `given`, if any, sets for the method named there."""
    name, method = given.get("recipe"), given.get("method")
    if name in (None, "paper"):
        return {}
    assert name is not None
    recipe = {"data": name, "backbone": name, "schedule": "step", "micro_batch": 0} | RECIPES[name]
    if method in ("augerino-averaged", "lila") and name in _AVERAGED_COPIES:
        recipe["copies"] = _AVERAGED_COPIES[name]
    if method == "lila":
        del recipe["weight_decay"]
    return recipe
