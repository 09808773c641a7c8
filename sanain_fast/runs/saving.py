"""A model's weights with the arguments that build it, so that loading runs no stored code."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sanain_fast import models
from sanain_fast.models import pretrained
from sanain_fast.nn import SANAIN, Frame
from sanain_fast.runs import calibration, run_folder
from sanain_fast.runs.run_folder import CONFIG, WEIGHTS

_NOT_ATTRIBUTES = ("backbone", "criterion", "init_range", "learn_range")  # of SANAIN's arguments
_ELSE = "save its state_dict() with torch.save"


def _described(model: nn.Module) -> dict[str, Any]:
    wrapper = None
    if type(model) is SANAIN:
        names = inspect.signature(SANAIN).parameters.keys() - _NOT_ATTRIBUTES
        wrapper = {name: getattr(model, name) for name in sorted(names)}
        wrapper["learn_range"] = isinstance(model.raw_theta, nn.Parameter)
        wrapper["frame"] = model.frame and model.frame.arguments()
        model = model.backbone
    if "_created" not in vars(model):
        raise ValueError(
            f"only a backbone from models.create can be rebuilt without its code, and this "
            f"{type(model).__name__} is none; {_ELSE}"
        )
    return {
        "backbone": model._created,
        "sanain": wrapper,
        "architecture": pretrained.architecture_in(model),
    }


def _built(description: Mapping[str, Any]) -> nn.Module:
    made = description["backbone"]
    if made["name"].startswith(pretrained.PREFIX):  # without the download
        name, classes, channels = made["name"], made["num_classes"], made["in_channels"]
        architecture = description.get("architecture")
        network = pretrained.build(name, classes, channels, made["pose"], architecture=architecture)
        vars(network)["_created"] = made
    else:
        network = models.create(**made)
    if not (wrapper := description["sanain"]):
        return network
    frame = wrapper.get("frame")
    return SANAIN(network, **wrapper | {"frame": frame and Frame(**frame)})


def _architecture(model: nn.Module) -> tuple[object, ...]:
    layers = [(n, type(m), m.extra_repr()) for n, m in model.named_modules() if n != "criterion"]
    return layers, {name: tensor.shape for name, tensor in model.state_dict().items()}


def _check_replaceable(folder: Path) -> None:
    """Refuse a folder in which `save` would replace anything but an earlier save."""
    found = run_folder.files(folder)
    try:
        facts = run_folder.read_state(folder / WEIGHTS)[1]
    except (ValueError, OSError):
        facts = None
    if facts is not None and "epoch" not in facts:  # only `train` notes one
        saved = (WEIGHTS,) if "model" in facts else (WEIGHTS, CONFIG)
        found = [path for path in found if path not in (folder / name for name in saved)]
    if found:
        what = "a run" if run_folder.holds_run(folder) else "files that save did not write"
        raise ValueError(f"{folder} holds {what} ({found[0].name}); save into another folder")


def save(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Write a model into a folder, from which `load` gives it back. No code is stored.

    Args:
        model: a backbone from `models.create`, a `SANAIN` around one, or a model from `load`,
            with any weights. A `criterion` is code, so give it to the loaded model again.
        folder: is made if need be. An earlier save in it is replaced, but never any other file.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    folder, config = Path(folder), vars(model).get("_config")
    with torch.random.fork_rng(devices=[]):
        facts = {} if config else {"model": _described(model)}
        fresh = config.method().model if config else _built(facts["model"])
    if _architecture(fresh) != _architecture(model):
        raise ValueError(f"the model's layers were changed after it was made; {_ELSE}")
    _check_replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    run_folder.write_state(
        folder / WEIGHTS, model.state_dict(), calibration=calibration.of(model), **facts
    )
    if config:
        run_folder.write_config(folder, config)
    else:
        (folder / CONFIG).unlink(missing_ok=True)


def load(run_dir: str | os.PathLike[str], device: torch.device | str = "cpu") -> nn.Module:
    """Return the best model of a run, or one from `save`, in eval mode. No stored code is run.

    A run's is the module that was trained, such as a `SANAIN`, and maps a batch to logits or, in a
    regression, to values. A classifier's logits are calibrated, so their softmax is what `predict`
    prints. It has three more attributes. `classes` names the outputs, and `preprocess` makes one
    input from an image file, a Pillow image or an array. `predict` takes any number of those, and
    returns what the command gives for them, as a list of `Prediction`s.

        model = sanain_fast.load("runs/cells")
        for each in model.predict(["cell.png", "more-cells"]):
            print(each.path, each.label, each.confidence)
    """
    folder = Path(run_dir)
    if (folder / CONFIG).exists() or not (path := folder / WEIGHTS).is_file():
        return run_folder.load(folder, device)
    weights, facts = run_folder.read_state(path)
    if "model" not in facts:  # they are a run's, whose config is lost
        return run_folder.load(folder, device)
    try:
        with torch.random.fork_rng(devices=[]):
            model = _built(facts["model"])
    except (TypeError, KeyError) as error:
        raise ValueError(f"{path}: its model may need a newer release: {error}") from error
    dtype = next(weights[name].dtype for name, _ in model.named_parameters() if name in weights)
    run_folder.restore(model.to(dtype), weights, path)
    calibration.attach(model, facts.get("calibration", {}))
    return model.to(device).eval()
