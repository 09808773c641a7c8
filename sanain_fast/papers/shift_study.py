"""The experiments of the spectrum-fusion paper: train on centred images, test on shifted ones."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from sanain_fast.data.sources import catalogue
from sanain_fast.data.sources.distortions import shifted
from sanain_fast.papers import recipes, shift_tables
from sanain_fast.papers.shift_tables import SHIFTS, Errors
from sanain_fast.runs import storage
from sanain_fast.runs.methods import Method, method_named
from sanain_fast.runs.outputs import Output
from sanain_fast.runs.settings import Settings
from sanain_fast.tasks.classify import Classify
from sanain_fast.tasks.task import outputs_of
from sanain_fast.training.loop import Trainer, seed_torch
from sanain_fast.training.world import World

_FUSIONS = {None: "no fusion", "early": "early", "concat": "concatenation", "add": "addition"}
_DEEP, _DEEPEST = (8, 4), (17, 4)  # without pooling, and with it


class _Study:
    """Trains each network once. `results.json` keeps them all, so a second run goes on."""

    def __init__(self, base: Settings, folder: Path, device: torch.device) -> None:
        self.world, self.path = World(device), folder / "results.json"
        try:
            self.results = json.loads(self.path.read_bytes()) if self.path.exists() else []
            if not isinstance(self.results, list):
                raise TypeError("it is not a list")
            self.known = [(each["settings"], each["errors"]) for each in self.results]
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{self.path} is not this command's, or is damaged: {error}") from None
        self.data = catalogue.read(base.data, margin=base.margin)
        if not {"train", "test"} <= self.data.splits.keys():
            raise ValueError(f"{base.data}: it must come with a train and a test split")
        self.data = catalogue.prepared(self.data)
        self.fingerprint = catalogue.fingerprint(self.data)

    def method(self, settings: Settings) -> Method:
        seed_torch(settings.seed)
        shape, samples = self.data.preprocessing.shape, len(self.data.splits["train"])
        return method_named(settings.method)(settings, shape, Classify(self.data.classes), samples)

    def errors(self, name: str, settings: Settings) -> Errors:
        key = json.loads(json.dumps(asdict(settings) | {"data": self.fingerprint}))
        for stored, errors in self.known:
            if key.items() >= stored.items():  # it may predate a setting
                return errors
        start, device = time.perf_counter(), self.world.device
        trainer = Trainer(self.method(settings).to(device), self.world, None)
        train, test = self.data.splits["train"], self.data.splits["test"]
        steps = settings.epochs * trainer.steps_per_epoch
        with tqdm(desc=name, total=steps, unit="step", disable=None, leave=False) as bar:
            last = [trainer.epoch(epoch + 1, train, bar) for epoch in range(settings.epochs)][-1]

        errors = []
        for shift in SHIFTS:  # along the diagonal
            batches = (
                (shifted(x, target.new_full((len(x), x.ndim - 2), shift)), target)
                for x, target in test.batches(trainer.pass_size, device)
            )
            logits = outputs_of(trainer.method.model, trainer.task, batches)
            errors.append(trainer.task.scores(logits, test.labels)["error"])
        facts = {"train_error": last["train_error"], "seconds": time.perf_counter() - start}
        self.known.append((key, errors))
        self.results.append({"name": name, "errors": errors, **facts, "settings": key})
        storage.write_json(self.path, self.results)
        self.world.say(f"{name}: " + ", ".join(f"{error:.2f}%" for error in errors))
        return errors


def _name(settings: Settings) -> str:
    return f"Net-{settings.depth}, {settings.kernel_size}×{settings.kernel_size}"


def run(
    given: Mapping[str, Any],
    folder: Path,
    device: torch.device,
    depths: Sequence[int] | None,
    kernel_sizes: Sequence[int] | None,
    sanain: bool,
    overwrite: bool,
) -> None:
    """Run `sanain-fast shifts`. `given` holds the `Settings` that the user chose."""
    chosen = {"recipe": "spectrum", **given}
    base = Settings(**recipes.values(chosen) | chosen)
    base = replace(base, data=catalogue.canonical(base.data))
    plains = [base, replace(base, depth=_DEEP[base.max_pool]), replace(base, kernel_size=15)]
    tables = {
        _name(plain): {name: replace(plain, fusion=fusion) for fusion, name in _FUSIONS.items()}
        for plain in plains
    }
    if sanain:
        ours = replace(base, method="sanain", backbone="small", spectrum="log", max_pool=False)
        tables["SANAIN"] = {_FUSIONS[each]: replace(ours, fusion=each) for each in (None, "concat")}
    depths = range(1, _DEEPEST[base.max_pool] + 1) if depths is None else depths
    kernel_sizes = range(3, 38, 2) if kernel_sizes is None else kernel_sizes
    sweeps = {
        "depth": {depth: replace(base, depth=depth) for depth in sorted(depths)},
        "kernel size": {size: replace(base, kernel_size=size) for size in sorted(kernel_sizes)},
    }

    # Both are made from results.json, which only grows.
    table = Output(folder / "tables.md", overwrite, derived=True)
    plotted = any(sweeps.values())
    plot = Output(folder / "sweeps.png", overwrite, derived=True) if plotted else None
    study = _Study(base, folder, device)
    for group in (tables, sweeps):  # refuse a network that does not fit before training any
        for members in group.values():
            for settings in members.values():
                study.method(settings)
    folder.mkdir(parents=True, exist_ok=True)
    errors = {
        title: {name: study.errors(f"{title}, {name}", each) for name, each in rows.items()}
        for title, rows in tables.items()
    }
    text = shift_tables.markdown(errors)
    table.write(text.encode())
    curves = {
        title: {value: study.errors(_name(each), each) for value, each in points.items()}
        for title, points in sweeps.items()
        if points
    }
    print(f"\n{text}\ntables: {table.path}")
    if plot:
        plot.write(shift_tables.plot(curves))
        print(f"plot: {plot.path}")
