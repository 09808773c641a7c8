import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sanain_fast as sf
from tests.harness import relative_error, running_on


def equation_19(backbone, raw_theta, x, target, eps, scaling):
    """The paper's loss, with nothing of ours but the backbone's plain forward."""
    theta, ndim = F.softplus(raw_theta), x.ndim - 2
    copies = []
    for k, sigma in enumerate(torch.exp(eps * theta)):
        axes = {"uniaxial": [0], "isotropic": range(ndim), "crossed": [k % ndim]}[scaling]
        diagonal = [1 / sigma if axis in axes else torch.ones_like(sigma) for axis in range(ndim)]
        matrix = F.pad(torch.diag_embed(torch.stack(diagonal, 1)), (0, 1))
        grid = F.affine_grid(matrix, x.shape, align_corners=False)
        copies.append(F.grid_sample(x, grid, align_corners=False))
    outputs = backbone(torch.cat(copies)).unflatten(0, eps.shape)
    variance = outputs.var(0, correction=0).mean()
    return F.cross_entropy(outputs.mean(0), target) - 0.1 * theta + 0.001 * variance


def plain_net(ndim=2):
    conv = getattr(nn, f"Conv{ndim}d")(2, 4, 3)
    pool = getattr(nn, f"AdaptiveAvgPool{ndim}d")(2)
    return nn.Sequential(conv, nn.Tanh(), pool, nn.Flatten(), nn.Linear(4 * 2**ndim, 5))


BELL = torch.exp(-(torch.linspace(-7, 7, 101) ** 2) / 2)


class Recorder(nn.Module):
    """Returns how far a centred blob was stretched, as (height, width)."""

    def forward(self, x):
        self.spans = torch.stack([x[:, 0, :, 50].sum(1), x[:, 0, 50].sum(1)], 1) / BELL.sum()
        return self.spans


def stretches(model, batch=1):
    model(torch.outer(BELL, BELL).expand(batch, 1, -1, -1))
    return model.backbone.spans.unflatten(0, (model.copies, batch))


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(
    ("name", "scaling", "copies", "size"),
    [
        ("affnist", "uniaxial", 2, (16, 19)),
        ("small", "crossed", 4, (17, 16)),
        ("sim2mnist", "isotropic", 1, (32, 35)),
        ("plain", "uniaxial", 3, (9, 12)),
        ("plain", "crossed", 3, (6, 7, 8)),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
def test_loss_and_gradients_follow_the_paper(
    backend, name, scaling, copies, size, dtype, tolerance
):
    backbone = plain_net(len(size)) if name == "plain" else sf.models.create(name, 5, 2)
    model = sf.SANAIN(backbone, copies, scaling, init_range=1.5).to(dtype)
    x, target = torch.randn(3, 2, *size, dtype=dtype), torch.tensor([0, 4, 2])
    eps = torch.empty(copies, 3, dtype=dtype).uniform_(-1, 1)
    with running_on(backend):
        out = model(x, target, eps=eps)
    found = torch.autograd.grad(out.loss, list(model.parameters()))

    with running_on("reference") if name != "plain" else torch.enable_grad():
        model.double()
        loss = equation_19(backbone, model.raw_theta, x.double(), target, eps.double(), scaling)
    expected = torch.autograd.grad(loss, list(model.parameters()))
    assert relative_error(out.loss, loss) < tolerance / 10
    assert out.loss == out.cross_entropy - 0.1 * out.theta + 0.001 * out.variance
    assert max(map(relative_error, found, expected)) < tolerance


def test_training_draws_each_copy_of_each_sample_within_the_range():
    model = sf.SANAIN(Recorder(), copies=2, init_range=1.5)
    height, width = stretches(model, 200).unbind(2)
    assert model.scale_range == pytest.approx((1 / 1.5, 1.5))
    assert (height - 1).abs().max() < 0.01
    eps = width.log() / math.log(1.5)
    assert 0.9 < eps.abs().max() < 1.02
    assert abs(eps.mean()) < 0.1
    assert abs(torch.corrcoef(eps)[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("scaling", "copies", "eps"),
    [
        ("uniaxial", 1, [(0, 0)]),
        ("uniaxial", 3, [(0, -2 / 3), (0, 0), (0, 2 / 3)]),
        ("isotropic", 2, [(-0.5, -0.5), (0.5, 0.5)]),
        ("crossed", 2, [(0, 0.5), (0.5, 0)]),
        ("crossed", 4, [(0, -0.5), (-0.5, 0), (0, 0.5), (0.5, 0)]),
    ],
)
def test_eval_uses_the_midpoints(scaling, copies, eps):
    found = stretches(sf.SANAIN(Recorder(), copies, scaling, init_range=2).eval())[:, 0]
    torch.testing.assert_close(found, 2.0 ** torch.tensor(eps), rtol=0.01, atol=0)


def test_crossed_copies_share_their_draw():
    first, second = stretches(sf.SANAIN(Recorder(), scaling="crossed"), 5)
    torch.testing.assert_close(first, second.flip(1))


def test_random_eval_sampling_draws():
    model = sf.SANAIN(Recorder(), eval_sampling="random").eval()
    assert not torch.equal(stretches(model), stretches(model))


def test_a_fixed_range_is_stored_but_not_learned():
    model = sf.SANAIN(nn.Flatten(), init_range=1, learn_range=False)
    x = torch.randn(1, 1, 4, 5)
    assert (list(model.parameters()), list(model.state_dict())) == ([], ["raw_theta"])
    assert torch.equal(model(x), x.flatten(1))


def test_non_contiguous_input_and_a_batch_of_one():
    model = sf.SANAIN(sf.models.create("small", in_channels=3)).eval()
    x = torch.randn(2, 21, 26, 3).permute(0, 3, 1, 2)[..., ::2]
    with running_on("native"):
        assert relative_error(model(x[:1]), model(x.contiguous())[:1]) < 1e-5
        assert model.train()(x[:1], torch.tensor([3])).loss.isfinite()


X = torch.zeros(2, 1, 8, 8)


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({"copies": 0}, {}, "copies must be at least 1"),
        ({"copies": 2.5}, {}, "copies must be an integer"),
        ({"init_range": 0.8}, {}, "init_range must be finite and at least 1"),
        ({"init_range": math.nan}, {}, "init_range must be finite"),
        ({"scaling": "shear"}, {}, "scaling must be one of"),
        ({"eval_sampling": "grid"}, {}, "eval_sampling must be one of"),
        ({"backbone": len}, {}, "backbone must be a torch.nn.Module"),
        ({"backbone": nn.Identity()}, {}, r"backbone must return \[batch, outputs\]"),
        ({"scaling": "crossed", "copies": 3}, {}, "copies must be a multiple of 2"),
        ({}, {"x": X[0]}, "x must have shape"),
        ({}, {"x": X[:, :, None]}, "x must have shape"),
        ({}, {"x": X.expand(2, 3, 8, 8)}, "x must have 1 channels"),
        ({}, {"x": X.byte()}, "x must have a floating-point dtype"),
        ({}, {"x": X.double()}, "x has dtype torch.float64"),
        ({}, {"x": X.to("meta")}, "x is on device meta"),
        ({}, {"x": X.numpy()}, "x must be a torch.Tensor"),
        ({}, {"eps": torch.zeros(2)}, "eps must have shape"),
        ({}, {"target": [0, 1]}, "target must be a torch.Tensor"),
        ({}, {"target": torch.tensor([0, 10])}, "target must be from 0 to 9"),
    ],
)
def test_bad_arguments_are_named(options, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.SANAIN(**{"backbone": sf.models.create("small"), **options})(**{"x": X, **call})


def test_a_backbone_may_answer_in_another_precision():
    class Doubled(nn.Flatten):
        def forward(self, x):
            return super().forward(x).double()

    out = sf.SANAIN(Doubled())(torch.randn(2, 1, 3, 4), torch.tensor([0, 5]))
    assert out.loss.dtype == torch.float64
    torch.testing.assert_close(out.cross_entropy, F.cross_entropy(out.logits, torch.tensor([0, 5])))
