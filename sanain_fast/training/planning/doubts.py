"""The rules for the settings that could lose what decides a label. Trials settle them in turn."""

import math

from sanain_fast.data.preprocess.survey import uneven_contrast
from sanain_fast.training.planning import framing, scenes
from sanain_fast.training.planning.decisions import Choices
from sanain_fast.training.planning.trials import Trials
from sanain_fast.training.planning.verdicts import compared, margin

_CORNER_AUC = 0.7


def _resize(trials: Trials) -> Choices:
    doubt, mixed = "the files differ in size", trials.facts.data.preprocessing.scale
    if trials.decisions.settings.framed:
        yield from framing.size(trials)
    elif mixed and scenes.of_about_one_size(trials):
        yield "resize", "mirror", "scenes differ a little in size, and zeros would be bars"
    elif mixed and trials.facts.task.rescales:
        yield from compared(trials, "resize", "each", doubt)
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
        yield from compared(trials, "standardise_each", True, "the files differ much in contrast")


def _augment(trials: Trials) -> Choices:
    usual = trials.trial()
    if usual.settings.augment and not usual.settings.framed and usual.facts.told_by_place_or_size:
        yield from compared(trials, "augment", 0.0, "an object's size or place tells its class")


def _crop(trials: Trials) -> Choices:
    usual = trials.trial()
    if usual.settings.crop == 1 or usual.settings.zoom > 1:
        return
    auc = usual.corner_auc()
    chance = min(margin(math.sqrt(auc * (1 - auc)), len(usual.val)), 1)
    found = f"in a trial, a corner told it with an AUC of {auc:.2f} ± {chance:.2f}"
    if auc - chance >= _CORNER_AUC:
        yield "crop", usual.settings.crop, f"a part shows the class; {found}"
    else:
        yield "crop", 1.0, f"a part may lack what decides the class; {found}"


def _pose(trials: Trials) -> Choices:
    usual = trials.trial()
    if usual.settings.pose == "any" and usual.facts.oriented(usual.settings.framed):
        yield from compared(trials, "pose", "learned", "similar samples tend to lie the same way")
    elif usual.settings.pose == "any":
        yield "pose", "any", "similar samples lie at all angles to each other"


# By the setting that each decides, in their order.
RULES = {
    "resize": _resize,
    "standardise_each": _standardise_each,
    "augment": _augment,
    "frame": framing.frame,
    "size": framing.size,
    "zoom": scenes.zoom,
    "crop": _crop,
    "pose": _pose,
    "frame_head": framing.head,
    "frame_share": framing.share,
}
