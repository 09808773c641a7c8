"""Whether one trial beat another."""

import math
from typing import Protocol

from torch import Tensor

from sanain_fast.training.planning.decisions import Choices
from sanain_fast.training.planning.trials import Trials

_CLEAR_GAIN, _LEAST_GAIN = 0.1, 0.03  # a share of the loss, and an amount of it


def margin(deviation: float, samples: int) -> float:
    """Return how far a mean of so many samples may be off by chance, at about 95%."""
    if samples < 3:
        return math.inf
    return (2 + 5 / (samples - 1)) * deviation / math.sqrt(samples)  # a little over Student's t


class Scored(Protocol):
    def losses(self) -> Tensor:
        """Return each validation sample's loss."""


class Verdict:
    """The mean losses `before` and `after` a change, and by how much it lowered the loss."""

    def __init__(self, usual: Scored, changed: Scored) -> None:
        before, after = usual.losses(), changed.losses()
        self.before, self.after, gains = float(before.mean()), float(after.mean()), before - after
        chance = margin(float(gains.std(correction=min(len(gains) - 1, 1))), len(gains))
        self.beyond_chance = self.before - self.after > max(chance, _LEAST_GAIN)
        self.clear = self.beyond_chance and self.after < (1 - _CLEAR_GAIN) * self.before


def compared(trials: Trials, name: str, other: object, doubt: str) -> Choices:
    """Take the `other` value of a setting if that lowers the loss clearly, and beyond chance."""
    usual = trials.trial()
    verdict = Verdict(usual, trials.trial(**{name: other}))
    before, after = f"{verdict.before:.3g}", f"{verdict.after:.3g}"
    if verdict.clear:
        yield name, other, f"{doubt}, and this cut a trial's loss from {before} to {after}"
    else:
        found = f"no trial clearly (a loss of {after} against {before})"
        yield name, getattr(usual.settings, name), f"{doubt}, but the other way won {found}"
