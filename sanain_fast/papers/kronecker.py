"""Kronecker factors of the Gauss-Newton matrix of a network averaged over copies.

For a layer, let a be an input patch (with a 1 for the bias) and g the Jacobian of a copy's logits
by the layer's output there, both averaged over the copies. With Λ the cross-entropy's Hessian in
the logits, the layer's block over N samples is approximated by A ⊗ G / N, where

    A = Σ_samples mean_positions a·aᵀ        G = Σ_samples Σ_positions gᵀ·Λ·g
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Layer = nn.Linear | nn.Conv2d | nn.Conv3d


def weighted_layers(network: nn.Module) -> list[Layer]:
    """Return the layers that hold the parameters, or refuse a network that has other kinds."""
    layers = []
    for name, module in network.named_modules():
        supported = isinstance(module, nn.Linear) or (
            isinstance(module, nn.Conv2d | nn.Conv3d)
            and (module.groups, module.padding_mode) == (1, "zeros")
            and not isinstance(module.padding, str)
        )
        if supported and isinstance(module, Layer):
            layers.append(module)
        elif list(module.parameters(recurse=False)) or hasattr(module, "running_mean"):
            raise ValueError(
                "backbone may hold only Linear layers and ungrouped Conv2d and Conv3d layers "
                f"with numeric zero padding, but {name!r} is {type(module).__name__}"
                f"({module.extra_repr()}). See models.plain(..., batch_norm=False)"
            )
    if not layers:
        raise ValueError("backbone has no Linear, Conv2d or Conv3d layer")
    return layers


def _patches(layer: Layer, x: Tensor) -> Tensor:
    """Return what the layer's weight and bias multiply, as [batch, position, entry]."""
    if isinstance(layer, nn.Linear):
        x = x.reshape(len(x), -1, layer.in_features)
    else:
        ndim = x.ndim - 2
        x = F.pad(x, [int(amount) for amount in layer.padding[::-1] for _ in range(2)])
        windows = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
        for axis, (size, stride, dilation) in enumerate(windows, 2):
            x = x.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
        x = x.movedim(1, 1 + ndim).flatten(1, ndim).flatten(2)
    return x if layer.bias is None else F.pad(x, (0, 1), value=1.0)


def _gram(rows: Tensor) -> Tensor:
    rows = rows.flatten(0, -2)
    return rows.T @ rows


def kronecker_factors(
    layers: list[Layer], run: Callable[[], Tensor], differentiable: bool
) -> tuple[Tensor, list[Tensor]]:
    """Return the averaged logits, and A and G of each layer in turn, for one batch.

    `run` calls the network once and returns its outputs as [copies, batch, classes].
    """
    calls: list[tuple[Layer, Tensor, Tensor]] = []

    def record(layer: Layer, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        calls.append((layer, inputs[0], output.requires_grad_()))
        return output.clone()  # an in-place activation may follow

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        outputs = run()
    finally:
        for hook in hooks:
            hook.remove()
    if sorted(id(call[0]) for call in calls) != sorted(map(id, layers)):
        raise ValueError("backbone must use each of its layers exactly once in a call")
    calls.sort(key=lambda call: layers.index(call[0]))
    copies, logits = len(outputs), outputs.mean(0)

    # Λ = Σ_c r_c·r_cᵀ with r_c = √p_c·(e_c - p): one backward pass a class.
    log_p = logits.log_softmax(1)
    units = torch.eye(log_p.shape[1], dtype=log_p.dtype, device=log_p.device)
    roots = (log_p / 2).exp().T[..., None] * (units[:, None] - log_p.exp())
    results = [output for _, _, output in calls]
    gains: list[Tensor | float] = [0.0] * len(layers)
    for root in roots:
        slopes = torch.autograd.grad(
            logits, results, root, retain_graph=True, create_graph=differentiable
        )
        for index, (layer, slope) in enumerate(zip(layers, slopes, strict=True)):
            slope = slope.unflatten(0, (copies, -1)).sum(0)  # each carries the mean's 1/copies
            gains[index] += _gram(slope if isinstance(layer, nn.Linear) else slope.movedim(1, -1))

    factors = []
    with torch.set_grad_enabled(differentiable):
        for (layer, inputs, _), gain in zip(calls, gains, strict=True):
            patches = _patches(layer, inputs.unflatten(0, (copies, -1)).mean(0))
            factors += [_gram(patches) / patches.shape[1], torch.as_tensor(gain)]
    return logits, factors


def log_det_ratio(factors: list[Tensor], samples: int, precision: Tensor) -> Tensor:
    """Return log det(H + δ) - log det δ, given one prior precision δ for each layer.

    It is computed on the CPU, since some GPUs lack float64.
    """
    # Rounding can leave an eigenvalue of these semi-definite matrices just below 0.
    spectra = [torch.linalg.eigvalsh(factor.cpu().double()) for factor in factors]
    spectra = [values - values.detach().clamp(max=0) for values in spectra]
    blocks = zip(spectra[::2], spectra[1::2], precision.cpu(), strict=True)
    return torch.stack([(a.outer(g) / (samples * d)).log1p().sum() for a, g, d in blocks]).sum()
