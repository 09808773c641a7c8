"""The run folder, as docs/run-folder.md defines it. Every later release must open each format."""

import errno
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sanain_fast import __version__
from sanain_fast.data.dataset import Data, Hints, Split
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources import catalogue
from sanain_fast.data.splits.identical import Sets, kept_together
from sanain_fast.models.pretrained import Architecture
from sanain_fast.runs import calibration, folds, migrations, storage, tables
from sanain_fast.runs.methods import Method, method_named
from sanain_fast.runs.predicting import Predictor
from sanain_fast.runs.settings import METHODS, Settings
from sanain_fast.tasks import TASKS
from sanain_fast.tasks.task import Task

FORMAT = 3
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
HISTORY = "history.csv"
METRICS = "metrics.json"
REPORT = "report.html"
EXPORTS = {"torch": "model.pt2", "onnx": "model.onnx"}
INVARIANCE = ("invariance.json", "invariance.png")
DERIVED = (*INVARIANCE, *EXPORTS.values())  # from the model, by other commands
FOLDS = "folds"  # holds a run folder for each, named by its number
LOCK = ".lock"
TENSORBOARD = "tensorboard"
# In the order of removal, which leaves a run that can resume at every point.
FILES = (METRICS, REPORT, *DERIVED, HISTORY, WEIGHTS, CHECKPOINT, CONFIG)


@dataclass(frozen=True)
class Config:
    """All that is needed to rebuild a run's model and its data."""

    settings: Settings
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    samples: Mapping[str, int]  # in each split
    fingerprint: str
    fold: int | None = None  # the one that this run tests on, if it is part of a cross-validation
    targets: Mapping[str, Any] = field(default_factory=dict)  # the task's `facts`
    architecture: Architecture | None = None  # of a timm network from the hub or a folder
    identical: Sets = ()  # the samples that its cuts kept together

    @property
    def task(self) -> Task:
        return migrations.task(self.settings.task, self.classes, self.targets)

    def with_settings(self, **changes: Any) -> "Config":
        return replace(self, settings=replace(self.settings, **changes))

    def method(self) -> Method:
        """Return the method with fresh weights."""
        kind = method_named(self.settings.method)
        shape, samples = self.preprocessing.shape, self.samples["train"]
        return kind(self.settings, shape, self.task, samples, self.architecture)

    def _read(self, source: str, unseen: bool) -> Data:
        task, read = self.task, self.preprocessing
        hints = Hints.of(self.settings, targets=task.targets, facts=task.facts, legend=task.legend)
        hints = migrations.hints(replace(hints, unseen=unseen), read)
        return catalogue.read(source, self.settings.size, read, hints=hints)

    def data(self) -> Data:
        """Return the run's own three splits."""
        source = self.settings.data
        found = kept_together(self._read(source, unseen=False), self.identical)
        found = folds.cut(found, self.settings, self.fold, self.task)
        strata = type(self.task)(self.classes).strata  # without the facts, as when the run began
        data = catalogue.complete(found, source, self.settings.seed, strata)
        if catalogue.fingerprint(data) != self.fingerprint:
            raise ValueError(
                f"{source}: samples were added, removed, renamed or relabelled since the run "
                "began, so its splits cannot be rebuilt"
            )
        return data

    def split(self, name: str, source: str | None = None) -> tuple[Split, tuple[str, ...]]:
        """Return a split of the run's data or of `source`, with the run's labels, and notes."""
        if source is None or catalogue.canonical(source) == self.settings.data:
            return self.data().splits[name], ()
        data = self._read(source, unseen=True)
        notes = (*data.notes, *data.warnings)
        if len(data.splits) == 1:
            notes += (f"{source} has no separate splits, so all of it is used",)
        elif name not in data.splits:
            raise ValueError(f"{source}: there is no {name} split, only {', '.join(data.splits)}")
        split = data.splits.get(name) or next(iter(data.splits.values()))
        try:
            return replace(split, labels=self.task.adopt(split.labels, data.classes)), notes
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from None


def _folds(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"{FOLDS}/*/") if path.name.isdecimal())


def files(folder: Path) -> list[Path]:
    """Return the files of the run in `folder` and of its folds, in the order of removal."""
    own = [folder / name for name in FILES if (folder / name).exists()]
    of_folds = [path for fold in _folds(folder) for path in files(fold)]
    return own[:-1] + of_folds + own[-1:]  # the config goes last


def holds_run(folder: Path) -> bool:
    """Say whether the folder's `files` are this package's, and not others with the same names."""
    try:
        return {"format", "settings", "fingerprint"} <= {
            *json.loads((folder / CONFIG).read_bytes())
        }
    except (OSError, ValueError, TypeError):
        return (folder / CHECKPOINT).exists()


def clear(folder: Path, keep: Sequence[Path] = ()) -> None:
    """Remove the run, and leave any other files. `keep` may name some of its tables."""
    for each in (folder, *_folds(folder)):
        tables.remove(each, keep)
    for path in files(folder):
        path.unlink()
    for fold in _folds(folder):
        (fold / LOCK).unlink(missing_ok=True)
        with suppress(OSError):  # it holds something else
            fold.rmdir()


def write_config(folder: Path, config: Config) -> None:
    storage.write_json(folder / CONFIG, {"format": FORMAT, "version": __version__} | asdict(config))


def _newer(path: Path, what: str) -> ValueError:
    return ValueError(
        f"{path}: {what} needs a newer release than {__version__}; upgrade sanain-fast"
    )


def _check_format(path: Path, stored: Mapping[str, Any]) -> None:
    if stored["format"] > FORMAT:
        raise _newer(path, f"format {stored['format']}")


def read_config(folder: Path) -> Config:
    path = folder / CONFIG
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, f"not a run folder: no {CONFIG}", str(folder))
    try:
        stored = json.loads(path.read_bytes())
        _check_format(path, stored)
        settings = stored["settings"]
        if unknown := settings.keys() - {setting.name for setting in fields(Settings)}:
            raise _newer(path, f"the setting {min(unknown)!r}")
        for name, known in (("method", METHODS), ("task", TASKS)):
            if name in settings and settings[name] not in known:
                raise _newer(path, f"the {name} {settings[name]!r}")
        return Config(
            Settings(**settings),
            tuple(map(str, stored["classes"])),
            migrations.preprocessing(stored["preprocessing"]),
            {name: int(stored["samples"][name]) for name in catalogue.SPLITS},
            stored["fingerprint"],
            stored.get("fold"),
            dict(stored.get("targets", {})),
            stored.get("architecture"),
            tuple(tuple(map(int, members)) for members in stored.get("identical", ())),
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        if str(error).startswith(str(path)):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: the file is damaged: {cause}") from error


def write_state(path: Path, tensors: Mapping[str, Tensor], **facts: Any) -> None:
    storage.write_tensors(path, tensors, {"format": FORMAT, **facts})


def read_state(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, facts = storage.read_tensors(path)
    _check_format(path, facts)
    return tensors, facts


def restore(module: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(f"{path}: the weights do not fit the model in {CONFIG}") from error


def load(run_dir: str | os.PathLike[str], device: torch.device | str = "cpu") -> nn.Module:
    """Return the best model of a run, as `sanain_fast.load` describes it."""
    folder = Path(run_dir)
    config, path = read_config(folder), folder / WEIGHTS
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, "no weights yet; train with --resume", str(path))
    with torch.random.fork_rng(devices=[]):  # loading should not shift the caller's draws
        model = config.method().model
    weights, facts = read_state(path)
    restore(model, weights, path)
    calibration.attach(model, facts.get("calibration", {}))
    vars(model).update(classes=config.classes, preprocess=config.preprocessing, _config=config)
    vars(model)["predict"] = Predictor(model, config, folder.absolute() / METRICS)
    return model.to(device).eval()
