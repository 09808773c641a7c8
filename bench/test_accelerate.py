"""One training step of a C8 network with 5×5 filters, in escnn and after `accelerate`."""

import pytest
import torch
import torch.nn.functional as F
from escnn import gspaces
from escnn import nn as enn

import sanain_fast as sf
from bench.workloads import DEVICE
from sanain_fast.ops import backends
from tests.harness import relative_error

FIELDS = (16, 16, 24, 24, 32, 32)
BATCH, SIZE = 32, 40


class Net(torch.nn.Module):
    """Six blocks of convolution, norm and ReLU, pooled after the second and the fourth."""

    def __init__(self):
        super().__init__()
        space = gspaces.rot2dOnR2(8)
        source, layers = enn.FieldType(space, [space.trivial_repr]), []
        for number, count in enumerate(FIELDS, 1):
            target = enn.FieldType(space, [space.regular_repr] * count)
            layers.append(enn.R2Conv(source, target, 5, padding=2, bias=False))
            layers += [enn.InnerBatchNorm(target), enn.ReLU(target, inplace=True)]
            if number in (2, 4):
                layers.append(enn.PointwiseAvgPoolAntialiased(target, sigma=0.66, stride=2))
            source = target
        self.features = enn.SequentialModule(*layers, enn.GroupPooling(source))
        self.classifier = torch.nn.Linear(FIELDS[-1], 10)

    def forward(self, x):
        return self.classifier(self.features(self.features.in_type(x)).tensor.mean((2, 3)))


@pytest.fixture(scope="module")
def checked():
    """Return both models and a batch, once the models have given the same logits for it."""
    torch.manual_seed(0)
    original = Net().to(DEVICE)
    fast = sf.accelerate(original)
    x, labels = torch.randn(BATCH, 1, SIZE, SIZE).to(DEVICE), torch.randint(10, (BATCH,)).to(DEVICE)
    with torch.no_grad(), backends.record() as calls:
        assert relative_error(fast(x), original(x)) < (1e-4 if DEVICE == "cpu" else 1e-2)  # TF32
    if DEVICE == "cpu":
        assert calls == {(op, "native"): len(FIELDS) for op in ("steerable_conv", "field_norm_act")}
    return {"escnn": original, "ours": fast}, x, labels


@pytest.mark.parametrize("row", ["escnn", "ours"])
def test_training_step(measure, checked, row):
    models, x, labels = checked
    optimizer = torch.optim.Adam(models[row].parameters())

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(models[row](x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()  # which waits for a GPU

    measure(step, "accelerate", "C8, 5×5", row)
