"""Gates, norms on irreps and the other layers that treat a field as one vector, in both peers."""

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends
from tests.harness import relative_error, running_on
from tests.interop.pairs import accelerated, assert_same, call, routes, shaken
from tests.interop.peers import E2CNN, ESCNN

pytestmark = pytest.mark.parametrize("peer", [ESCNN, E2CNN], ids=repr)


def typed(peer, kinds):
    """Fields of C4: trivial, regular, vectors, and "s" for the sign that a quarter turn flips."""
    space = peer.plane(4)
    named = dict(t=space.trivial_repr, r=space.regular_repr, v=space.irrep(1), s=space.irrep(2))
    return peer.FieldType(space, [named[kind] for kind in kinds])


def induced(peer, kinds):
    """Fields of D4 that are induced from C4's. "g" is a gate, and "v" holds two vectors."""
    space = peer.plane(4, mirrors=True)
    c4 = None, 4
    turns = space.fibergroup.subgroup(c4)[0]
    irreps = dict(g=turns.trivial_representation, v=turns.irrep(1), s=turns.irrep(2))
    return peer.FieldType(
        space, [space.fibergroup.induced_representation(c4, irreps[k]) for k in kinds]
    )


def gates(kinds):
    return ["gate" if kind in "tg" else "gated" for kind in kinds]


LAYERS = {
    "gates": lambda p: p.GatedNonLinearity1(typed(p, "tttvsv")),
    "interleaved gates": lambda p: p.GatedNonLinearity1(typed(p, "rtvtst"), gates("rtvtst")),
    "kept gates": lambda p: p.GatedNonLinearity1(typed(p, "vttr"), gates("vttr"), drop_gates=False),
    "lengths": lambda p: p.NormNonLinearity(typed(p, "vrsv")),
    "sigmoid of lengths": lambda p: p.NormNonLinearity(typed(p, "rv"), "n_sigmoid", bias=False),
    "squash": lambda p: p.NormNonLinearity(typed(p, "vr"), "squash", bias=False),
    "norm pool": lambda p: p.NormPool(typed(p, "vrsv")),
    "group pool": lambda p: p.GroupPooling(typed(p, "rtr")),
    "reshuffle": lambda p: p.ReshuffleModule(typed(p, "vrts"), [2, 0, 3, 1]),
    "disentangle": lambda p: p.DisentangleModule(typed(p, "rvr").restrict(2)),
    "induced gates": lambda p: p.InducedGatedNonLinearity1(induced(p, "gvgs"), gates("gvgs")),
    "induced lengths": lambda p: p.InducedNormNonLinearity(induced(p, "vsv")),
    "induced pool": lambda p: p.InducedNormPool(induced(p, "vsv")),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_is_a_kernel(peer, name):
    fast, ran = accelerated(LAYERS[name](peer), 3, 5)
    assert routes(fast) == ["kernel"] and ran == {"_block_act": 1 + (name == "induced pool")}


def test_gates_that_come_as_a_tensor_of_their_own(peer):
    types = typed(peer, "ttt"), typed(peer, "rvv")
    layer = peer.GatedNonLinearity2(types)
    found = []
    with running_on("native"):
        for model in (sf.accelerate(layer), layer):
            torch.manual_seed(0)
            given = [torch.randn(2, each.size, 3, 4, requires_grad=True) for each in types]
            y = model(*map(peer.GeometricTensor, given, types)).tensor
            found.append([y, *torch.autograd.grad(y.square().sum(), [*given, model.bias])])
    assert max(map(relative_error, *found)) < 1e-5


@pytest.mark.parametrize("options", [{}, dict(affine=False, eps=0.1, momentum=None)])
@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("NormBatchNorm", lambda peer: typed(peer, "vsvs")),
        ("GNormBatchNorm", lambda peer: typed(peer, "tvstv")),
        ("InducedNormBatchNorm", lambda peer: induced(peer, "vsv")),
    ],
)
def test_a_norm_is_part_of_the_next_layers_call(peer, name, types, options):
    types = types(peer)
    model = peer.SequentialModule(getattr(peer, name)(types, **options), peer.NormPool(types))
    fast, ran = accelerated(model, 3, 5)
    assert routes(fast) == ["fused"] * 2 and ran == {"_block_act": 1, "_channel_moments": 0}
    alone = (next(each.children()) for each in (fast, model))
    assert_same(*alone, 2 * torch.randn(2, types.size, 2, 2) - 1)


def test_field_dropout_drops_what_the_peer_drops(peer):
    layer = peer.FieldDropout(typed(peer, "vrtvr"), 0.4)
    fast, _ = accelerated(layer, 3, 5)
    assert 0.2 < (call(fast.train(), torch.ones(4, 13, 5, 5)) == 0).float().mean() < 0.6


def branches(peer, order, layers, **options):
    """A `MultipleModule` with one layer for the regular fields, and one for the others."""
    labels = ["a" if kind == "r" else "b" for kind in order]
    parts = (
        typed(peer, order.replace("t", "").replace("v", "")),
        typed(peer, order.replace("r", "")),
    )
    modules = [(layer(part), label) for layer, part, label in zip(layers, parts, "ab", strict=True)]
    return peer.MultipleModule(typed(peer, order), labels, modules[::-1], **options)


@pytest.mark.parametrize(("order", "reshuffle"), [("rrttvv", 0), ("trtvrv", 0), ("trtvrv", 1)])
def test_branches_that_are_nonlinearities_are_one_call(peer, order, reshuffle):
    model = branches(peer, order, [peer.ELU, peer.GatedNonLinearity1], reshuffle=reshuffle)
    assert accelerated(model, 3, 4)[1] == {"_block_act": 1}


def test_other_branches_run_one_by_one(peer):
    def normed(types):
        return peer.SequentialModule(peer.InnerBatchNorm(types), peer.ReLU(types, inplace=True))

    _, ran = accelerated(branches(peer, "trtvrv", [normed, peer.GatedNonLinearity1]), 3, 4)
    assert ran == {"field_norm_act": 1, "_block_act": 1}


def test_a_hook_on_a_branch_is_still_called(peer):
    model = shaken(branches(peer, "rttvv", [peer.ELU, peer.GatedNonLinearity1]))
    fast, seen, x = sf.accelerate(model), [], torch.randn(2, 10, 3, 3)
    for each in (model, fast):
        each.merging.submodule_1.register_forward_hook(lambda _, __, y: seen.append(y.tensor))
    with backends.record() as calls:
        torch.testing.assert_close(call(fast, x), call(model, x))
    torch.testing.assert_close(*seen)
    assert calls
