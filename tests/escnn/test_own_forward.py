"""The layers fuse inside a user's own `forward`, and that changes no result."""

import copy
import inspect
from unittest import mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from sanain_fast.escnn import nn
from sanain_fast.fusion.chain import Chain
from tests.escnn.layers import c4
from tests.escnn.libraries import OURS, launched, shaken
from tests.harness import relative_error

FIELDS = c4(OURS)


def layers():
    convs = [nn.R2Conv(FIELDS, FIELDS, 3, padding=1) for _ in range(2)]
    norms = [nn.InnerBatchNorm(FIELDS) for _ in range(2)]
    return [convs[0], norms[0], nn.ReLU(FIELDS, inplace=True), convs[1], norms[1]]


def block(self, x):
    conv1, norm1, relu, conv2, norm2 = self.layers
    x = conv1(FIELDS(x))
    y = norm2(conv2(relu(norm1(x))))
    y += x
    return relu(y)


@pytest.mark.parametrize("filled_later", [False, True])
def test_a_residual_block_is_its_first_convolution_and_one_chain(filled_later):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList([] if filled_later else layers())
            self.layers.extend(layers() if filled_later else [])

        def forward(self, x):
            return block(self, x)

    model, x = shaken(Block()), torch.randn(4, 12, 16, 16)
    apart = copy.deepcopy(model)
    y, calls = launched(model, x)
    true, true_calls = launched(lambda x: block(apart, x), x)
    assert calls == {"steerable_conv": 1, "chain": 1}
    assert true_calls == {"steerable_conv": 2, "field_norm_act": 2}
    assert type(y) is nn.GeometricTensor and relative_error(y.tensor, true.tensor) < 1e-5
    for each in y, true:
        each.tensor.sin().sum().backward()
    for found, wanted in zip(model.parameters(), apart.parameters(), strict=True):
        torch.testing.assert_close(found.grad, wanted.grad, atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(model.state_dict(), apart.state_dict())
    with (
        torch.no_grad(),
        mock.patch.object(Chain, "run", autospec=True, side_effect=Chain.run) as run,
    ):
        y = model.eval()(x)
        assert run.call_count == 1
        assert relative_error(y.tensor, block(apart.eval(), x).tensor) < 1e-5
    assert type(model) is Block and list(inspect.signature(model.forward).parameters) == ["x"]


class Model(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.layers, self.body = torch.nn.ModuleList(layers()), body

    def forward(self, x):
        return self.body(self, x)


def overwritten(self, x):
    conv, _, relu, *_ = self.layers
    x = conv(FIELDS(x))
    relu(nn.IdentityModule(FIELDS)(x))
    return x.tensor


def edited(self, x):
    conv, norm, *_ = self.layers
    x = conv(FIELDS(x))
    y = norm(x)
    x.tensor.detach().zero_()
    return y.tensor.detach()


def unused(self, x):
    conv, norm, *_ = self.layers
    norm(x := conv(FIELDS(x)))
    return x.tensor


def checkpointed(self, x):
    return checkpoint(lambda x: block(self, x).tensor, x, use_reentrant=False)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("body", [overwritten, edited, unused, checkpointed])
def test_waiting_changes_nothing(body, training):
    model, x = shaken(Model(body)).train(training), torch.randn(4, 12, 8, 8)
    apart = copy.deepcopy(model)
    with torch.set_grad_enabled(training):
        assert relative_error(model(x), body(apart, x)) < 1e-5
    torch.testing.assert_close(model.state_dict(), apart.state_dict())


def test_a_subclass_keeps_its_forward_in_a_sequence():
    class Doubled(nn.ReLU):
        def forward(self, input):
            return 2.0 * super().forward(input)

    norm, x = nn.InnerBatchNorm(FIELDS), FIELDS(torch.randn(2, 12, 8, 8))
    found = nn.SequentialModule(norm, Doubled(FIELDS))(x).tensor
    assert relative_error(found, 2 * norm(x).tensor.relu()) < 1e-6


def test_a_sequence_fuses_by_itself():
    model = nn.SequentialModule(*layers(), nn.ReLU(FIELDS), nn.PointwiseMaxPool(FIELDS, 2))
    _, calls = launched(model, FIELDS(torch.randn(4, 12, 16, 16)))
    assert calls == {"steerable_conv": 1, "chain": 1}


def test_without_chains_a_residual_block_is_three_calls(op_by_op):
    _, calls = launched(Model(block), torch.randn(4, 12, 16, 16))
    assert calls == {"steerable_conv": 1, "norm_conv": 1, "field_norm_act": 1}


def test_other_modules_are_left_alone():
    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.ReLU())

        def forward(self, x):
            return self.layers(x)

    forwards = Plain.forward, torch.nn.Sequential.forward
    Plain(), torch.nn.Sequential(*layers())
    assert (Plain.forward, torch.nn.Sequential.forward) == forwards


def test_a_frozen_norm_keeps_its_statistics():
    model = Model(block)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm3d):  # as programs written for escnn find them
            module.eval()
    before = copy.deepcopy(model.state_dict())
    model(torch.randn(4, 12, 8, 8))
    torch.testing.assert_close(model.state_dict(), before)


def test_each_class_compiles_as_one_graph_of_its_own():
    x = torch.randn(4, 12, 8, 8)

    class First(Model):
        def forward(self, x):
            return block(self, x).tensor

    class Second(Model):
        def forward(self, x):
            return self.layers[0](FIELDS(x)).tensor

    for model in shaken(First(None)), Second(None):
        compiled = torch.compile(copy.deepcopy(model), fullgraph=True, backend="eager")
        with torch._dynamo.config.patch(recompile_limit=1):
            assert relative_error(compiled(x), model(x)) < 1e-5


def test_the_norms_can_be_synchronised():
    wider = c4(OURS, *"rrrr")
    model = shaken(nn.SequentialModule(nn.R2Conv(FIELDS, wider, 3), nn.InnerBatchNorm(wider)))
    shared = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in shared.modules())
    x = FIELDS(torch.randn(4, 12, 8, 8))
    assert relative_error(shared(x).tensor, model(x).tensor) < 1e-5
