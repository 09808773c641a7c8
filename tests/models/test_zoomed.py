"""The average over zoomed copies, and a run that has it."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import models
from sanain_fast.models.zoomed import ZoomAverage, zoomed, zoomed_at_random
from sanain_fast.runs import exporting
from tests.cli.runs import QUICK, fails, spots, succeeds, write_npz
from tests.nn.onnx_files import QUIET, exported
from tests.training.test_augment import augmented, moments


def blobs(count, size, radius=3.0):
    lines = [torch.arange(side) - (side - 1) / 2 for side in size]
    squares = torch.cartesian_prod(*lines).square().sum(1).view(size)
    return (-squares / (2 * radius**2)).exp().expand(count, 1, *size).contiguous()


def radii(x):
    return moments(x)[2].diagonal(dim1=1, dim2=2).mean(1).sqrt()


class Radius(nn.Module):
    def forward(self, x):
        return radii(x)[:, None]


@pytest.mark.parametrize("size", [(48, 61), (40, 41, 42)])
def test_a_prediction_is_the_mean_over_five_scales(size):
    model, x = ZoomAverage(Radius(), 2, "zeros"), blobs(1, size)
    expected = 3 * np.mean([0.5, 0.5**0.5, 1, 2**0.5, 2])
    assert model.eval()(x).item() == pytest.approx(expected, rel=0.02)
    assert model.train()(x).item() == pytest.approx(3, rel=1e-3)


def test_a_shrunk_copy_is_smaller_and_has_no_aliases():
    stripes = torch.tensor([1.0, -1.0]).repeat(33)[:65].expand(1, 1, 64, 65)
    copy = zoomed(stripes, 0.4, "reflect")
    assert copy.shape[2:] == (26, 26) and copy[..., 1:-1].abs().max() < 0.05  # edges are mirrored


@pytest.mark.parametrize("size", [(48, 48), (37, 50)])
def test_quarter_turns_stay_exact(size):
    network = models.create("compact64", group="C4", width=0.25).double()
    model, x = ZoomAverage(network, 2.8, "reflect").eval(), torch.randn(2, 1, *size).double()
    assert_close(model(x.rot90(1, (2, 3))), model(x))


@pytest.mark.parametrize("show", ["training", "norms"])
def test_training_and_the_norms_see_the_whole_range(show):
    x = blobs(200, (48, 56))
    x = augmented(x, zoom=2) if show == "training" else zoomed_at_random(x, 2, "zeros")
    octaves = (radii(x) / 3).log2()
    assert -1 < octaves.min() < -0.8 and 0.8 < octaves.max() < 1.05 and octaves.mean().abs() < 0.2


def test_a_zoomed_crop_goes_anywhere_that_it_fits():
    ramps = torch.stack(torch.meshgrid(*map(torch.arange, (40, 80)), indexing="ij")).float()
    x = augmented(ramps.expand(300, -1, -1, -1), zoom=1.4, crop=0.5, fill="reflect")
    assert (x[:, 0].diff(dim=1) > 0).all() and (x[:, 1].diff(dim=2) > 0).all()  # no mirror images
    assert x[:, 0].min() < 1 and x[:, 0].max() > 38 and x[:, 1].min() < 2 and x[:, 1].max() > 77


def test_a_run_predicts_exports_and_is_a_start_for_one_without_copies(tmp_path):
    data, run = write_npz(tmp_path / "d.npz", side=24), tmp_path / "run"
    small = "--epochs", 1, "--pose", "any", "--width", 0.25, *QUICK
    said = succeeds("train", "--data", data, "--out", run, "--zoom", 2, "--copies", 1, *small)
    assert "five copies, zoomed from 0.5 to 2" in said
    assert "× 0.71" in (run / "report.html").read_text()
    model, (images, y) = sf.load(run), spots(20, 24)
    x = torch.stack([model.preprocess(image) for image in images[:3]])
    found = model.predict(list(images[:3]), pose=True, embeddings=True)
    assert_close(torch.tensor([each.confidence for each in found]), model(x).softmax(1).amax(1))
    assert_close(exporting.trace(model, x.shape[1:]).module()(x), model(x))

    np.savez(tmp_path / "numbers.npz", x=images, y=y + math.pi)
    numbers = "train", "--data", tmp_path / "numbers.npz", "--out", tmp_path / "next", *small
    assert "--zoom hides a sample's scale" in fails(*numbers, "--zoom", 2)
    succeeds(*numbers, "--init", run, "--learning-rate", 0)
    first, second = (next(each.backbone.parameters()) for each in (model, sf.load(numbers[4])))
    assert_close(first, second)


@QUIET
@pytest.mark.full
def test_it_exports_to_onnx(tmp_path):
    network = models.create("compact64", group="C4", width=0.25)
    model, x = ZoomAverage(network, 2, "reflect").eval(), torch.randn(2, 1, 40, 40)
    assert_close(exported(model, x, tmp_path, False)(x), model(x), atol=1e-4, rtol=1e-4)
