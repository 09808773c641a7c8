"""escnn's layers on mixed fields, accelerated and run on the compiled kernels."""

import pytest
import torch

import sanain_fast as sf
from tests.harness import TOLERANCE, relative_error, running_on

pytestmark = [pytest.mark.gpu, pytest.mark.full]


def test_norms_gates_pools_and_upsampling_run_on_kernels():
    escnn = pytest.importorskip("escnn")
    space, nn = escnn.gspaces.rot2dOnR2(-1, 2), escnn.nn
    fields = nn.FieldType(space, [space.trivial_repr] * 2 + [space.irrep(1), space.irrep(2)])
    gate = nn.GatedNonLinearity1(fields)
    lengths = nn.NormPool(gate.out_type)
    original = nn.SequentialModule(
        nn.IIDBatchNorm2d(fields),
        gate,
        nn.PointwiseAvgPoolAntialiased(gate.out_type, 0.66, 2),
        nn.R2Upsampling(gate.out_type, 2),
        lengths,
        nn.PointwiseMaxPool(lengths.out_type, 3, 2, 1),
    )
    fast, x = sf.accelerate(original).cuda(), torch.randn(3, 6, 9, 9)

    def step(model, x):
        y = model(fields(x.requires_grad_())).tensor
        return y, *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])

    with running_on("triton") as calls:
        found = step(fast, x.cuda())
    ran = {op: count for (op, _), count in calls.items()}
    assert ran == {"_channel_moments": 1, "_block_act": 2, "_pool": 2, "upsample": 1}
    for ours, true in zip(found, step(original, x), strict=True):
        assert relative_error(ours, true) < TOLERANCE[torch.float32][1]


def test_upsampling_under_autocast_gives_escnns_type(not_repeatable):
    escnn = pytest.importorskip("escnn")
    space = escnn.gspaces.rot2dOnR2(4)
    fields = escnn.nn.FieldType(space, [space.regular_repr])
    original, x = escnn.nn.R2Upsampling(fields, 2), torch.randn(1, 4, 3, 3).cuda().half()
    with torch.autocast("cuda"):
        with running_on("triton"):
            found = sf.accelerate(original)(fields(x)).tensor
        torch.testing.assert_close(found, original(fields(x)).tensor)
