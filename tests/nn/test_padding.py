import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.nn import FieldBatchNorm, FieldType, Sequential, SteerableConv
from sanain_fast.ops.core import backends
from sanain_fast.reference.steerable_conv import expand_filter

C4, FLOW = FieldType("C4", 2), FieldType("C4", 1, "2*trivial+vector")
MODES = ["reflect", "replicate", "circular"]


@pytest.mark.parametrize("mode", ["zeros", *MODES])
@pytest.mark.parametrize(
    ("fields", "kernel_size", "padding", "dilation"),
    [
        (C4, 3, "same", 2),
        (C4, 5, "valid", 1),
        (C4, 4, (1, 3), 1),
        (FieldType("C4z", 1), (1, 3, 3), "same", 1),
    ],
)
def test_it_pads_as_torch_does(fields, kernel_size, padding, dilation, mode):
    geometry = kernel_size, 1, padding, dilation
    ours = SteerableConv(fields, fields, *geometry, False, padding_mode=mode)
    kind = torch.nn.Conv2d if fields is C4 else torch.nn.Conv3d
    theirs = kind(fields.channels, fields.channels, *geometry, bias=False, padding_mode=mode)
    theirs.weight.data = expand_filter(ours.weight.detach(), ours._basis())
    x = torch.randn(2, fields.channels, *(7, 9, 6)[: ours._ndim], requires_grad=True)
    with backends.record() as ran:
        found, expected = ours(x), theirs(x)
    assert ran == {("steerable_conv", "native"): 1}
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (found, expected)))


@pytest.mark.parametrize("mode", MODES)
def test_it_stays_equivariant_and_pads_after_a_norm(mode):
    layers = [
        SteerableConv(FLOW, C4, 3, padding="same", padding_mode=mode),
        FieldBatchNorm(C4, activation="gelu"),
        SteerableConv(C4, C4, 5, padding="same", padding_mode=mode),
        SteerableConv(C4, FLOW, 3, padding="same", padding_mode=mode),
    ]
    net, x = Sequential(*layers), torch.randn(2, 4, 8, 8)
    assert max(sf.check_equivariance(net, x).values()) < 1e-5
    one_by_one = torch.nn.Sequential(*layers)
    assert_close(net(x), one_by_one(x))
    expected = one_by_one.eval()(x)
    with torch.no_grad():
        assert_close(net.eval()(x), expected)
    if mode == "reflect":
        assert_close(torch.compile(net, backend="eager", fullgraph=True)(x), expected)


def test_sanains_first_layer_pads_the_stretched_copies():
    conv = SteerableConv(FieldType("C4", 1, "trivial"), C4, 3, padding=1, padding_mode="circular")
    layers = conv, torch.nn.Flatten()
    fused, plain = (sf.SANAIN(kind(*layers)).eval() for kind in (Sequential, torch.nn.Sequential))
    x = torch.randn(2, 1, 6, 6)
    assert_close(fused(x), plain(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(kernel_size=4, padding="same"), "not equivariant"),
        (dict(kernel_size=3, padding="same", stride=2), "stride of 1"),
        (dict(kernel_size=3, padding="full"), "padding must be one of"),
        (dict(kernel_size=3, padding_mode="mirror"), "padding_mode must be one of"),
        (dict(kernel_size=7, padding=3, padding_mode="reflect"), "at least 4 pixels"),
    ],
)
def test_bad_padding_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        SteerableConv(C4, C4, **options)(torch.randn(1, 8, 3, 3))
