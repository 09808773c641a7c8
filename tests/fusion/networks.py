"""One residual network of 13 layers, written in the three ways that users have."""

import sys
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

import sanain_fast as sf
from sanain_fast.nn import (
    FieldActivation,
    FieldBatchNorm,
    FieldType,
    Residual,
    Sequential,
    SteerableConv,
)


def named(width=0.25):
    return sf.models.create("cifar10", width=width)


def _counts(width):
    return [max(round(count * width), 1) for count in (8, 18, 18, 36, 36, 72, 72)]


def own(width=0.25):
    """The `cifar10` backbone from public parts, one layer for each step."""

    def conv(source, target, size=3):
        return SteerableConv(source, target, size, padding=size // 2, bias=False)

    def norm(fields):
        return [FieldBatchNorm(fields), FieldActivation(fields)]

    source, *targets = (FieldType("C8", count) for count in _counts(width))
    layers = [conv(FieldType("C8", 3, "trivial"), source)]
    for number, target in enumerate(targets):
        branch = [conv(source, target), *norm(target), conv(target, target)]
        if number % 2:
            layers.append(Residual(Sequential(*norm(source), *branch)))
        else:
            layers += [*norm(source), *([sf.nn.Downsample(source)] if number else [])]
            layers.append(Residual(Sequential(*branch), conv(source, target, 1)))
        source = target
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(source.count, 10)
    return Sequential(*layers, *norm(source), sf.nn.InvariantPool(source), *head)


def in_escnn(width=0.25, turns=8):
    """Its blocks call their layers in their own `forward`, and shrink by a stride."""
    from tests.interop.peers import ESCNN
    from tests.interop.published.residual import WideBlock
    from tests.interop.published.stacks import Stack

    space = ESCNN.plane(turns)
    source, *targets = (ESCNN.regular(space, count) for count in _counts(width))
    blocks = [ESCNN.conv(ESCNN.trivial(space, 3), source, 3, padding=1)]
    for number, target in enumerate(targets):
        blocks.append(WideBlock(ESCNN, source, target, 3, 2 if number in (2, 4) else 1))
        source = target
    last = ESCNN.InnerBatchNorm(source), ESCNN.ReLU(source, True), ESCNN.GroupPooling(source)
    model = Stack()
    model.finish(ESCNN, [*blocks, *last])
    return model


@torch.no_grad()
def trained(net):
    """Give every norm and bias numbers of its own."""
    for name, tensor in (*net.named_parameters(), *net.named_buffers()):
        if name.endswith(("running_var", "norm.weight", "].weight")):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("running_mean", ".bias")):
            tensor.normal_(0, 0.3)
    return net.eval()


@contextmanager
def python_calls():
    """List the calls of the package's Python code, comprehensions and generators included."""
    calls, home = [], str(Path(sf.__file__).parent)

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(home):
            calls.append(frame.f_code.co_qualname)

    sys.setprofile(note)
    try:
        yield calls
    finally:
        sys.setprofile(None)
