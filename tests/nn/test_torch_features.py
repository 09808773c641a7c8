"""Our models with the rest of PyTorch."""

import copy
import gc
import io
import pickle

import pytest
import torch
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint

import sanain_fast as sf
from sanain_fast import nn as snn
from sanain_fast.nn.backbone import Backbone
from sanain_fast.ops.native import conv_call
from tests.harness import relative_error, running_on


@pytest.fixture
def model():
    """A short network that meets every op, on permuted and on Fourier fields."""
    image, plain = snn.FieldType("SO2", 1, "trivial"), snn.FieldType("SO2", 4, "trivial")
    fourier = snn.FieldType("SO2", 3, max_frequency=2)
    body = [
        snn.FieldBatchNorm(plain, activation="relu"),
        snn.SteerableConv(plain, fourier, 3),
        snn.FieldBatchNorm(fourier, activation="elu", pool="avg"),
        snn.InvariantPool(fourier),
    ]
    return sf.SANAIN(
        Backbone(snn.SteerableConv(image, plain, 3, bias=False), body, torch.nn.Linear(3, 5))
    )


def batch(size=3):
    return torch.randn(size, 1, 11, 12), torch.randint(5, (size,)), 2 * torch.rand(2, size) - 1


def gradients(model, x, target, eps, call=None):
    loss = (model if call is None else call)(x, target, eps=eps).loss
    return torch.cat(
        [grad.flatten() for grad in torch.autograd.grad(loss, list(model.parameters()))]
    )


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_compiles_whole_with_changing_batch_sizes(model, compiler):
    torch.compiler.reset()
    eager = copy.deepcopy(model)
    compiled = torch.compile(model, fullgraph=True, backend=compiler)
    for size in (3, 4, 7):
        data = batch(size)
        stance = "fail_on_recompile" if size == 7 else "default"
        with torch.compiler.set_stance(stance), torch.profiler.profile() as profile:
            found = gradients(model, *data, call=compiled)
        assert relative_error(found, gradients(eager, *data)) < 1e-4
    assert "sanain_fast::_norm_conv_native" in {event.name for event in profile.events()}
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(model, backend, dtype):
    x, target, eps = batch()
    with running_on(backend), torch.autocast("cpu", dtype):
        out = model(x, target, eps=eps)
    out.loss.backward()
    assert (out.logits.dtype, out.loss.dtype) == (dtype, torch.float32)
    assert relative_error(out.logits, model(x, eps=eps)) < 0.03
    assert {p.grad.dtype for p in model.parameters()} == {torch.float32}
    assert model.backbone.body[0].norm.running_var.dtype == torch.float32


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-5), (torch.bfloat16, 0.05)])
def test_to_another_dtype(model, dtype, error):
    x, target, eps = batch()
    expected = model(x, eps=eps)
    with running_on("native"):
        out = model.to(dtype)(x.to(dtype), target, eps=eps)
    out.loss.backward()
    assert out.logits.dtype == model.raw_theta.grad.dtype == dtype
    assert relative_error(out.logits, expected) < error


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_training_can_follow_inference_mode(backend):
    fields = snn.FieldType("C5" if backend == "native" else "C7", 2)  # tables no test has cached
    layer, x = snn.SteerableConv(fields, fields, 3), torch.randn(1, fields.channels, 5, 5)
    with running_on(backend):
        with torch.inference_mode():
            expected = layer(x)
        y = layer(x)
    y.sum().backward()
    assert torch.equal(y, expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(op_by_op, model, reentrant):
    x = batch()[0].requires_grad_()
    (expected,) = torch.autograd.grad(model.backbone(x).square().sum(), x)
    with running_on("native"):
        checkpoint(model.backbone, x, use_reentrant=reentrant).square().sum().backward()
    assert torch.equal(x.grad, expected)


def test_function_transforms(model):
    x = batch()[0].requires_grad_()
    (expected,) = torch.autograd.grad(model.eval()(x).sum(), x)
    each = torch.func.vmap(torch.func.grad(lambda image: model(image[None]).sum()))(x.detach())
    assert relative_error(each, expected) < 1e-4


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
def test_copies_are_equal_and_independent(model, clone):
    x = batch()[0]
    model(x)
    other, expected = clone(model.eval()), model(x)
    model.backbone.stem.weight.data.zero_()
    assert torch.equal(other(x), expected)


def test_state_is_the_same_in_both_modes_and_holds_no_tables(model):
    keys = list(model.state_dict())
    model.eval()(batch()[0])
    assert list(model.state_dict()) == keys
    stored = {"raw_theta", "weight", "bias", "running_mean", "running_var", "num_batches_tracked"}
    assert {key.rpartition(".")[2] for key in keys} == stored


def test_no_filter_goes_stale(model):
    x, target, _ = batch()
    start = copy.deepcopy(model.eval().state_dict())
    before = model(x)
    model(x, target).loss.backward()
    torch.optim.SGD(model.backbone.stem.parameters(), 10).step()
    stepped = model(x)
    model.backbone.stem.weight.data.neg_()  # leaves no trace in the version counter
    assert not torch.allclose(stepped, before)
    assert not torch.allclose(model(x), stepped)
    model.load_state_dict(start)
    assert torch.equal(model(x), before)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_parameters_can_be_swapped_after_a_pass(request, mode):
    if mode is torch.enable_grad:
        request.getfixturevalue("op_by_op")
    fields = snn.FieldType("C8", 28)  # wide enough that a layer by itself keeps its matrices too
    net, other = (snn.Sequential(snn.SteerableConv(fields, fields, 3)) for _ in range(2))
    x = torch.randn(1, fields.channels, 4, 4)
    with mode():
        before, _, expected = (each(x).detach() for each in (net, net, other))
    if mode is torch.enable_grad:
        assert conv_call._kept_for(net[0].weight).matrices is not None
    else:
        ((plan,),) = (found.values() for _, found in net._memo.by_mode.values())
        assert plan._graph.nodes[1].step.matrices is not None
    torch.utils.swap_tensors(net[0].weight, other[0].weight)
    with mode():
        assert net(x).equal(expected) and other(x).equal(before)


def test_kept_matrices_go_with_their_weight(op_by_op):
    fields = snn.FieldType("C8", 28)
    net = snn.Sequential(snn.SteerableConv(fields, fields, 3))
    gc.collect()
    count = len(conv_call._KEPT)
    net(torch.randn(1, fields.channels, 4, 4))
    assert len(conv_call._KEPT) == count + 1
    del net
    assert len(conv_call._KEPT) == count


def test_weight_averaging_refreshes_the_norms(model):
    averaged, x = swa_utils.AveragedModel(model.backbone), batch()[0]
    averaged.update_parameters(model.backbone)
    swa_utils.update_bn([x], averaged)
    assert relative_error(averaged.eval()(x), model.backbone(x)) < 0.01
