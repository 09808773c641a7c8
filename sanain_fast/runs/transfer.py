"""A new run that starts from other weights: published ones, or those of an earlier run."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from torch import nn

from sanain_fast.models import pretrained
from sanain_fast.runs import run_folder
from sanain_fast.runs.run_folder import Config
from sanain_fast.runs.settings import BackboneSettings, Settings, flag
from sanain_fast.tasks.regress import Rescaled

# What decides the names and shapes of the weights.
_ARCHITECTURE = (
    *(each.name for each in fields(BackboneSettings) if each.name not in ("init", "freeze")),
    *("method", "pose", "mirrors"),
    *("frame", "frame_share", "frame_side", "frame_reach", "frame_head"),
)


def inherited(earlier: Settings, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a run takes from the `earlier` one of its `--init`. Only the size may differ."""
    kept = {name: getattr(earlier, name) for name in _ARCHITECTURE}
    for name, value in kept.items():
        if given.get(name, value) != value:
            raise ValueError(f"--init {given['init']} has {flag(name)} {value}, not {given[name]}")
    return {"size": earlier.size, **kept}


def architecture(settings: Settings) -> pretrained.Architecture | None:
    """Return what a new run must store to build its timm network without that one's source."""
    if settings.init:
        return run_folder.read_config(Path(settings.init)).architecture
    return pretrained.architecture_of(settings.backbone or "") if settings.pretrained else None


def _bare(key: str) -> str:
    """Name a weight without the wrappers that one of two runs may lack."""
    return Rescaled.inner_key(key.replace("unzoomed.", ""))


def initialize(model: nn.Module, config: Config) -> None:
    """Give a new run's model its first weights. Other targets get a new last layer."""
    if config.settings.init is None:
        pretrained.download(model)
        return
    folder = Path(config.settings.init)
    earlier, weights = run_folder.read_config(folder), run_folder.load(folder).state_dict()
    if (earlier.classes, earlier.settings.task) != (config.classes, config.settings.task):
        wider = replace(earlier, classes=(*earlier.classes, "")).method().model.state_dict()
        weights = {key: value for key, value in weights.items() if value.shape == wider[key].shape}
    # A range that starts at nothing could never grow, and a run without one must not gain it.
    if earlier.settings.unstretched or config.settings.unstretched:
        del weights["raw_theta"]
    own = model.state_dict()
    keys = {_bare(key): key for key in own}
    weights = {keys.get(_bare(key), key): value for key, value in weights.items()}
    if any(key not in own or own[key].shape != value.shape for key, value in weights.items()):
        raise ValueError(
            f"--init {folder} takes inputs of {list(earlier.preprocessing.shape)}, channels first, "
            f"and its weights do not fit these of {list(config.preprocessing.shape)}"
        )
    model.load_state_dict(weights, strict=False)
