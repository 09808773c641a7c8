import pytest
import torch
from torch import nn

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.nn.backbone import Backbone
from sanain_fast.ops.core import backends
from tests.harness import relative_error


def stem():
    return sf.nn.SteerableConv(sf.nn.FieldType("C4", 1, "trivial"), sf.nn.FieldType("C4", 2), 3)


def head():
    return nn.AdaptiveAvgPool2d(1), nn.Flatten()


BACKBONES = {
    "backbone": (lambda: Backbone(stem(), [], torch.nn.Linear(8, 3)), "warp_conv"),
    "halving backbone": (
        lambda: Backbone(stem(), [], torch.nn.Linear(8, 3), halve=True),
        "warp_copies",
    ),
    "sequence": (lambda: sf.nn.Sequential(stem(), *head()), "warp_conv"),
    "plain sequence": (lambda: sf.nn.Sequential(nn.Conv2d(1, 3, 3), *head()), "warp_copies"),
    "any module": (lambda: nn.Sequential(stem(), *head()), "warp_copies"),
}


@pytest.mark.parametrize("kind", BACKBONES)
@pytest.mark.parametrize("chained", [False, True])
def test_the_fill_reaches_the_first_step(request, kind, chained):
    make, op = BACKBONES[kind]
    if chained:
        op = "warp_copies"
    else:
        request.getfixturevalue("op_by_op")
    model = sf.SANAIN(make(), copies=1, scaling="isotropic", init_range=2, fill="reflect")
    x = torch.rand(2, 1, 9, 12)
    with backends.record() as calls:
        found = model(x, eps=-torch.ones(1, 2))
    assert calls[op, "native"] == 1
    (squeezed,) = ops.warp_copies(x, torch.full((1, 2, 2), 0.5), "reflect")
    assert relative_error(found, model.backbone(squeezed)) < 1e-5


def test_an_unknown_fill_is_named():
    with pytest.raises(ValueError, match="fill must be one of"):
        sf.SANAIN(nn.Flatten(), fill="reflection")


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_range_of_nan_gives_nan(backend):
    model = sf.SANAIN(Backbone(stem(), [], torch.nn.Linear(8, 3))).eval()
    model.raw_theta.data.fill_(torch.nan)
    with sf.use_backend(backend):
        assert model(torch.rand(2, 1, 9, 12)).isnan().all()
