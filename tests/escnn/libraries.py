"""escnn and ours under one spelling, so that a case is written once for both."""

from collections import Counter

import torch

from tests.interop.peers import ESCNN, Peer
from tests.interop.published import MODELS

OURS = Peer("sanain_fast.escnn")
BOTH = ESCNN, OURS
PUBLISHED = {name: case for name, case in MODELS.items() if case.peer is ESCNN}


class Initialising(Peer):
    """A library whose convolutions draw their own weights, as they do by default."""

    def conv(self, source, target, kernel_size, **options):
        kind = getattr(self, f"R{source.gspace.dimensionality}Conv")
        return kind(source, target, kernel_size, **options)


def shaken(model):
    """Move every parameter and running statistic off its start, where a mistake would not show."""
    for name, tensor in sorted([*model.named_parameters(), *model.named_buffers()]):
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif (
            tensor.requires_grad
            and tensor.is_leaf
            and not name.endswith(("weights", "coefficients"))
        ):
            tensor.data += 0.2 * torch.randn_like(tensor)
    return model


def call(model, x):
    """Call a layer or a user's module on a plain tensor."""
    if hasattr(model, "evaluate_output_shape"):
        return model(model.in_type(x)).tensor
    return model(x)


def launched(function, x):
    """Return the result, and how often each native kernel and a training chain were called."""
    with torch.profiler.profile() as profile:
        y = function(x)
    names = (event.name.partition("::")[2].strip("_") for event in profile.events())
    kernels = Counter(name.removesuffix("_native") for name in names if name.endswith("_native"))
    return y, kernels + Counter("chain" for event in profile.events() if event.name == "_Node")
