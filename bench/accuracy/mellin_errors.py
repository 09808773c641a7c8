"""How far the two spectra move when a digit is turned or scaled.

python -m bench.accuracy.mellin_errors
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast.data.sources import digits
from sanain_fast.evaluation.robustness import distort
from sanain_fast.models.affine import warp
from sanain_fast.nn import FourierMellin, LogSpectrum


def errors(layer: nn.Module, frame: tuple[int, int], count: int) -> dict[str, float]:
    """Return the mean of ‖layer(changed) - layer(x)‖ / ‖layer(x)‖ over digits, for each change."""
    split = digits.upright()
    x, labels = split.batch(np.random.default_rng(0).permutation(len(split))[:count])
    x = F.pad(x, [(side - 28) // 2 for side in frame[::-1] for _ in range(2)])

    def scaled(factor: float) -> Tensor:
        return warp(x, torch.tensor([1 / factor, 1 / factor, 1]).diag().expand(count, 3, 3))

    changed = {f"rotation by {angle}°": distort(x, "rotation", angle) for angle in (15, 45, 90)}
    changed |= {f"scale {factor}": scaled(factor) for factor in (0.6, 0.8, 1.25, 1.5)}
    changed["another class"] = x[torch.multinomial((labels[:, None] != labels).float(), 1)[:, 0]]
    still = layer(x).flatten(1)
    return {
        name: ((layer(y).flatten(1) - still).norm(dim=1) / still.norm(dim=1)).mean().item()
        for name, y in changed.items()
    }


if __name__ == "__main__":
    for layer in (LogSpectrum(), FourierMellin()):
        torch.manual_seed(0)
        figures = errors(layer, (38, 38), 1000)
        print(
            layer, *(f"  {name}: {100 * error:.1f}%" for name, error in figures.items()), sep="\n"
        )
