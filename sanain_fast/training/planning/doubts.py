"""The rules for the settings that could lose what decides a label. Trials settle them in turn."""

import math

from sanain_fast.data.preprocess.survey import uneven_contrast
from sanain_fast.training.planning.decisions import Choices
from sanain_fast.training.planning.trials import Trials

_CORNER_AUC = 0.7
_CLEAR_GAIN, _LEAST_GAIN = 0.1, 0.03  # a share of the loss, and an amount of it


def _margin(deviation: float, samples: int) -> float:
    """Return how far a mean of so many samples may be off by chance, at about 95%."""
    if samples < 3:
        return math.inf
    return (2 + 5 / (samples - 1)) * deviation / math.sqrt(samples)  # a little over Student's t


def _compare(trials: Trials, name: str, other: object, doubt: str) -> Choices:
    """Take the `other` value of a setting if that lowers the loss clearly, and beyond chance."""
    usual = trials.trial()
    before, after = usual.losses(), trials.trial(**{name: other}).losses()
    gains = before - after
    chance = _margin(float(gains.std(correction=min(len(gains) - 1, 1))), len(gains))
    if gains.mean() > max(_CLEAR_GAIN * float(before.mean()), _LEAST_GAIN, chance):
        found = f"this cut a trial's loss from {before.mean():.3g} to {after.mean():.3g}"
        yield name, other, f"{doubt}, and {found}"
    else:
        found = f"no trial clearly (a loss of {after.mean():.3g} against {before.mean():.3g})"
        yield name, getattr(usual.settings, name), f"{doubt}, but the other way won {found}"


def _resize(trials: Trials) -> Choices:
    doubt, mixed = "the files differ in size", trials.facts.data.preprocessing.scale
    if mixed and trials.facts.task.rescales:
        yield from _compare(trials, "resize", "each", doubt)
    elif mixed:
        yield "resize", "alike", f"{doubt}, and a number may depend on their scale"


def _standardise_each(trials: Trials) -> Choices:
    surveys, statistics = trials.facts.train.surveys, trials.facts.data.preprocessing.statistics
    # In a picture of 8 bits, little contrast is what calm water or a clear sky looks like. A
    # short trial would still favour evening it out, and lose the brightness for good.
    if not (surveys and statistics) or statistics.units.full_scale == 255:
        return
    uneven = uneven_contrast(surveys) or any(map(statistics.wild, surveys))
    if uneven and not trials.decisions.settings.pretrained:
        yield from _compare(trials, "standardise_each", True, "the files differ much in contrast")


def _augment(trials: Trials) -> Choices:
    usual = trials.trial()
    if usual.settings.augment and usual.facts.told_by_place_or_size:
        yield from _compare(trials, "augment", 0.0, "an object's size or place tells its class")


def _crop(trials: Trials) -> Choices:
    usual = trials.trial()
    if usual.settings.crop == 1:
        return
    auc = usual.corner_auc()
    margin = min(_margin(math.sqrt(auc * (1 - auc)), len(usual.val)), 1)
    found = f"in a trial, a corner told it with an AUC of {auc:.2f} ± {margin:.2f}"
    if auc - margin >= _CORNER_AUC:
        yield "crop", usual.settings.crop, f"a part shows the class; {found}"
    else:
        yield "crop", 1.0, f"a part may lack what decides the class; {found}"


def _pose(trials: Trials) -> Choices:
    usual = trials.trial()
    if usual.settings.pose == "any" and usual.facts.fellows.oriented():
        yield from _compare(trials, "pose", "learned", "similar samples tend to lie the same way")
    elif usual.settings.pose == "any":
        yield "pose", "any", "similar samples lie at all angles to each other"


# By the setting that each decides, in their order.
RULES = {
    "resize": _resize,
    "standardise_each": _standardise_each,
    "augment": _augment,
    "crop": _crop,
    "pose": _pose,
}
