"""Runs that start from published weights, or from an earlier run's."""

import json
import sys
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import sanain_fast as sf
from sanain_fast.models.pretrained import TimmNetwork
from sanain_fast.runs.settings import Settings
from sanain_fast.training.augment import Augmentation
from tests.cli.runs import QUICK, TWO_CLASSES, checkpoint, fails, spots, succeeds, write_npz

STILL = ("--epochs", 1, "--learning-rate", 0, *QUICK)  # so that the first weights show
TINY = "timm:test_resnet"


def tiny_network(name, pretrained, num_classes, in_chans):
    layers = nn.Conv2d(in_chans, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3)
    layers += (nn.AdaptiveMaxPool2d(1),)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, num_classes))
    network.pretrained_cfg, network.get_classifier = {}, lambda: network[-1]
    return network


@pytest.fixture
def timm(monkeypatch):
    """timm if it is installed, or else the two functions of it that we call."""
    if find_spec("timm"):
        return import_module("timm")
    module = SimpleNamespace(is_model=lambda name: name == "test_resnet", create_model=tiny_network)
    monkeypatch.setitem(sys.modules, "timm", module)
    return module


@pytest.fixture
def downloads(monkeypatch, timm):
    """Stand in for the hub: a published network has 0.125 in its first layer."""
    seen, create = [], timm.create_model

    def offline(name, pretrained, **options):
        network = create(name, pretrained=False, **options)
        if pretrained:
            seen.append(name)
            next(network.parameters()).data.fill_(0.125)
        return network

    monkeypatch.setattr(timm, "create_model", offline)
    return seen


def test_a_timm_run_is_invariant_and_downloads_only_once(tmp_path, downloads, no_reports):
    data, run = write_npz(tmp_path / "d.npz", side=72), tmp_path / "run"
    succeeds("train", "--data", data, "--out", run, "--backbone", TINY, *STILL)
    succeeds("train", "--out", run, "--resume", "--epochs", 2)
    succeeds("train", "--data", data, "--out", tmp_path / "next", "--init", run, *STILL)
    model, x = sf.load(tmp_path / "next"), torch.randn(2, 1, 72, 72)
    assert downloads == ["test_resnet"] and (next(model.parameters()) == 0.125).all()
    torch.testing.assert_close(model(x.rot90(1, (2, 3))), model(x))


@pytest.mark.parametrize(
    ("flags", "motions"),
    [((), 4), (("--mirrors", "--task", "regress"), 8), (("--pose", "learned"), 1)],
)
def test_freezing_trains_the_last_layer_alone_and_sees_each_sample_once(
    tmp_path, downloads, no_reports, monkeypatch, flags, motions
):
    data = write_npz(tmp_path / "d.npz", side=72)
    train = "train", "--data", data, "--backbone", TINY, "--freeze", *flags, *QUICK
    succeeds(*train, "--out", tmp_path / "still", *STILL)
    seen, forward = [], TimmNetwork.forward

    def counted(network, x):
        seen.extend(x.flatten(1).any(1).tolist())  # the memory estimate passes zeros
        return forward(network, x)

    monkeypatch.setattr(TimmNetwork, "forward", counted)
    succeeds(*train, "--out", run := tmp_path / "run", "--epochs", 3, "--minutes", 5)
    assert sum(seen) == 20 * motions

    old, new = (sf.load(folder).state_dict() for folder in (tmp_path / "still", run))
    assert [name for name in old if not torch.equal(old[name], new[name])] == list(old)[-2:]
    assert not any(new[name].any() for name in new if name.endswith("running_mean"))
    from_features = json.loads((run / "metrics.json").read_text())["test_loss"]
    assert json.loads(succeeds("eval", run))["test_loss"] == pytest.approx(from_features, 1e-4)


def test_a_frozen_run_resumes_exactly_and_can_be_fine_tuned(tmp_path, downloads, no_reports):
    data, whole, cut = write_npz(tmp_path / "d.npz", side=72), tmp_path / "whole", tmp_path / "cut"
    train = "train", "--data", data, "--backbone", TINY, "--freeze", "--schedule", "step", *QUICK
    for folder, epochs in ((whole, 2), (cut, 1), (cut, 2)):
        succeeds(*train, "--out", folder, "--epochs", epochs, "--resume")
    torch.testing.assert_close(checkpoint(cut), checkpoint(whole), rtol=0, atol=0)
    succeeds("train", "--data", data, "--out", tmp_path / "next", "--init", cut, *QUICK, *STILL[:2])
    assert (next(sf.load(tmp_path / "next").parameters()) != 0.125).any()


@pytest.mark.parametrize(
    "flags",
    [(), ("--backbone", TINY, "--method", "sanain"), ("--backbone", TINY, "--fusion", "add")],
)
def test_only_a_timm_network_by_itself_can_be_frozen(tmp_path, downloads, flags):
    data, run = write_npz(tmp_path / "d.npz"), tmp_path / "run"
    assert "--freeze needs" in fails("train", "--data", data, "--out", run, "--freeze", *flags)
    assert not run.exists()


def test_create_downloads_and_averages_only_for_any_pose(downloads):
    x = torch.randn(2, 3, 32, 32)
    for pose in ("any", "learned"):
        model = sf.models.create(TINY, 4, pose=pose).train(False)
        assert torch.allclose(model(x.rot90(1, (2, 3))), model(x), 1e-6, 1e-7) == (pose == "any")
    assert len(downloads) == 2


def test_a_network_that_is_not_steerable_sees_every_quarter_turn():
    x = torch.zeros(100, 1, 9, 9)
    x[:, :, 3:6, 3:6] = torch.arange(1.0, 10).view(3, 3)
    augment = Augmentation(Settings(backbone=TINY, pose="any", augment=1), (1, 9, 9), x.device)
    y = augment(x, x, TWO_CLASSES)[0].round(decimals=3)
    patches = {tuple(each[each > 0].tolist()) for each in y}
    assert {tuple(x[0, 0, 3:6, 3:6].rot90(k).flatten().tolist()) for k in range(4)} <= patches


def test_an_unknown_or_missing_timm_is_named(tmp_path, monkeypatch, timm):
    train = "train", "--data", write_npz(tmp_path / "d.npz"), "--out", tmp_path / "run"
    assert "timm has no model 'nothing'" in fails(*train, "--backbone", "timm:nothing")
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "[pretrained]" in fails(*train, "--backbone", TINY)
    assert not (tmp_path / "run").exists()


def test_init_keeps_the_body_and_renews_the_head_for_other_classes(tmp_path, no_reports):
    data, first, (x, y) = write_npz(tmp_path / "d.npz"), tmp_path / "first", spots(20)
    succeeds("train", "--data", data, "--out", first, "--width", 0.25, "--epochs", 1, *QUICK)
    np.savez(other := tmp_path / "other.npz", x=x, y=y + 5)
    old = dict(sf.load(first).named_parameters())
    for source, renewed in ((data, set()), (other, {"weight", "bias"})):
        flags = "--data", source, "--out", tmp_path / "next", "--overwrite", "--init", first
        succeeds("train", *flags, *STILL)
        new = dict(sf.load(tmp_path / "next").named_parameters())
        changed = {name for name in old if not torch.equal(old[name], new[name])}
        assert changed == {f"backbone.classifier.evidence.{name}" for name in renewed}

    np.savez(other, x=x[..., None].repeat(3, -1), y=y)
    assert "do not fit these of [3, 8, 8]" in fails("train", *flags)
    assert "has --width 0.25, not 2" in fails("train", *flags, "--width", 2)
    assert "would be replaced" in fails("train", *flags, "--out", first)
    assert sf.load(first) and sf.load(tmp_path / "next")
