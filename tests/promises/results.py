"""Seeded calls of the public interface, whose results no release may change.

They run in float64, on numbers from NumPy's frozen `RandomState`, so that neither the processor nor
the release of torch shows in them. Add cases freely, but never edit one that a record holds.
"""

import math
import re
import zlib
from functools import partial

import numpy as np
import torch

import sanain_fast as sf
from sanain_fast import evaluation, models, nn

TOLERANCE = 1e-6  # relative RMS error; the modules hold some constants in float32
ops = torch.ops.sanain_fast


def numbers(seed, *shape):
    """Return normal numbers. They repeat with a long prime period, to fill large models quickly."""
    count = math.prod(shape)
    drawn = np.random.RandomState(zlib.crc32(seed.encode())).standard_normal(min(count, 100_003))
    return torch.from_numpy(np.resize(drawn, count)).reshape(shape)


def sketch(value):
    """Return a shape and six random projections, which a change to any element moves."""
    value = torch.as_tensor(value, dtype=torch.float64).detach()
    projections = numbers("sketch", 6, value.numel()) @ value.flatten()
    return [list(value.shape), [float(f"{x:.10g}") for x in projections[: value.numel()]]]


def filled(module):
    """Load a checkpoint that depends only on the names and shapes in the module's `state_dict`."""
    for key, tensor in module.double().state_dict().items():
        if tensor.is_floating_point():
            drawn = numbers(key, *tensor.shape)
            if tensor.ndim > 1:
                tensor.copy_(drawn / math.sqrt(tensor[0].numel()))
            else:
                tensor.copy_(drawn / 4 + key.endswith(("weight", "running_var")))
    return module


def with_gradient(function, *shape):
    x = numbers("x", *shape).requires_grad_()
    y = function(x)
    return [y, *torch.autograd.grad(y, x, numbers("seed", *y.shape))]


def field(name, count):
    group, kind, cutoff = re.fullmatch(r"(\w+)\.([a-z]+)(\d*)", name).groups()
    return nn.FieldType(group, count, kind, int(cutoff) if cutoff else None)


def basis(source, target, kernel_size, dilation=1):
    """Every filter has its own weight, so their order, sign and scale all show in the result."""
    source, target = field(source, 1), field(target, 1)
    torch.manual_seed(0)
    conv = nn.SteerableConv(source, target, kernel_size, padding=dilation, dilation=dilation)
    torch.manual_seed(0)
    initial_scale = conv.weight / torch.empty_like(conv.weight).normal_()
    size = [dilation * kernel_size] * (3 if source.group == "O" else 2)
    return [filled(conv)(numbers("x", 1, source.channels, *size)), initial_scale]


def module(build, shape):
    """A training pass with its gradient, then inference from the statistics that it left."""
    built = filled(build()).requires_grad_(False)
    return [*with_gradient(built, *shape), built.eval()(numbers("x", *shape))]


def wrapper(build, shape, **given):
    """Unless the copies are given, `eval()` keeps them from being drawn."""
    model = filled(build()).train(bool(given))
    out = model(numbers("x", *shape), torch.tensor([2, 0]), **given)
    out.loss.backward()
    return [*out, *(p.grad for p in model.parameters(recurse=False))]


def _linear(inputs, outputs=3):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(inputs, outputs))


def _conv_arguments():
    weight, bias = numbers("weight", 2, 1, 6), numbers("bias", 2)
    return weight, bias, "C8.trivial", "C8.regular", 3, [2, 1], [1, 2], 1


def _scale(axes):
    return (numbers("scale", 3, 2, axes) / 4).exp()


def _field_norm_act(name, channels, *options):
    weight, bias = numbers("weight", 2), numbers("bias", 2)
    x, residual = (numbers(seed, 2, channels, 5, 6) for seed in ("x", "residual"))
    return ops.field_norm_act(x, weight, bias, None, None, residual, name, True, 1e-3, *options)


def _retrieval():
    true, predicted = (numbers(seed, 40).abs().long() for seed in ("true", "predicted"))
    scores = evaluation.retrieval_scores(true, predicted, numbers("score", 40))
    return [scores.micro, scores.macro, scores.score]


BASES = [
    ("C1.regular", "C1.regular", 3),
    ("C3.regular", "C3.regular", 5),
    ("C4.regular", "C4.regular", 4),
    ("C8.trivial", "C8.regular", 9),
    ("C8.regular", "C8.regular", 1),
    ("C8.regular", "C8.regular", 3),
    ("C8.regular", "C8.regular", 5),
    ("C8.regular", "C8.regular", 3, 2),
    ("C8.regular", "C8.trivial", 7),
    ("C16.regular", "C16.regular", 3),
    ("D1.regular", "D1.regular", 5),
    ("D3.regular", "D3.regular", 3),
    ("D4.trivial", "D4.regular", 7),
    ("D4.regular", "D4.regular", 5),
    ("D6.regular", "D6.trivial", 5),
    ("SO2.trivial", "SO2.regular3", 5),
    ("SO2.regular3", "SO2.regular3", 5),
    ("SO2.regular1", "SO2.regular2", 3),
    ("SO2.regular2", "SO2.trivial", 7),
    ("O.trivial", "O.regular", 5),
    ("O.regular", "O.regular", 1),
    ("O.regular", "O.regular", 3),
    ("O.regular", "O.trivial", 3),
]
# Each module's constructor and the shape of its input. Their checkpoints' keys are recorded too.
BACKBONES = {
    name: (partial(models.create, name), shape)
    for name, shape in {
        "small": (2, 1, 13, 16),
        "affnist": (2, 1, 13, 16),
        "sim2mnist": (2, 1, 33, 36),
        "cifar10": (2, 3, 9, 12),
        "imagenet": (2, 3, 33, 64),
        "shrec17": (2, 1, 9, 8, 8),
    }.items()
}
BACKBONES |= {
    name: (partial(models.create, name, 3, 1, width=0.25), shape)
    for name, shape in {
        "compact64": (2, 1, 17, 20),
        "compact128": (2, 1, 33, 36),
        "compact256": (2, 1, 65, 36),
        "compact512": (2, 1, 129, 36),
        "compact3d32": (2, 1, 9, 8, 8),
        "compact3d64": (2, 1, 17, 8, 8),
        "unet": (2, 1, 16, 32),
        "unet3d": (2, 1, 16, 8, 8),
    }.items()
}
_C4, _SO2, _CUBE = field("C4.regular", 2), field("SO2.regular2", 2), field("O.regular", 1)
MODULES = {
    "SteerableConv": (lambda: nn.SteerableConv(_C4, _C4, 3, (2, 1), (0, 1)), (2, 8, 5, 6)),
    "FieldBatchNorm": (lambda: nn.FieldBatchNorm(_C4), (2, 8, 5, 6)),
    "FieldBatchNorm, SO2": (
        lambda: nn.FieldBatchNorm(_SO2, activation="elu", pool="avg"),
        (2, 10, 5, 6),
    ),
    "FieldBatchNorm, O": (
        lambda: nn.FieldBatchNorm(_CUBE, momentum=None, activation="relu", pool="max"),
        (2, 24, 3, 4, 5),
    ),
    "FieldActivation, SO2": (lambda: nn.FieldActivation(_SO2), (2, 10, 3, 4)),
    "Downsample": (lambda: nn.Downsample(_C4), (2, 8, 5, 6)),
    "InvariantPool": (lambda: nn.InvariantPool(_C4), (2, 8, 3, 4)),
    "InvariantPool, SO2": (lambda: nn.InvariantPool(_SO2), (2, 10, 3, 4)),
    "LogSpectrum": (nn.LogSpectrum, (2, 1, 5, 6)),
    "FourierMellin": (nn.FourierMellin, (2, 1, 7, 8)),
    "plain small": (lambda: models.plain(models.create("small")), (2, 1, 13, 16)),
    **{
        f"net_k, {fusion}": (
            partial(models.net_k, 2, input_shape=(1, 9, 8), fusion=fusion),
            (2, 1, 9, 8),
        )
        for fusion in (None, "early", "concat", "add")
    },
}
_GATED = nn.FieldType("SO2", 2, "3*trivial+vector+irrep(2)")
LAYERS = {
    "FieldGroupNorm": (lambda: nn.FieldGroupNorm(_C4, 1), (2, 8, 5, 6)),
    "FieldInstanceNorm": (lambda: nn.FieldInstanceNorm(_GATED), (2, 14, 5, 6)),
    "FieldLayerNorm": (lambda: nn.FieldLayerNorm(_GATED), (2, 14, 3, 4)),
    "FieldMaxPool": (lambda: nn.FieldMaxPool(_GATED, 2, sigma=0.6), (2, 14, 6, 8)),
    "GatedActivation": (lambda: nn.GatedActivation(_GATED), (2, 14, 3, 4)),
    "Linear": (lambda: nn.Linear(_GATED, _SO2), (2, 14)),
    "NormActivation": (lambda: nn.NormActivation(_GATED), (2, 14, 3, 4)),
    "NormPool": (lambda: nn.NormPool(_GATED), (2, 14, 3, 4)),
    "Restrict": (lambda: nn.Restrict(_C4, "C2"), (2, 8, 3, 4)),
    "Sequential": (
        lambda: nn.Sequential(
            nn.FieldBatchNorm(_C4), nn.FieldActivation(_C4), nn.SteerableConv(_C4, _C4, 3)
        ),
        (2, 8, 5, 6),
    ),
    "SteerableConvTranspose": (lambda: nn.SteerableConvTranspose(_C4, _C4, 3, 2), (2, 8, 3, 4)),
    "Upsample": (lambda: nn.Upsample(_C4), (2, 8, 3, 4)),
}
WRAPPERS = {
    "SANAIN": (lambda: sf.SANAIN(_linear(30)), (2, 1, 5, 6)),
    "SANAIN, isotropic": (lambda: sf.SANAIN(_linear(30), 3, "isotropic"), (2, 1, 5, 6)),
    "SANAIN, crossed": (lambda: sf.SANAIN(_linear(60), 6, "crossed"), (2, 1, 3, 4, 5)),
    "Augerino": (lambda: models.Augerino(_linear(30)), (2, 1, 5, 6)),
    "Lila": (lambda: models.Lila(_linear(30), 10, 3), (2, 1, 5, 6)),
}
CASES = {
    **{f"basis {' '.join(map(str, spec))}": partial(basis, *spec) for spec in BASES},
    **{name: partial(module, *spec) for name, spec in (BACKBONES | MODULES | LAYERS).items()},
    **{name: partial(wrapper, *spec) for name, spec in WRAPPERS.items()},
    "SANAIN in training": lambda: wrapper(
        lambda: sf.SANAIN(models.create("small", 3)), (2, 1, 9, 12), eps=numbers("eps", 2, 2).tanh()
    ),
    "warp_copies": lambda: with_gradient(lambda x: ops.warp_copies(x, _scale(2)), 2, 2, 5, 6),
    "warp_copies, 3D": lambda: [ops.warp_copies(numbers("x", 2, 1, 3, 4, 5), _scale(3))],
    "steerable_conv": lambda: [ops.steerable_conv(numbers("x", 2, 1, 5, 6), *_conv_arguments())],
    "warp_conv": lambda: [
        ops.warp_conv(numbers("x", 2, 1, 5, 6), _scale(2), *_conv_arguments(), moments)
        for moments in (False, True)
    ],
    "field_norm_act": lambda: _field_norm_act("D4.regular", 16, "relu", 0, "max"),
    "field_norm_act, SO2": lambda: _field_norm_act("SO2.regular3", 14, "elu", 16, "avg"),
    "copy_moments": lambda: ops.copy_moments(numbers("x", 3, 2, 4, 5), torch.tensor([3, 1])),
    "retrieval_scores": _retrieval,
}


def compute(name):
    return [sketch(value) for value in CASES[name]()]
