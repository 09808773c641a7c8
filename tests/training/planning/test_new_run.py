"""A flag changes its own setting, and those whose rules name it. Each choice has its reason."""

import random
from dataclasses import asdict, fields
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sanain_fast.models import pretrained
from sanain_fast.papers import recipes
from sanain_fast.runs.settings import FROM_DATA, Settings, flag
from sanain_fast.training import pace
from sanain_fast.training.planning import defaults, doubts, memory, new_run, trials
from sanain_fast.training.planning.idle import idle
from sanain_fast.training.world import World
from tests.cli.runs import FIXTURES
from tests.training.planning.test_doubts import blob

# Other values for the flags. Those of the data itself change the facts, and so may change anything.
OTHERS = {
    "backbone": ["small", "compact128", "net-k", "timm:any"],
    "method": ["sanain", "backbone"],
    "frame": ["none", "size", "affine"],
    "frame_share": [0.0, 1.0],
    "frame_side": [16, 128],
    "frame_reach": [2.0, 4.0],
    "frame_head": [False, True],
    "group": ["D4"],
    "width": [0.5, 1.0, 2.0],
    "pose": ["any", "learned"],
    "augment": [0.0, 2.0],
    "crop": [0.5, 1.0],
    "fill": ["zeros", "reflect"],
    "max_shift": [2],
    "mirrors": [True],
    "zoom": [1.0, 2.0],
    "copies": [1, 2, 3, 6],
    "train_copies": [0],
    "scaling": ["uniaxial", "isotropic", "crossed"],
    "init_range": [1.0, 1.5],
    "fixed_range": [True],
    "range_weight": [0.5],
    "variance_weight": [0.0, 1.0],
    "label_smoothing": [0.0, 0.2],
    "freeze": [True],
    "batch_size": [4, 64],
    "micro_batch": [0, 4],
    "per_class": [5],
    "balance": [0.0, 1.0],
    "epochs": [3],
    "learning_rate": [0.1],
    "optimizer": ["sgd"],
    "weight_decay": [0.0],
    "precision": ["bfloat16"],
    "schedule": ["step"],
    "average": [True],
    "erase": [0.0, 0.5],
    "unlabelled": ["more"],
    "prefer_later": [False, True],
    "patience": [2],
}
DERIVED = "pretrained", "framed"  # rules name these as they do settings


def samples(kind):
    rng, two = np.random.default_rng(0), np.arange(24) % 2
    scenes = rng.integers(1, 255, (24, 48, 48), np.uint8)
    sizes = [blob(rng, 16, rng.uniform(-1, 1, 2), 2 + 0.1 * (each % 2)) for each in range(60)]
    return {
        "scenes": (scenes, two),
        "sizes": (np.float32(sizes), np.arange(60) % 2),
        "rare volumes": (rng.random((30, 6, 6, 6)), (np.arange(30) % 6 == 0).astype(int)),
        "numbers": (scenes, rng.random(24)),
        "labels": (scenes, rng.integers(0, 2, (24, 3))),
        "masks": (scenes[:8, :16, :16], rng.integers(0, 2, (8, 16, 16))),
    }[kind]


KINDS = ("scenes", "sizes", "rare volumes", "numbers", "labels", "masks")


@pytest.fixture(autouse=True)
def nothing_runs(monkeypatch):
    """No augmentation and a learned pose win their trials, and 20 samples fit in memory."""

    def losses(trial):
        wins = (trial.settings.augment == 0) + (trial.settings.pose == "learned")
        return torch.full((len(trial.val),), 0.5**wins)

    def costs_of(config, data, world):
        return pace.Costs(0.011 * config.settings.width**1.5, 0.011 * config.settings.width**1.5)

    method = SimpleNamespace(model=torch.nn.Identity())
    monkeypatch.setattr(trials.Trial, "losses", losses)
    monkeypatch.setattr(trials.Trial, "corner_auc", lambda trial: 1.0)
    monkeypatch.setattr(new_run.Config, "method", lambda config: method)
    monkeypatch.setattr(memory, "sample_bytes", lambda *_: memory.LIMIT // 20)
    monkeypatch.setattr(pace, "costs_of", costs_of)
    monkeypatch.setattr(new_run.pool, "check", lambda *_: None)
    monkeypatch.setattr(pace, "clock", lambda: 0.0)
    monkeypatch.setattr(pretrained, "architecture_of", lambda name: None)
    monkeypatch.setattr(pretrained, "scale", lambda *_: None)


def planner(folder, kind):
    x, y = samples(kind)
    np.savez(folder / "d.npz", x=x, y=y)

    def plan(**flags):
        flags = {"data": f"npz:{folder / 'd.npz'}", **flags}
        config, data = new_run.planned(flags, recipes.values(flags), World(torch.device("cpu")), 0)
        return config.settings, data

    return plan


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def some_flags(rng):
    return {name: rng.choice(OTHERS[name]) for name in rng.sample(sorted(OTHERS), 3)}


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        *((kind, {}) for kind in ("scenes", "sizes", "masks")),
        ("scenes", {"minutes": 5.0}),
        ("numbers", {"init": str(FIXTURES / "format3_classes"), "size": 8}),
        ("rare volumes", some_flags(random.Random(0))),
        *(full(kind, {}) for kind in ("rare volumes", "numbers", "labels")),
        full("scenes", {"recipe": "sim2mnist"}),
        *(full(kind, some_flags(random.Random(kind))) for kind in KINDS),
    ],
    ids=str,
)
def test_a_flag_with_its_default_value_changes_nothing(tmp_path, kind, flags):
    plan = planner(tmp_path, kind)
    usual, data = plan(**flags)
    for name, value in asdict(usual).items():
        if value is not None:
            found, its_data = plan(**flags | {name: value})
            assert (found, its_data.preprocessing) == (usual, data.preprocessing), name


@pytest.fixture
def dependencies(monkeypatch):
    """Note for each setting what the rules that offer a value for it say that they depend on."""
    found = {name: {*trials.KEPT, "backbone", "freeze", "framed"} for name in doubts.RULES}
    found["micro_batch"] = {"batch_size"}  # the model's size is fixed here

    def watched(rule):
        def watch(*arguments):
            for choice in rule(*arguments):
                found.setdefault(choice[0], set()).update(defaults.depends_on(rule))
                yield choice

        watch.__wrapped__ = rule
        return watch

    monkeypatch.setattr(defaults, "RULES", [*map(watched, defaults.RULES)])
    return found


@pytest.mark.parametrize("seed", [0, 1, 3, *map(full, (2, 4, 5))])
def test_another_value_changes_only_what_depends_on_it(tmp_path, dependencies, seed):
    plan, rng, followed = planner(tmp_path, KINDS[seed]), random.Random(seed), set()
    names = [each.name for each in fields(Settings)]
    for flags in ({}, some_flags(rng)):
        before, _ = plan(**flags)
        for name, values in OTHERS.items():
            after, _ = plan(**flags | {name: (value := rng.choice(values))})
            changed = {n for n in [*names, *DERIVED] if getattr(before, n) != getattr(after, n)}
            assert getattr(after, name) == value and not changed & flags.keys() - {name}
            for other in changed - {name, *DERIVED}:
                assert dependencies[other] & changed - {other}, (flags, name, value, other)
                followed.add(other)
    assert followed and dependencies.keys() <= {*FROM_DATA}  # as the help says


@pytest.mark.parametrize("kind", KINDS)
def test_the_width_changes_nothing_else(tmp_path, kind):
    plan = planner(tmp_path, kind)
    assert asdict(plan(width=0.3)[0]) == asdict(plan()[0]) | {"width": 0.3}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("flags", [{}, {"minutes": 5.0}, {"recipe": "cifar10"}], ids=str)
def test_each_choice_with_an_effect_is_printed_with_a_reason(tmp_path, kind, flags):
    settings, data = planner(tmp_path, kind)(**flags)
    lines = [note.split(": ", 1) for note in data.notes if note.startswith(("--", "no --"))]
    printed = {word.rstrip(",") for line, _ in lines for word in line.split() if word[:2] == "--"}
    chosen = {name for name, value in asdict(settings).items() if value != getattr(Settings, name)}
    assert {*map(flag, chosen - {"data", *flags, *idle(settings)})} <= printed
    assert not {*map(flag, {*flags, *idle(settings)})} & printed
    assert all(reason for _, reason in lines) and not any("effect" in w for w in data.warnings)


def test_a_warning_gives_the_reason_of_the_choice_that_leaves_a_flag_idle(tmp_path):
    _, data = planner(tmp_path, "numbers")(copies=4, depth=2, sync_norm=True, spectrum="log")
    assert [warning for warning in data.warnings if "effect" in warning] == [
        "--copies has no effect with --method backbone "
        "(chosen: a stretch would change a count or a size)",
        "--depth has no effect with --backbone compact64 (chosen: it fits the input)",
        "--spectrum has no effect with no --fusion",
        "--sync-norm has no effect in a single process",
    ]
