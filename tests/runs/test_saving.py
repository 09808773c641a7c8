"""`load` gives back what `save` was given, and `save` refuses what it could not."""

import shutil

import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from tests.cli.runs import FIXTURES, contents, succeeds


def moved(model):
    for tensor in model.state_dict().values():
        tensor += 0.1 * torch.rand(tensor.shape) if tensor.is_floating_point() else 0
    return model.eval()


@pytest.mark.parametrize(
    ("backbone", "wrapper", "dtype"),
    [
        ({"name": "compact64", "group": "D4", "pose": "learned"}, None, torch.float64),
        ({"name": "small"}, {"copies": 3, "learn_range": False, "fill": "reflect"}, torch.float32),
        (
            {"name": "unet", "norm": "group"},
            {"output": "dense", "scaling": "crossed"},
            torch.float32,
        ),
    ],
)
def test_a_model_comes_back(tmp_path, backbone, wrapper, dtype):
    model = sf.models.create(**backbone, num_classes=3, in_channels=2, width=0.2)
    model = moved(sf.SANAIN(model, **wrapper) if wrapper else model).to(dtype)
    sf.save(model, tmp_path / "a")
    sf.save(sf.load(tmp_path / "a"), tmp_path / "a")
    loaded, x = sf.load(tmp_path / "a"), torch.randn(2, 2, 16, 16, dtype=dtype)
    assert loaded(x).equal(model(x))
    assert dict(loaded.named_parameters()).keys() == dict(model.named_parameters()).keys()


def test_a_runs_model_serves_the_commands_with_its_new_weights(tmp_path):
    model = moved(sf.load(FIXTURES / "format2"))
    sf.save(model, tmp_path)
    assert_close(sf.load(tmp_path).state_dict(), model.state_dict())
    assert succeeds("predict", tmp_path, FIXTURES / "spots.npz").startswith("path,label")


def test_refusals(tmp_path):
    with pytest.raises(ValueError, match="this Linear is none"):
        sf.save(sf.SANAIN(torch.nn.Linear(2, 2)), tmp_path)
    model = sf.models.create("small", width=0.2)
    run = shutil.copytree(FIXTURES / "format2", tmp_path / "run")
    with pytest.raises(ValueError, match="holds a run"):
        sf.save(model, run)
    assert contents(run) == contents(FIXTURES / "format2")
    model.body.append(torch.nn.Tanh())
    with pytest.raises(ValueError, match="layers were changed"):
        sf.save(model, tmp_path)
