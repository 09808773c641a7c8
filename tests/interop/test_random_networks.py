"""Seeded random escnn networks match their accelerated form, before and after training."""

import random

import pytest
import torch
from escnn import nn as enn

from sanain_fast.nn.typed_tensors import call_on_tensor
from tests.harness import running_on
from tests.interop.pairs import accelerated, assert_same, conv, fields, routes, space

IRREPS = {"C4": [(1,), (2,)], "C8": [(1,), (3,)], "D4": [(1, 1), (1, 0)], "SO2": [(1,), (2,)]}
# Training magnifies their rounding errors a thousandfold, in escnn too, so they train in float64.
ILL_CONDITIONED = [("D4", 2)]


def random_conv(rng, group, source, target, groups, stride):
    size = 3 if group == "O" else rng.choice([3, 5])
    dilation = 1 if group == "O" else rng.choice([1, 1, 2])
    return conv(
        fields(group, source * groups),
        fields(group, target * groups),
        size,
        padding=dilation * (size // 2) - rng.randint(0, group != "O"),
        stride=stride,
        dilation=dilation,
        groups=groups,
        bias=rng.random() < 0.7,
        padding_mode=rng.choice(["zeros", "zeros", "reflect", "replicate", "circular"]),
    )


def random_network(rng, group):
    """A stem, a grouped block that pools, a strided block of any fields, and a head."""
    ndim, groups = space(group).dimensionality, rng.choice([1, 2])
    iid = getattr(enn, f"IIDBatchNorm{ndim}d")
    first, second = (["r"] * rng.randint(1, 1 if group == "O" else 2) for _ in range(2))
    for kinds in (first, second) if group != "SO2" else ():
        kinds += ["t"] * rng.randint(0, 2)
        rng.shuffle(kinds)

    def fieldwise(kinds):
        if group == "SO2":
            function = rng.choice(["p_relu", "p_elu"])
            irreps = space(group).fibergroup.bl_irreps(2)
            act = enn.FourierPointwise(space(group), len(kinds), irreps, function=function, N=12)
            return [iid(act.in_type), act]
        norm = rng.choice([enn.InnerBatchNorm, enn.InnerBatchNorm, iid])
        act = rng.choice([enn.ReLU, enn.ELU])
        hidden = fields(group, kinds)
        return [norm(hidden, momentum=rng.choice([0.1, None])), act(hidden, inplace=True)]

    image, hidden = ["t"] * rng.randint(1, 2), fields(group, second * groups)
    pool = rng.choice(["Avg"] + ["Max"] * (group != "SO2"))
    blur = getattr(enn, f"PointwiseAvgPoolAntialiased{ndim}D")
    third = [rng.choice(["t", "r", *IRREPS.get(group, [])]) for _ in range(3)]
    head = ["t", "t"] if group == "SO2" else ["r", "t"]
    layers = [
        random_conv(rng, group, image, first * groups, 1, 1),
        *fieldwise(first * groups),
        random_conv(rng, group, first, second, groups, 1),
        *fieldwise(second * groups),
        getattr(enn, f"Pointwise{pool}Pool{ndim}D")(hidden, 2),
        blur(hidden, 0.4, 1),
        random_conv(rng, group, second * groups, third, 1, rng.choice([1, 2])),
        iid(fields(group, third)),
        conv(fields(group, third), fields(group, head), 3, padding=1),
        enn.GroupPooling(fields(group, head)),
    ]
    return enn.SequentialModule(*layers)


def train(model, optimizer, batches):
    model.train()
    for x in batches:
        optimizer.zero_grad()
        (call_on_tensor(model, x) - 1).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("group", "seed"),
    [
        *((group, seed) for group in IRREPS for seed in range(2)),
        *(pytest.param(group, 2, marks=pytest.mark.full) for group in IRREPS),
        *(pytest.param("O", seed, marks=pytest.mark.full) for seed in range(2)),
    ],
)
def test_matches_before_and_after_20_steps(group, seed, request):
    model = random_network(random.Random(f"{group} {seed}"), group)
    sizes = (4, 6, 4) if group == "O" else (16, 16 + seed)
    fast, ran = accelerated(model, *sizes)
    assert ran["steerable_conv"] + ran.get("_norm_conv", 0) >= 4
    assert routes(fast).count("fused") == 5

    start = fast[0].weights.detach().clone()
    *batches, x = torch.randn(21, 2, model.in_type.size, *sizes)
    dtype = torch.float64 if (group, seed) in ILL_CONDITIONED else torch.float32
    request.addfinalizer(model.float)  # escnn shares its bases among all models
    with running_on("native"):
        for each in (model.to(dtype), fast.to(dtype)):
            if seed == 1:  # without a larger eps, Adam takes whole steps along rounding noise
                optimizer = torch.optim.Adam(each.parameters(), 2e-3, eps=1e-4)
            else:
                optimizer = torch.optim.SGD(each.parameters(), 2e-3, 0.9, weight_decay=1e-3)
            train(each, optimizer, [batch.to(dtype) for batch in batches])
        assert_same(fast.float(), model.float(), x)
    assert (fast[0].weights - start).abs().max() > 1e-3
