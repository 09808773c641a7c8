import copy
import random

import pytest
import torch
from torch import nn

import sanain_fast as sf
from sanain_fast.nn import (
    Downsample,
    FieldActivation,
    FieldBatchNorm,
    FieldType,
    InvariantPool,
    Sequential,
    SteerableConv,
    sequential,
)
from sanain_fast.ops.core import backends
from sanain_fast.ops.norm_conv import OP as NORM_CONV
from tests.harness import relative_error

IMAGE, C8 = FieldType("C8", 1, "trivial"), FieldType("C8", 3)


@pytest.fixture
def folds(monkeypatch):
    seen, fused = [], NORM_CONV.fused
    monkeypatch.setattr(
        NORM_CONV, "fused", lambda spec: seen.append(spec.activation) or fused(spec)
    )
    return seen


def layers():
    return [
        SteerableConv(IMAGE, C8, 3, padding=1),
        nn.Sequential(FieldBatchNorm(C8), FieldActivation(C8, "elu")),
        SteerableConv(C8, C8, 3, padding=1),
        FieldBatchNorm(C8),
        FieldActivation(C8),
        Downsample(C8, "max"),
        InvariantPool(C8),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(3, 4),
    ]


def assert_same_step(fused, plain, run):
    results = [run(model) for model in (fused, plain)]
    assert relative_error(*results) < 1e-9
    seed = torch.randn_like(results[0])
    for y in results:
        y.backward(seed)
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (fused, plain)))
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())


@pytest.mark.parametrize("seed", range(24))
def test_any_order_of_layers_gives_what_torchs_sequential_gives(seed):
    rng = random.Random(seed)
    fields = rng.choice([C8, FieldType("SO2", 2, max_frequency=2), FieldType("O", 2, "trivial")])
    pools = ["avg"] if fields.max_frequency else ["avg", "max"]
    makers = [
        lambda: FieldBatchNorm(fields, momentum=rng.choice([None, 0.2])),
        lambda: FieldBatchNorm(
            fields, activation=rng.choice([None, "elu"]), pool=rng.choice([None, *pools])
        ),
        lambda: FieldActivation(fields, rng.choice(["relu", "elu"]), samples=rng.choice([8, 12])),
        lambda: Downsample(fields, rng.choice(pools)),
        lambda: SteerableConv(fields, fields, 3, padding=1),
    ]
    plain = nn.Sequential(makers[0](), *(rng.choice(makers)() for _ in range(6))).double()
    fused = Sequential(*copy.deepcopy(plain))
    x = torch.randn(
        3, fields.channels, *[9] * (3 if fields.group == "O" else 2), dtype=torch.float64
    )
    assert_same_step(fused, plain, lambda model: model.train(seed % 4 > 0)(x))


def test_neighbours_share_a_pass_unless_a_hook_is_watching(op_by_op, folds):
    model, x = Sequential(*layers()).eval(), torch.randn(2, 1, 6, 6)
    with backends.record() as calls:
        y = model(x)
    assert (folds, calls["field_norm_act", "native"]) == (["elu"], 2)
    seen = []
    for layer in (model[1], model[4]):
        layer.register_forward_hook(lambda *args: seen.append(1))
    with backends.record() as calls:
        assert relative_error(model(x), y) < 1e-5
    assert (folds, calls["field_norm_act", "native"], len(seen)) == (["elu"], 5, 2)


def test_a_subclass_keeps_its_own_forward():
    class Doubled(FieldActivation):
        def forward(self, x):
            return 2 * super().forward(x)

    x, norm = torch.randn(2, 24, 3, 3), FieldBatchNorm(C8)
    torch.testing.assert_close(Sequential(norm, Doubled(C8))(x), 2 * norm(x).relu())


@pytest.mark.parametrize(
    ("edit", "first", "by_pixel"),
    [
        (lambda given: given, "warp_conv", True),
        (lambda given: given[:-1], "warp_conv", True),
        (lambda given: [*given, nn.Tanh()], "warp_conv", False),
        (lambda given: [*given[:-3], nn.AdaptiveAvgPool2d(2), nn.Flatten()], "warp_conv", False),
        (lambda given: [nn.Tanh(), *given], "warp_copies", True),
    ],
)
def test_sanain_fuses_with_the_first_and_last_steps(op_by_op, monkeypatch, edit, first, by_pixel):
    plain = sf.SANAIN(nn.Sequential(*edit(layers()))).double()
    fused = sf.SANAIN(Sequential(*copy.deepcopy(plain.backbone))).double()
    x, eps = torch.randn(2, 1, 7, 6, dtype=torch.float64), torch.rand(2, 2)
    assert_same_step(fused, plain, lambda model: model(x, torch.tensor([0, 2]), eps=eps).loss)
    with backends.record() as calls:
        outputs, awaits_mean = sequential.run_on_copies(
            fused.backbone, x, torch.ones(2, 2, 2).double(), "zeros"
        )
    assert (first, "native") in calls and awaits_mean == by_pixel == (outputs.ndim > 2)
    with backends.record() as under_sanain:
        fused(x)
    assert under_sanain - calls == {("_copy_scales", "native"): 1, ("copy_moments", "native"): 1}


def test_sanain_calls_a_watched_sequence_and_refuses_a_feature_map():
    model, seen = sf.SANAIN(Sequential(*layers())), []
    model.backbone.register_forward_hook(lambda _, args, y: seen.append((len(args), y.shape)))
    model(torch.randn(3, 1, 6, 6))
    assert seen == [(1, (6, 4))]
    with pytest.raises(ValueError, match=r"must return \[batch, outputs\]"):
        sf.SANAIN(model.backbone[:-3])(torch.randn(3, 1, 6, 6))


def test_it_compiles_to_one_graph():
    model, x = sf.SANAIN(Sequential(*layers())).eval(), torch.randn(2, 1, 6, 6)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


def test_neighbours_of_different_types_are_refused():
    with pytest.raises(ValueError, match=r"FieldActivation takes .* SteerableConv before it gives"):
        Sequential(SteerableConv(IMAGE, C8, 3), FieldActivation(FieldType("C4", 6)))
    restricted = Sequential(InvariantPool(C8), FieldActivation(FieldType("C4", 3, "trivial")))
    assert restricted(torch.randn(1, 24, 2, 2)).shape == (1, 3, 2, 2)
