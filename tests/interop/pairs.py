"""How an accelerated model is held to its original."""

from contextlib import ExitStack
from functools import cache, partial
from unittest import mock

import torch
from escnn import gspaces
from escnn import nn as enn

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.interop import peers
from sanain_fast.interop.copying import modules
from tests.harness import poisoned, relative_error, running_on
from tests.interop.peers import Peer

TOLERANCE = 1e-4
NOISE = 1e-6  # of all gradients together: what rounding gives a bias that a norm removes


@cache
def space(group):
    if group == "O":
        return gspaces.octaOnR3()
    turns = -1 if group in ("SO2", "O2") else int(group[1:])
    build = gspaces.flipRot2dOnR2 if group[0] in "DO" else gspaces.rot2dOnR2
    return build(turns, maximum_frequency=4)


def field(group, kind):
    """The kind "t" is trivial, "r" regular (to frequency 2 for SO2), and a tuple names an irrep."""
    if kind == "t":
        return space(group).trivial_repr
    if kind == "r" and group == "SO2":
        so2 = space(group).fibergroup
        return so2.spectral_regular_representation(*so2.bl_irreps(2))
    return space(group).regular_repr if kind == "r" else space(group).fibergroup.irrep(*kind)


def fields(group, kinds):
    return enn.FieldType(space(group), [field(group, kind) for kind in kinds])


def conv(source, target, kernel_size=3, **options):
    """A convolution with a bias that is not zero."""
    layer = Peer(peers.name_of(source)).conv(source, target, kernel_size, **options)
    if layer.bias is not None:
        layer.bias.data.normal_(std=(target.size / len(layer.weights)) ** 0.5)
    return layer


def shaken(model):
    """Move the norms' parameters off 1 and 0, where a mistake would not show."""
    # Sorted, since escnn's order changes with Python's hash seed, and the draws would with it.
    for name, parameter in sorted(trained(model).items()):
        if not name.endswith("weights"):
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def routes(fast):
    return [row.route for row in fast.acceleration_report]


def call(model, x):
    """Call a peer's layer or a user's module on a plain tensor, with the same dropout each time."""
    first = model[0] if isinstance(model, torch.nn.Sequential) else model
    if hasattr(first, "evaluate_output_shape"):
        x = peers.tensor_class(first)(x, first.in_type)
    with torch.random.fork_rng():
        torch.manual_seed(2)
        y = model(x)
    return getattr(y, "tensor", y)


def same_masks(model):
    """Have the dropout in a peer's model draw its masks as ours does."""

    def forward(layer, input):
        y = x = input.tensor
        if layer.training and layer.p:
            y = x.copy_(ops.dropout(x, layer.p)) if layer.inplace else ops.dropout(x, layer.p)
        return type(input)(y, layer.out_type)

    patches = ExitStack()
    for _, layer in modules(model):
        if type(layer).__name__ == "PointwiseDropout":
            patches.enter_context(mock.patch.object(layer, "forward", partial(forward, layer)))
    return patches


def trained(model):
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def evaluate(model, x):
    """Return the result, and each gradient for three seeds: for one, it may cancel by chance."""
    x = x.clone().requires_grad_()
    y = call(model, x.clone())
    seeds = torch.randn(3, *y.shape, generator=torch.Generator().manual_seed(1))
    leaves = [x, *trained(model).values()]
    grads = [torch.autograd.grad((y * seed).sum(), leaves, retain_graph=True) for seed in seeds]
    return y, *map(torch.stack, zip(*grads, strict=True))


def assert_same_state(fast, model):
    ours, theirs = fast.state_dict(), model.state_dict()
    assert list(ours) == list(theirs)
    for name in ours:
        torch.testing.assert_close(ours[name], theirs[name], rtol=TOLERANCE, atol=TOLERANCE)


def assert_same_call(fast, model, x):
    (y, to_x, *grads), (true_y, true_to_x, *true_grads) = evaluate(fast, x), evaluate(model, x)
    assert y.dtype == true_y.dtype
    assert relative_error(y, true_y) <= TOLERANCE
    assert relative_error(to_x, true_to_x) <= TOLERANCE
    noise = NOISE * sum(true.square().sum() for true in true_grads) ** 0.5
    for name, grad, true in zip(trained(model), grads, true_grads, strict=True):
        if model.training and name.endswith("bias") and true.norm() <= noise:
            assert (grad - true).norm() <= noise, name
        else:
            assert relative_error(grad, true) <= TOLERANCE, name


def assert_same(fast, model, x):
    """Compare outputs, gradients and running statistics, in training and then in `eval()`."""
    for training in (True, False):
        assert_same_call(fast.train(training), model.train(training), x)
        assert_same_state(fast, model)


def accelerated(model, *sizes, backend="native"):
    """Return the accelerated model, once checked, and the op calls of its two forward passes."""
    fast = sf.accelerate(shaken(model))
    x = torch.randn(3, model.in_type.size, *sizes) + 0.5
    with running_on(backend) as calls, poisoned():
        assert_same(fast, model, x)
    return fast, {op: count // 2 for (op, _), count in calls.items()}
