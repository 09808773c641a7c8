"""Every flag takes effect, or earns a warning."""

from dataclasses import fields, replace

import pytest
import torch
from tqdm import tqdm

import sanain_fast as sf
from sanain_fast.data.dataset import Split
from sanain_fast.runs.methods import method_named
from sanain_fast.runs.settings import METHODS, MethodSettings, Settings
from sanain_fast.training.loop import Trainer
from sanain_fast.training.planning.idle import idle
from sanain_fast.training.world import World
from tests.cli.runs import QUICK, TWO_CLASSES, call, spots, write_npz

OF_A_FRAME = {"frame_share": 1, "frame_side": 6, "frame_reach": 2, "frame_head": True}
OF_METHODS = {
    "frame": "affine",
    **OF_A_FRAME,
    "copies": 4,
    "train_copies": 1,
    "mirrors": True,
    "zoom": 2,
    "label_smoothing": 0.5,
    "scaling": "isotropic",
    "init_range": 2,
    "fixed_range": True,
    "range_weight": 5,
    "variance_weight": 5,
    "max_rotation": 90,
    "burn_in": 1,
    "tune_samples": 1,
}
OF_NET_K = {"depth": 2, "kernel_size": 1, "filters": 2, "max_pool": True}
OF_SCHEDULES = {"decay_every": 1, "decay_at": (1,), "decay_factor": 0.5}
BASE = Settings(backbone="small", optimizer="sgd", batch_size=2, epochs=2, burn_in=0)


def outcome(settings, epochs=1):
    x, y = spots(2, side=6)
    split = Split(torch.from_numpy(x)[:, None] / 255, y, torch.as_tensor)
    torch.manual_seed(0)
    method = method_named(settings.method)(settings, (1, 6, 6), TWO_CLASSES, 2)
    trainer = Trainer(method, World(torch.device("cpu")), 0)
    for epoch in range(epochs):
        trainer.epoch(epoch + 1, split, tqdm(disable=True))
    return [each.tolist() for each in (trainer.outputs(split), *method.state_dict().values())]


def check(settings, changes, epochs=1):
    unchanged = outcome(settings, epochs)
    for name, value in changes.items():
        changed = replace(settings, **{name: value})
        assert (outcome(changed, epochs) == unchanged) == (name in idle(changed)), name


@pytest.mark.parametrize("method", METHODS)
def test_a_methods_flag_warns_exactly_if_it_changes_nothing(method, narrow):
    assert {*OF_METHODS, "method"} == {setting.name for setting in fields(MethodSettings)}
    check(replace(BASE, method=method), OF_METHODS)


@pytest.mark.parametrize(
    ("others", "changes"),
    [
        ({"fixed_range": True}, {"range_weight": 5}),
        ({"train_copies": 1}, {"variance_weight": 5}),
        ({"per_class": 1}, {"balance": 1}),
        ({"backbone": "net-k"}, {"group": "C2", "width": 2, "pose": "learned"}),
        ({"method": "backbone"}, {"group": "C2", "width": 2, "pose": "learned", "fill": "reflect"}),
        ({"copies": 1}, {"variance_weight": 5}),
        ({"copies": 1, "init_range": 1, "fixed_range": True}, {"scaling": "isotropic"}),
        ({"frame": "affine", "frame_side": 8}, {**OF_A_FRAME, "max_shift": 1, "erase": 0.5}),
        ({"frame": "size", "frame_side": 8}, {"frame_share": 1}),
        ({"method": "lila", "burn_in": 2}, {"tune_samples": 1}),
        ({}, {**OF_NET_K, **OF_SCHEDULES, "spectrum": "fftshift"}),
        ({"backbone": "net-k", "fusion": "add"}, {**OF_NET_K, "spectrum": "fftshift"}),
        ({"schedule": "step"}, OF_SCHEDULES),
        ({"schedule": "step", "decay_every": 1}, {"decay_factor": 0.5}),
    ],
)
def test_so_does_one_that_needs_another(others, changes, narrow):
    check(replace(BASE, **others), changes, epochs=2)


def test_augerino_holds_a_fixed_range_and_only_given_flags_warn(tmp_path, narrow, no_reports):
    flags = ("--recipe", "sim2mnist", "--backbone", "small", "--method", "augerino", "--epochs", 1)
    flags += ("--data", write_npz(tmp_path / "d.npz"), "--fixed-range", "--burn-in", 3)
    status, _, err = call("train", *flags, "--out", tmp_path / "run", *QUICK)
    assert status == 0
    assert err == "sanain-fast: warning: --burn-in has no effect with --method augerino\n"
    assert not sf.load(tmp_path / "run").raw_width.any()
