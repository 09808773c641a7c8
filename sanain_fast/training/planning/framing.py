"""The rules that give objects a frame, and that settle by trials what it is to take out."""

import numpy as np

from sanain_fast.training.planning.decisions import Choices, all_of
from sanain_fast.training.planning.facts import Facts
from sanain_fast.training.planning.trials import Trial, Trials
from sanain_fast.training.planning.verdicts import Verdict, compared

_LEAST_INPUT = {2: 28, 3: 20}  # its longest side, by the number of axes
_MOST_INPUT = {2: 256, 3: 96}  # to which a frame's input is raised
_WORTH_A_ZOOM = 1.2
# Times the loss of one who knows only how common each class is. A win means nothing above the
# first, and a draw nothing above the second.
_LEARNED, _LEARNED_WELL = 0.9, 2 / 3


def _against(trials: Trials) -> str | None:
    """Return why there is no frame to try. It is empty where nobody would expect one."""
    facts, settings = trials.facts, trials.trial().settings
    if not facts.classifies or settings.method != "sanain" or settings.pretrained:
        return ""
    if settings.backbone == "net-k" or settings.fusion:
        return ""
    if settings.zoom > 1 or settings.resize == "mirror":  # these are for scenes
        return ""
    if max(facts.shape[1:]) < _LEAST_INPUT[facts.axes]:
        return ""
    if not facts.objects.stand_out:
        return "no one object stands out from a plain ground"
    if facts.told_by_place_or_size:
        return "it would hide the size or place that tells the class"
    return None


def _shrinking(facts: Facts) -> float:
    """Return how many of a usual file's pixels make one of the input's."""
    read, surveys = facts.data.preprocessing, facts.train.surveys
    if read.voxel and read.spacing:
        return read.voxel / min(read.spacing)
    if read.scale or not surveys:
        return 1 / (read.scale or 1)
    return float(np.median([max(each.shape[:-1]) for each in surveys])) / max(read.size)


def _input(trials: Trials) -> Choices:
    """Choose the input from which a frame is taken. It need not be small, as the grid is."""
    facts = trials.facts
    if "resize" in trials.free and facts.data.preprocessing.scale:
        yield "resize", "alike", "the frame evens out the objects' sizes itself"
    side = max(facts.data.preprocessing.size)
    zoom = min(facts.objects.zoom, _shrinking(facts), _MOST_INPUT[facts.axes] / side)
    if "size" in trials.free and zoom >= _WORTH_A_ZOOM:
        yield "size", round(side * zoom), "small objects keep their detail for the frame"


def _blind_loss(trial: Trial) -> float:
    shares = np.unique(trial.val.labels, return_counts=True)[1] / len(trial.val)
    return float(-(shares * np.log(shares)).sum())


def _framed(trials: Trials) -> Trial:
    """Return the trial of a frame, with a head on it if that wins."""
    changes = {name: value for name, value, _ in _input(trials)} | {"frame": "affine"}
    bare = trials.trial(**changes)
    if "frame_head" not in trials.free or not bare.facts.objects.differ_in_size:
        return bare
    headed = trials.trial(**changes, frame_head=True)
    return headed if Verdict(bare, headed).clear else bare


def _learned_enough(trials: Trials, framed: Trial, gain: Verdict) -> bool:
    """Trials that learned little differ by their seeds alone, so such a lead must come twice."""
    left = gain.after / _blind_loss(framed)
    if left < _LEARNED_WELL:
        return True
    if left >= _LEARNED or not gain.beyond_chance:
        return False
    seed = framed.settings.seed + 1
    return Verdict(trials.trial().with_seed(seed), framed.with_seed(seed)).beyond_chance


def frame(trials: Trials) -> Choices:
    """On an empty ground, the frame stands unless it loses. On any other, it must win clearly."""
    if (reason := _against(trials)) is not None:
        if reason:
            yield "frame", "none", reason
        return
    plain, framed = trials.trial(), _framed(trials)
    gain, loss = Verdict(plain, framed), Verdict(framed, plain)
    found = f"a trial's loss was {gain.after:.3g} with it, and {gain.before:.3g} without"
    if not _learned_enough(trials, framed, gain):
        yield "frame", "none", f"no trial learned enough to show its worth; {found}"
    elif gain.clear or (trials.facts.on_empty_ground and not loss.beyond_chance):
        yield "frame", "affine", f"each sample shows one object; {found}"
        yield from _input(trials)
    else:
        yield "frame", "none", f"each sample shows one object, but {found}"


def size(trials: Trials) -> Choices:
    if trials.trial().settings.framed:
        yield from _input(trials)


def head(trials: Trials) -> Choices:
    """A trial is not enough, since a head also wins by what a longer run would learn anyway."""
    usual = trials.trial()
    if usual.settings.framed and usual.facts.objects.differ_in_size:
        yield from compared(trials, "frame_head", True, "the classes' objects differ in size")


def share(trials: Trials) -> Choices:
    usual, doubt = trials.trial(), "a stretch may tell a class, or hide it"
    if not usual.settings.framed or usual.settings.frame == "size":
        return
    others = [trials.trial(frame_share=each) for each in (0.0, 1.0)]
    best = min(others, key=lambda trial: float(trial.losses().mean()))
    for choice in compared(trials, "frame_share", best.settings.frame_share, doubt):
        if choice[1] == 0 and "frame" in trials.free:
            yield from all_of({"frame": "size"}, choice[2])
        else:
            yield choice
