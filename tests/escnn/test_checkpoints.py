"""A stored `state_dict` keeps its keys, its shapes and its meaning.

`checkpoints.json` was recorded once. Add new cases to it, and never rewrite the others.
"""

import json
from pathlib import Path

import pytest
import torch

from tests.escnn.layers import CASES, SLOW, fields, so3
from tests.escnn.libraries import OURS, call

RECORDED = json.loads(Path(__file__).with_name("checkpoints.json").read_text(encoding="utf-8"))


def product(n):
    vector = n.group.so3_group().standard_representation()
    return n.R3Conv(so3(n, vector), so3(n, vector + vector.tensor(vector)), 3)


def quotient(n):
    space = n.plane(4, mirrors=True)
    return n.R2Conv(fields(n, space, "r"), fields(n, space, space.quotient_repr((0, 1))), 3)


def numerical(n):
    return n.R3Conv(*[fields(n, n.gspaces.octaOnR3(), (2,), (-1,), (3,))] * 2, 3)


ALL = CASES | SLOW | {"product": product, "quotient": quotient, "cube's irreps": numerical}


def waves(*shape):
    """Return numbers from 0.5 to 1.5 that no generator decides."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (1 + 0.5 * (0.37 * steps.square()).sin()).view(shape)


def fingerprint(name):
    layer = ALL[name](OURS).double().eval()
    shapes = {key: list(tensor.shape) for key, tensor in layer.state_dict().items()}
    layer.load_state_dict({key: waves(*shape) for key, shape in shapes.items()})
    y = call(layer, waves(1, layer.in_type.size, *[8] * layer.in_type.gspace.dimensionality) - 0.9)
    return {"shapes": shapes, "output": (y * (waves(*y.shape) - 1)).sum().item()}


@pytest.mark.parametrize("name", RECORDED)
def test_a_checkpoint_means_what_it_meant(name):
    found = fingerprint(name)
    assert found["shapes"] == RECORDED[name]["shapes"]
    assert found["output"] == pytest.approx(RECORDED[name]["output"], rel=1e-7)


def test_every_layer_with_a_state_is_recorded():
    assert {name for name in CASES if CASES[name](OURS).state_dict()} <= set(RECORDED)
