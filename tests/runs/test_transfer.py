"""Runs that start from published weights, or from an earlier run's."""

import json
import shutil
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import sanain_fast as sf
from sanain_fast.data.sources import catalogue
from sanain_fast.models.pretrained import TimmNetwork
from sanain_fast.runs.settings import Settings
from sanain_fast.training.augment import Augmentation
from sanain_fast.training.planning.published_scale import with_published_scale
from tests.cli.runs import (
    QUICK,
    TWO_CLASSES,
    checkpoint,
    fails,
    spots,
    succeeds,
    write_folder,
    write_npz,
)

STILL = ("--epochs", 1, "--learning-rate", 0, *QUICK)  # so that the first weights show
TINY = "timm:test_resnet"


MEAN, STD = (0.5, 0.4, 0.3), (0.1, 0.2, 0.3)  # of the network in `published`


def folder_config(path):
    stored = json.loads(Path(path, "config.json").read_text())
    return stored["pretrained_cfg"], stored["architecture"], stored["model_args"]


def tiny_network(name, pretrained, pretrained_cfg=None, **options):
    source, _, path = name.partition(":")
    if source == "local-dir":
        pretrained_cfg, _, stored = folder_config(path)
        options = stored | options
    width = options.get("stem_width", 4)
    layers = nn.Conv2d(options["in_chans"], width, 3, 2), nn.BatchNorm2d(width), nn.ReLU()
    layers += nn.Conv2d(width, 4, 3), nn.AdaptiveMaxPool2d(1)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, options["num_classes"]))
    network.pretrained_cfg, network.get_classifier = pretrained_cfg or {}, lambda: network[-1]
    if pretrained and path:
        weights = load_file(Path(path, "model.safetensors"))
        if options["in_chans"] == 1:
            weights["0.weight"] = weights["0.weight"].sum(1, keepdim=True)
        network.load_state_dict(weights)
    return network


@pytest.fixture
def timm(monkeypatch):
    """timm if it is installed, or else the functions of it that we call."""
    if find_spec("timm"):
        return import_module("timm")
    module = SimpleNamespace(is_model=lambda name: name == "test_resnet", create_model=tiny_network)
    module.models = SimpleNamespace(_hub=SimpleNamespace(load_model_config_from_path=folder_config))
    monkeypatch.setitem(sys.modules, "timm", module)
    return module


@pytest.fixture
def published(tmp_path, timm):
    """A folder with a network of its own width and scale, whose first layer holds 0.125."""
    (folder := tmp_path / "published").mkdir()
    network = timm.create_model("test_resnet", False, num_classes=2, in_chans=3, stem_width=8)
    next(network.parameters()).data.fill_(0.125)
    save_file(network.state_dict(), folder / "model.safetensors")
    facts = {"mean": MEAN, "std": STD, "num_classes": 2, "first_conv": "conv1.0"}
    config = {"architecture": "test_resnet", "pretrained_cfg": facts}
    (folder / "config.json").write_text(json.dumps(config | {"model_args": {"stem_width": 8}}))
    return folder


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


def test_a_frozen_run_guesses_from_its_features(tmp_path, downloads, no_reports):
    data, run, more = write_npz(tmp_path / "d.npz"), tmp_path / "run", tmp_path / "more.npy"
    np.save(more, spots(12)[0])
    flags = "--backbone", TINY, "--freeze", "--unlabelled", more, "--epochs", 3, *QUICK
    assert (
        "guesses" in succeeds("train", "--data", data, "--out", run, *flags).split("epoch 3/3")[1]
    )
    assert (run / "label-next.csv").read_text().count("more.npy[") == 12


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


def test_a_network_from_a_folder_is_saved_to_load_without_it(tmp_path, published):
    model = sf.models.create(f"timm:local-dir:{published}", 2).eval()
    assert (next(model.parameters()) == 0.125).all()
    shutil.rmtree(published)
    sf.save(model, tmp_path / "saved")
    x = torch.randn(2, 3, 32, 32)
    assert sf.load(tmp_path / "saved")(x).equal(model(x))
    with pytest.raises(ValueError, match="timm could not get local-dir:"):
        sf.models.create(f"timm:local-dir:{published}", 2)


def test_a_name_on_the_hub_is_asked_for_once(tmp_path, timm, published, downloads, monkeypatch):
    hub, asked, create = timm.models._hub, [], timm.create_model

    def from_hub(name):
        asked.append(name)
        return folder_config(published)

    def offline(name, pretrained, **options):
        return create(name.replace("hf-hub:a/b", f"local-dir:{published}"), pretrained, **options)

    monkeypatch.setattr(hub, "load_model_config_from_hf", from_hub, raising=False)
    monkeypatch.setattr(timm, "create_model", offline)
    sf.save(sf.models.create("timm:hf-hub:a/b", 2), tmp_path / "saved")
    assert (next(sf.load(tmp_path / "saved").parameters()) == 0.125).all()
    assert asked == ["a/b"] and len(downloads) == 1


def completed(source, published):
    """Return the data without and with the network's scale."""
    data = catalogue.complete(catalogue.read(str(source)), str(source), 0)
    return data, with_published_scale(data, Settings(backbone=f"timm:local-dir:{published}"))


def first_input(data):
    return data.splits["test"].batch(np.arange(1))[0][0]


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_pictures_get_the_networks_own_scale(tmp_path, published, dtype, white):
    x = (np.random.default_rng(0).random((20, 8, 8, 3)) * white).astype(dtype)
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(20) % 2, x_test=x[:1], y_test=[0])
    _, data = completed(tmp_path / "d.npz", published)
    right = torch.tensor((x[0] / white - MEAN) / STD).permute(2, 0, 1).float()
    torch.testing.assert_close(first_input(data), right)
    torch.testing.assert_close(data.preprocessing(x[0]), right)


@pytest.mark.parametrize("source", ["files", "digits"])
def test_grey_pictures_get_the_mean_of_its_channels_scales(tmp_path, published, source):
    own = source == "files"
    before, after = completed(write_folder(tmp_path / "data") if own else source, published)
    shares = first_input(before)
    if statistics := before.preprocessing.statistics:
        shares = (shares * statistics.spread[0] + statistics.centre[0]) / 255
    torch.testing.assert_close(first_input(after), (shares - 0.4) / 0.2)
    assert sum("standardised" in note for note in after.notes) == 1


@pytest.mark.parametrize(
    ("bands", "low", "high", "dtype"),
    [(13, 0, 255, "uint8"), (1, -1000, 2000, "int16"), (1, 31744, 34000, "uint16")],
)
def test_other_data_keeps_its_standardisation(tmp_path, published, bands, low, high, dtype):
    x = np.random.default_rng(0).integers(low, high, (20, 32, 32, bands)).astype(dtype)
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(20) % 2)
    before, after = completed(f"npz-images:{tmp_path / 'd.npz'}", published)
    assert after.preprocessing == before.preprocessing and abs(first_input(after).mean()) < 0.2


def test_a_run_keeps_its_networks_scale_and_outlives_its_folder(tmp_path, published, no_reports):
    data, run = write_folder(tmp_path / "data"), tmp_path / "run"
    backbone = f"timm:local-dir:{published}"
    succeeds("train", "--data", data, "--out", run, "--backbone", backbone, *STILL)
    shutil.rmtree(published)
    succeeds("train", "--out", run, "--resume", "--epochs", 2)
    succeeds("train", "--data", data, "--out", tmp_path / "next", "--init", run, *STILL)
    x = spots(20)[0][:1]
    for folder in (run, tmp_path / "next"):
        right = (torch.from_numpy(x) / 255 - 0.4) / 0.2
        torch.testing.assert_close(sf.load(folder).preprocess(x[0]), right)
        stored = json.loads((folder / "metrics.json").read_text())["test_loss"]
        assert json.loads(succeeds("eval", folder))["test_loss"] == pytest.approx(stored, 1e-4)
