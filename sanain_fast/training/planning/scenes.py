"""The rules that settle, from evidence, how scenes fill the input and whether they get copies."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sanain_fast.training.planning.decisions import Choices
from sanain_fast.training.planning.trials import Trials
from sanain_fast.training.planning.verdicts import Verdict
from sanain_fast.training.planning.zoom import match_losses

_COVERED = 0.5  # the share of the input that a usual file must cover, for the rest to be mirrored
_TOLD_BY_TEXTURE = 0.5  # times the loss of a blind guess. Zooms and small crops keep only texture.


def of_about_one_size(trials: Trials) -> bool:
    """Say whether files of mixed sizes are scenes, and would leave only a margin of the input."""
    facts = trials.facts
    read, surveys = facts.data.preprocessing, facts.train.surveys
    if not (facts.classifies and facts.axes == 2 and surveys and read.scale):
        return False
    area = float(np.median([math.prod(each.shape[:-1]) for each in surveys])) * read.scale**2
    return area >= _COVERED * math.prod(read.size) and trials.trial(resize="each").facts.scenes


class _Match(NamedTuple):
    zoom: float
    found: Tensor

    def losses(self) -> Tensor:
        return self.found


def zoom(trials: Trials) -> Choices:
    """Take the range that matches the validation samples best, if that beats one scale clearly."""
    usual = trials.trial()
    settings, facts = usual.settings, usual.facts
    if settings.method != "sanain" or settings.framed or settings.backbone == "net-k":
        return
    if settings.pretrained or not settings.augment or not facts.new_flat_scenes:
        return
    matches = [_Match(*each) for each in match_losses(facts).items()]
    best = min(matches, key=lambda match: float(match.found.mean()))
    verdict = Verdict(matches[0], best)
    by_texture = verdict.after < _TOLD_BY_TEXTURE * math.log(len(facts.task.names))
    if verdict.clear and by_texture:
        found = f"a loss of {verdict.after:.2f}, against {verdict.before:.2f} at one scale"
        yield "zoom", best.zoom, f"the scale varies; validation samples match a class with {found}"
    elif verdict.clear:
        yield "zoom", 1.0, "texture says too little of the class to show whether the scale varies"
    else:
        yield "zoom", 1.0, "validation samples match their classes no better at other scales"
