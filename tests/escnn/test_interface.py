"""escnn's names and arguments, the wrapped tensor, and the errors for what is lacking or wrong."""

import inspect
import re

import numpy as np
import pytest
import torch

from sanain_fast.escnn import group, gspaces, nn
from sanain_fast.interop.catalogue import COVERED
from tests.escnn.layers import c4, so2
from tests.escnn.libraries import BOTH, OURS
from tests.interop.peers import ESCNN
from tests.manual import ROOT


def test_it_has_every_layer_that_accelerate_covers():
    covered = {name for names in COVERED.values() for name in names} - {"R2Diffop"}  # e2cnn's
    assert covered | {"Linear", "MaskModule"} <= set(nn.__all__)


def arguments(function):
    found = inspect.signature(function).parameters.values()
    return [(each.name, each.default) for each in found if each.kind is each.POSITIONAL_OR_KEYWORD]


def test_the_arguments_and_their_defaults_are_escnns():
    given_only = {"Group", "GroupElement", "Representation", "IrreducibleRepresentation", "GSpace"}
    pairs = (ESCNN, nn), (ESCNN.init, nn.init), (ESCNN.gspaces, gspaces), (ESCNN.group, group)
    for theirs, ours in pairs:
        for name in set(ours.__all__) - given_only - {"init"}:
            assert arguments(getattr(ours, name)) == arguments(getattr(theirs, name)), name
    assert set(gspaces.__all__) == set(ESCNN.gspaces.__all__)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x[1],
        lambda x: x[:, 1],
        lambda x: x[:, -1],
        lambda x: x[1:, 1:4, ::2],
        lambda x: x[:, ::2],
        lambda x: x[..., 2],
        lambda x: x[:, torch.tensor([3, 0])],
        lambda x: x[torch.tensor([True, False, True])],
        lambda x: x.split([1, 3])[1],
        lambda x: 2.0 * x - x * torch.tensor(0.5) + x,
        lambda x: x.restrict(4).to(torch.float64),
        lambda x: x.type.fibergroup.element(0.3) @ x,
    ],
)
def test_a_wrapped_tensor_behaves_as_escnns(use):
    x = torch.randn(3, 8, 4, 4)
    theirs, ours = (use(so2(library)(x)) for library in BOTH)
    torch.testing.assert_close(ours.tensor, theirs.tensor)
    assert ours.type.irreps == theirs.type.irreps


def test_a_field_type_describes_itself_as_escnns():
    def facts(fields):
        ends = fields.fields_start.tolist(), fields.fields_end.tolist()
        return fields.size, len(fields), fields.uniform, fields.irreps, ends, fields.fields_names()

    for make in so2, lambda n: so2(n).sorted(), lambda n: c4(n) + c4(n, "t").index_select([0, 0]):
        assert facts(make(OURS)) == facts(make(ESCNN))


@pytest.mark.parametrize(
    "attempt, what",
    [
        (lambda: nn.R2PointConv, "'R2PointConv'"),
        (lambda: group.homomorphism_space, "'homomorphism_space'"),
        (lambda: gspaces.Rot2dOnR2, "'Rot2dOnR2'"),
        (lambda: nn.R2Conv(c4(OURS), c4(OURS), 3, basis_filter=bool), "the argument basis_filter"),
        (lambda: nn.R2Conv(c4(OURS), c4(OURS), 3, frequencies_cutoff=-2.0), "frequencies_cutoff"),
        (lambda: c4(OURS)(torch.ones(5, 12), torch.ones(5, 2)), "point clouds"),
        (lambda: gspaces.flip2dOnR2(axis=0.0), "C2_on_R2 with its axes"),
        (lambda: gspaces.rot2dOnR3(4, group.o3_group().identity), "the argument adjoint"),
        (lambda: gspaces.octaOnR3().restrict((False, 3)), r"the subgroup \(False, 3\)"),
        (lambda: group.so3_group().grid("hopf", N=96), "the grid 'hopf'"),
        (lambda: group.so3_group().identity.to("ZYZ"), "the parametrization 'ZYZ'"),
        (lambda: nn.GNormBatchNorm(c4(OURS)), "this layer on regular fields"),
        (lambda: group.change_basis(so2(OURS).representations[0], 2 * np.eye(2), ""), "a change"),
        (
            lambda: type("Own", (nn.Linear,), {"expand_parameters": lambda self: None})(
                *[(space := gspaces.no_base_space(group.so2_group())).type(space.irrep(1))] * 2
            ),
            "a way to override",
        ),
    ],
)
def test_what_it_lacks_says_so(attempt, what):
    with pytest.raises((AttributeError, NotImplementedError), match=f"lacks {what}.*accelerate"):
        attempt()


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: nn.ReLU(so2(OURS)), "ReLU is not equivariant on irrep_"),
        (lambda: nn.InnerBatchNorm(so2(OURS)), "not equivariant"),
        (lambda: nn.PointwiseMaxPool(so2(OURS), 2), "not equivariant"),
        (lambda: nn.NormBatchNorm(so2(OURS)), "no trivial irrep"),
        (lambda: nn.ReLU(c4(ESCNN)), "in_type must be a sanain_fast"),
        (lambda: nn.R2Conv(c4(ESCNN), c4(OURS), 3), "in_type must be a sanain_fast"),
        (lambda: nn.ReLU(c4(OURS))(torch.ones(1, 12, 2, 2)), "GeometricTensor, got torch.Tensor"),
        (lambda: nn.ReLU(c4(OURS))(c4(OURS, "r")(torch.ones(1, 4, 2, 2))), "must have the type"),
        (lambda: c4(OURS)(torch.ones(1, 11, 2, 2)), r"is \[batch, 12, size, size\]"),
        (lambda: nn.R3Conv(c4(OURS), c4(OURS), 3), "needs 3 spatial axes"),
        (lambda: nn.R2Conv(c4(OURS), so2(OURS), 3), "share a space"),
        (lambda: nn.R2Conv(c4(OURS), c4(OURS), 3, groups=2), "equal runs"),
        (lambda: nn.R2Conv(so2(OURS, "t"), so2(OURS, (1,)), 1), "no filter of kernel_size=1"),
        (lambda: nn.SequentialModule(nn.ReLU(c4(OURS)), nn.ReLU(c4(OURS, "r"))), "before it gives"),
        (lambda: nn.GatedNonLinearity1(c4(OURS, *"rr")), "one channel for each vector"),
        (lambda: nn.FieldType(gspaces.rot2dOnR2(8), c4(OURS).representations), "not a repres"),
        (lambda: gspaces.rot2dOnR2(8).restrict(3), "no subgroup of 3"),
        (lambda: gspaces.rot2dOnR2().regular_repr, "bl_regular_representation"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_the_manual_says_which_layers_it_has():
    page = (ROOT / "docs/escnn.md").read_text(encoding="utf-8")
    stated = set()
    for names, has in re.findall(r"^\| (.*) \| (?:fused|translated|left) \| (.*?) \|", page, re.M):
        lacking = names if has == "no" else has
        stated |= set(re.findall(r"`(\w+)`", names)) - set(re.findall(r"`(\w+)`", lacking))
    assert stated == set(nn.__all__) - {"FieldType", "GeometricTensor", "init", "tensor_directsum"}
