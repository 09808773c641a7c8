"""What cannot be brought across is named, and nothing is half done."""

import copy

import pytest
import torch

import sanain_fast as sf
from sanain_fast.escnn import transfer_weights
from tests.escnn.layers import c4, fields
from tests.escnn.libraries import BOTH, OURS, call, shaken
from tests.harness import relative_error
from tests.interop.peers import ESCNN


class Model(torch.nn.Module):
    def __init__(self, lib, last=None, outputs=2):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.randn(()))
        last = last(lib) if last else lib.R2Conv(c4(lib), c4(lib), 3)
        first = lib.R2Conv(c4(lib, "t"), c4(lib), 3)
        self.body = lib.SequentialModule(first, lib.InnerBatchNorm(c4(lib)), last)
        self.head = torch.nn.Sequential(torch.nn.Conv2d(12, outputs, 1), torch.nn.BatchNorm2d(2))

    def forward(self, x):
        return self.scale * self.head(call(self.body, x))


@pytest.mark.parametrize("prepare", [lambda m: m, lambda m: m.eval(), sf.accelerate])
def test_the_source_may_be_in_either_mode_or_accelerated(prepare):
    theirs, ours = prepare(shaken(Model(ESCNN))), Model(OURS)
    modes, keys = theirs.training, list(theirs.state_dict())
    random = torch.get_rng_state()
    transfer_weights(theirs, ours)
    assert (theirs.training, list(theirs.state_dict()), ours.training) == (modes, keys, True)
    assert torch.equal(torch.get_rng_state(), random)
    x = torch.randn(2, 1, 9, 9)
    assert relative_error(ours.eval()(x), theirs.eval()(x)) < 1e-5


@pytest.mark.parametrize(
    "options, message",
    [
        ({"last": lambda n: n.ReLU(c4(n))}, r"body.2 \(ReLU\): the source has escnn.*R2Conv"),
        ({"last": lambda n: n.R2Conv(c4(n), c4(n, *"rr"), 3)}, r"body.2 .* its out_type is"),
        ({"last": lambda n: n.R2Conv(c4(n), c4(n), 5)}, "body.2 .* its filter has shape"),
        ({"last": lambda n: n.R2Conv(c4(n), c4(n), 3, sigma=0.9)}, "body.2 .* its basis misses"),
        ({"last": lambda n: n.R2Conv(c4(n), c4(n), 3, bias=False)}, "body.2 .* has a bias"),
        ({"last": lambda n: n.R2Conv(c4(n), c4(n), 3, stride=2)}, "body.2 .* it gives shape"),
        ({"outputs": 3}, r"head.0 \(Conv2d\): its weight has shape"),
    ],
)
def test_it_names_the_layer_and_leaves_the_twin(options, message):
    ours = Model(OURS, **options)
    before = copy.deepcopy(ours.state_dict())
    with pytest.raises(ValueError, match=f"cannot match the layer {message}"):
        transfer_weights(shaken(Model(ESCNN)), ours)
    torch.testing.assert_close(ours.state_dict(), before, rtol=0, atol=0)


def test_it_notices_another_argument_or_module():
    theirs, ours = (
        Model(lib, lambda n, a=a: n.ELU(c4(n), a)) for lib, a in zip(BOTH, (1, 2), strict=True)
    )
    with pytest.raises(ValueError, match=r"body.2 \(ELU\): its output is off by"):
        transfer_weights(theirs, ours)
    theirs.extra = torch.nn.Linear(1, 1)
    with pytest.raises(ValueError, match=r"the model \(Model\): only one .* \['extra'\]"):
        transfer_weights(theirs, ours)
    with pytest.raises(ValueError, match="second argument"):
        transfer_weights(ours, theirs)


@pytest.mark.full
def test_it_refuses_an_irrep_whose_basis_escnn_finds_numerically():
    types = [fields(lib, lib.gspaces.octaOnR3(), (2,), (-1,), "t") for lib in BOTH]
    with pytest.raises(ValueError, match="finds numerically"):
        transfer_weights(*(lib.R3Conv(t, t, 3) for lib, t in zip(BOTH, types, strict=True)))


@pytest.mark.parametrize("strict", [True, False])
def test_a_checkpoint_of_escnns_is_refused(strict):
    with pytest.raises(RuntimeError, match=r"body.0.weights belongs to escnn.*transfer_weights"):
        Model(OURS).load_state_dict(Model(ESCNN).state_dict(), strict=strict)
